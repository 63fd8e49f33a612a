"""Members that are neither numbers nor arrays of them, as JSON. Only classes named here are ever built."""

from __future__ import annotations

import copy
import datetime as dt
import enum
import json
import random
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from isotach.model.quantity import import_extra

GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
_BIT_GENERATORS = {n: getattr(np.random, n) for n in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}


def _from_clock(value: Any) -> list[Any]:
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)  # zoneinfo, or pytz
    return [value.isoformat(), zone, value.fold]


def _to_clock(cls: Any) -> Callable[..., Any]:
    def build(text: str, zone: str | None, fold: int) -> Any:
        value = cls.fromisoformat(text)
        return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)

    return build


def _from_numpy(value: Any) -> list[Any]:
    plain = value.astype({"M": str, "m": np.int64, "U": str}[value.dtype.kind])
    return [np.ravel(plain).tolist(), value.dtype.str, value.shape]


def _to_numpy(values: list[Any], dtype: str, shape: list[int]) -> Any:
    return np.array(values, dtype).reshape(shape)


def _to_cftime(text: str, fields: list[int], calendar: str, has_year_zero: bool, name: str) -> Any:
    cftime = import_extra("cftime")
    classes = {
        cls.__name__: cls for cls in cftime.datetime.__subclasses__() if cls.__module__.startswith("cftime")
    }
    options = {} if name in classes else {"calendar": calendar}
    return classes.get(name, cftime.datetime)(*fields, has_year_zero=has_year_zero, **options)


def _from_cftime(value: Any) -> list[Any]:
    fields = [value.year, value.month, value.day, value.hour, value.minute, value.second, value.microsecond]
    return [value.isoformat(), fields, value.calendar, value.has_year_zero, type(value).__name__]


def _to_timestamp(text: str, zone: str | None, unit: str) -> Any:
    value = import_extra("pandas").Timestamp(text).as_unit(unit)
    return value.tz_convert(zone) if zone else value


def _from_generator(value: Any) -> list[Any]:
    if isinstance(value, random.Random):
        return [value.getstate(), None]
    if isinstance(value, np.random.RandomState):
        return [value.get_state(legacy=False), None]
    bits = getattr(value, "bit_generator", value)
    # The seeds count the generators that have been spawned.
    return [bits.state, getattr(bits.seed_seq, "state", None)]


def _to_generator(wrap: Callable[[Any], Any]) -> Callable[..., Any]:
    def build(state: Any, seeds: Any) -> Any:
        bits = _BIT_GENERATORS[state["bit_generator"]](seeds and np.random.SeedSequence(**seeds))
        return _rewound(wrap(bits), state, seeds)

    return build


def _rewound(generator: Any, state: Any, seeds: Any) -> Any:
    if isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        bits = getattr(generator, "bit_generator", generator)
        bits.state = state
        if seeds and bits.seed_seq is not None:
            bits.seed_seq.__init__(**seeds)
    return generator


def _from_text(value: Any) -> list[Any]:
    return [str(value)]


# For each kind: a value as a list, and the value from that list's items.
_KINDS: dict[str, tuple[Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "str": (_from_text, str),
    "int": (lambda value: [hex(value)], lambda text: int(text, 16)),
    "bytes": (lambda value: [value.hex()], bytes.fromhex),
    "Fraction": (_from_text, Fraction),
    "Decimal": (_from_text, Decimal),
    "PosixPath": (_from_text, Path),
    "date": (_from_text, dt.date.fromisoformat),
    "time": (_from_clock, _to_clock(dt.time)),
    "datetime": (_from_clock, _to_clock(dt.datetime)),
    "timedelta": (lambda value: [value.days, value.seconds, value.microseconds], dt.timedelta),
    "cftime": (_from_cftime, _to_cftime),
    "Timestamp": (lambda value: [*_from_clock(value)[:2], value.unit], _to_timestamp),
    "Timedelta": (
        lambda value: _from_numpy(value.asm8),
        lambda *x: import_extra("pandas").Timedelta(_to_numpy(*x)[()]),
    ),
    **dict.fromkeys(("datetime64", "timedelta64", "str_"), (_from_numpy, lambda *x: _to_numpy(*x)[()])),
    "ndarray": (_from_numpy, _to_numpy),
    "Generator": (_from_generator, _to_generator(np.random.Generator)),
    "RandomState": (_from_generator, _to_generator(np.random.RandomState)),
    **dict.fromkeys(_BIT_GENERATORS, (_from_generator, _to_generator(lambda bits: bits))),
    "Random": (_from_generator, lambda *x: _rewound(random.Random(), *x)),
}


def kind_of(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return f"enum {type(value).__name__}"
    return "cftime" if isinstance(value, import_extra("cftime").datetime) else type(value).__name__


def encode(value: Any, name: str) -> str:
    """The text of a value, once it is known that the text gives it back."""
    kind = kind_of(value)
    try:
        if isinstance(value, enum.Enum):
            return json.dumps([value.value if isinstance(value, enum.Flag) else value.name])
        text = json.dumps(_KINDS[kind][0](value), default=lambda array: array.tolist())
        if type(decode(kind, text, None)) is type(value):
            return text
    except (KeyError, TypeError, ValueError, AttributeError):
        pass
    raise TypeError(
        f"'{name}' cannot be saved: a restart file cannot hold this {kind}"
        + (f" of {value.dtype}" if hasattr(value, "dtype") else "")
        + ". To leave it out, declare it with field(metadata={'restart': False})"
    )


def decode(kind: str, text: str, cls: Any) -> Any:
    """Only an enum needs its class, `cls`."""
    items = json.loads(text)
    if not kind.startswith("enum "):
        return _KINDS[kind][1](*items)
    if not (isinstance(cls, type) and issubclass(cls, enum.Enum) and kind == f"enum {cls.__name__}"):
        raise TypeError(f"it is of the {kind}: give the member a value of that class first")
    return cls(*items) if issubclass(cls, enum.Flag) else cls[items[0]]


def rewinder(held: Any, saved: Any) -> Callable[[], object]:
    """What gives a generator the state of another. It stays the same object: components may share it."""
    state = _from_generator(saved)
    _rewound(copy.deepcopy(held), *state)  # raises now if they have different algorithms
    return lambda: _rewound(held, *state)
