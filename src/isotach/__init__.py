"""Isotach: a compiler for weather and climate models written in Python."""
