"""Whole time steps: ordinary Python, partially evaluated into one program. docs/programs.md describes it."""
