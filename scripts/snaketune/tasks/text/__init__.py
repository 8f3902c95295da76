"""What the tasks of text share."""
