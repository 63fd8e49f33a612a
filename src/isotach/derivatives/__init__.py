"""Derivatives of unchanged models. docs/derivatives.md is their manual."""

from isotach.derivatives.callables import Derivative, jvp, value_and_grad, vjp
from isotach.derivatives.custom import custom_derivative

__all__ = ["Derivative", "custom_derivative", "jvp", "value_and_grad", "vjp"]
