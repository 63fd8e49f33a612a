"""The one expression printer for C, CUDA and OpenCL. Its output needs no header."""

from isotach.backends.c.dialect import CUDA, OPENCL, C, Dialect
from isotach.backends.c.printer import Printer

__all__ = ["CUDA", "OPENCL", "C", "Dialect", "Printer"]
