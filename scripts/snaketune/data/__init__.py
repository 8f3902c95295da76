"""Fetching, reading, splitting and accounting for corpora."""
