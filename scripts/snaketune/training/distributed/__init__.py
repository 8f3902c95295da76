"""How ranks hold one model and agree on its steps."""
