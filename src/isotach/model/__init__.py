"""Model state: arrays that know their dimensions, units and halos, and nested records of them."""

from isotach.model.dimensions import (
    I_DIM,
    I_INTERFACE_DIM,
    J_DIM,
    J_INTERFACE_DIM,
    K_DIM,
    K_INTERFACE_DIM,
    X_DIM,
    X_INTERFACE_DIM,
    Y_DIM,
    Y_INTERFACE_DIM,
    Z_DIM,
    Z_INTERFACE_DIM,
)
from isotach.model.factory import QuantityFactory
from isotach.model.quantity import Local, Quantity
from isotach.model.state import State

__all__ = [
    "I_DIM",
    "I_INTERFACE_DIM",
    "J_DIM",
    "J_INTERFACE_DIM",
    "K_DIM",
    "K_INTERFACE_DIM",
    "X_DIM",
    "X_INTERFACE_DIM",
    "Y_DIM",
    "Y_INTERFACE_DIM",
    "Z_DIM",
    "Z_INTERFACE_DIM",
    "Local",
    "Quantity",
    "QuantityFactory",
    "State",
]
