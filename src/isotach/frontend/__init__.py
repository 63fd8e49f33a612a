"""Source to IR."""
