"""Bringing corpora and checkpoints into the project."""
