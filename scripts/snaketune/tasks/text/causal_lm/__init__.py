"""Next-token prediction: GPT-2 and other causal models."""
