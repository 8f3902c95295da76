"""Mirroring results/ into MLflow."""
