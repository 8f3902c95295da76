"""Prompts and completions, on an encoder-decoder such as T5 or BART."""
