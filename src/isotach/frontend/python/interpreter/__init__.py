"""Walks the syntax tree. What it cannot compile becomes a callback."""
