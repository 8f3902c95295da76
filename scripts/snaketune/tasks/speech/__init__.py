"""What the two speech tasks share."""
