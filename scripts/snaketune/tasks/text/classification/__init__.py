"""Texts, or pairs of texts, with a class."""
