"""Speech models that write token by token, run through their own processor, `forward` and `generate`."""
