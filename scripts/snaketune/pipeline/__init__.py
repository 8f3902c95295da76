"""The stages' jobs, their paths, the cache, and reading what they have finished."""
