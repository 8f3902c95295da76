"""One module for each stage, named after it, and the entry point that runs them all."""
