"""Corpora that are generated, not downloaded."""
