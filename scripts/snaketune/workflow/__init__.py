"""The table of stages, their receipts, the cache, and reading what they have finished."""
