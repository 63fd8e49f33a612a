"""Random programs over objects against plain Python: values, types, strides and exceptions."""

import contextlib
import enum
import weakref

import numpy as np
import pytest

import isotach as it
from tests.program.harness import SCALE
from tests.program.random_objects import CLASSES, Writer
from tests.program.random_programs import load


def picture(value, seen):
    """All that can be seen of a value, found without running any hook."""
    kind = type(value)
    if kind in (weakref.ProxyType, weakref.CallableProxyType) or issubclass(kind, type | enum.Enum):
        return kind.__name__
    if issubclass(kind, np.ndarray):
        return kind.__name__, str(value.dtype), value.strides, repr(value.tolist())
    if issubclass(kind, bool | int | float | str | np.generic):
        return kind.__name__, repr(value)
    if kind is tuple:
        return [picture(item, seen) for item in value]
    if id(value) in seen:
        return "again", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    members = value if kind is dict else {}
    with contextlib.suppress(AttributeError):
        members = object.__getattribute__(value, "__dict__")
    if kind.__name__ == "Slotted":
        members = {name: getattr(value, name, None) for name in kind.__slots__}
    return kind.__name__, {name: picture(item, seen) for name, item in members.items() if name[:2] != "__"}


def history(text, name, prepare):
    """What each of four calls gives and leaves behind, in a world of its own."""
    names = load(text, name)
    main, arguments, found = prepare(names["main"]), names["arguments"](), []
    for between in (*names["BETWEEN"], None):
        try:
            result = main(*arguments)
        except (AttributeError, TypeError, KeyError, ReferenceError) as error:
            result = type(error).__name__
        holders = [*(names[cls] for cls in CLASSES), *names["Species"], names["settings"]]
        numbers = [{k: v for k, v in vars(each).items() if isinstance(v, float)} for each in holders]
        found.append(picture((result, *arguments, names["GAIN"], *numbers), {}))
        if between:
            with contextlib.suppress(AttributeError, TypeError, ReferenceError):
                between(*arguments[:2])
    return found


def compare(seed, backend):
    text, name = Writer(seed).module(), f"<random objects {seed}>"
    expected = history(text, name, lambda main: main)
    got = history(text, name, lambda main: it.program(main, backend=backend))
    assert got == expected, text


@pytest.mark.parametrize("seed", sorted({*range(40 * SCALE), 2412, 2491, 3014, 3205}))
def test_random_programs_over_objects(seed):
    compare(seed, "numpy")


@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_random_programs_over_objects_as_generated_code(seed):
    compare(seed + 100_000, "cpu")
