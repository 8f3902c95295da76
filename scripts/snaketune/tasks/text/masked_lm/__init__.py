"""Masked-token prediction: RoBERTa and other encoders."""
