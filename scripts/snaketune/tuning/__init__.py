"""A point's trainings: which are needed, which the cache holds, and which is published."""
