"""Which labels to check, which to buy, and those that a model gives."""
