"""snaketune beside the Hugging Face Trainer. docs/performance.md gives the method."""
