"""Typed settings, the sweep, and the map from a point to its paths."""
