"""Traced values and the state of a trace."""
