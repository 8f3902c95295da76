"""What the two language tasks share."""
