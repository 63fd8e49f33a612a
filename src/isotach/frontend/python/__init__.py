"""Whole time steps: ordinary Python, partially evaluated into one program. docs/programs.md describes it."""

from isotach.frontend.python.hooks import callback
from isotach.frontend.python.programs import Program, program

__all__ = ["Program", "callback", "program"]
