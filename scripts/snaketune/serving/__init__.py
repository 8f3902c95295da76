"""Putting a trained model to use: predictions, and exports for other runtimes."""
