"""The NumPy reference backend: IR run as it stands, as an oracle for the passes and the other backends.

`backends.interpreter.Interpreter` runs whole programs with it.
"""

from isotach.backends.reference.evaluate import evaluate, failure
from isotach.backends.reference.lockstep import run_kernel
from isotach.backends.reference.memory import allocate

__all__ = ["allocate", "evaluate", "failure", "run_kernel"]
