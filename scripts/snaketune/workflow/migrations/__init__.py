"""All that knows how an earlier release stored something."""
