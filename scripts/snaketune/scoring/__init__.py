"""Models' and other systems' scores, from what the cache holds of their answers."""
