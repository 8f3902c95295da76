"""What the Snakefile calls. All of it runs at every planning, so it imports nothing heavy."""
