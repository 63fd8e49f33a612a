# ruff: noqa: RUF009
from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

import isotach as it

FACTORY = it.QuantityFactory((4, 3, 2), halo=1)


def member(*dims, default=(), **metadata):
    return field(metadata={"dims": dims, **metadata}, **({} if default == () else {"default": default}))


@dataclass
class Winds(it.State):
    u: it.Quantity = member("i_interface", "j", "k", units="m s-1", long_name="eastward wind")
    v: it.Quantity = member("i", "j_interface", "k", units="m s-1", dtype=np.float32)


@dataclass
class Air(it.State):
    winds: Winds
    t: it.Quantity = member("i", "j", "k", units="K")
    land: it.Quantity = member("i", "j", dtype=bool)
    work: it.Local = member("i", "j", "k")
    ozone: it.Quantity | None = member("k_interface", default=None)
    gusts: Winds | None = None
    step: int = 0
    time: float = 0.0
    title: str = ""


@dataclass
class Bag(it.State):
    items: dict


def counted(**options):
    """A state in which every point, halo included, has a value of its own."""
    air = Air.zeros(FACTORY, **options)
    for n, quantity in enumerate(air.quantities().values()):
        numbers = np.arange(quantity.data.size).reshape(quantity.shape)
        quantity.data[...] = numbers % 3 == 0 if quantity.dtype == bool else numbers / 7 + n
    air.step, air.time, air.title = 12, 0.1, "Föhn"
    return air
