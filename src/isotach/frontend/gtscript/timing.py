"""`exec_info`, as GT4Py's compiled backends fill it. Models pass it to every call, so it must be cheap."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from isotach import labels
from isotach.frontend.gtscript.calls import Call

Placement = tuple[tuple[int, ...], dict[str, tuple[int, ...]]]
# The keys under which `aggregate` keeps a stencil's figures.
TOTALS: tuple[str, ...] = ("ncalls", "call_start_time", "call_end_time")
TOTALS += tuple(f"{total}{part}_time" for total in ("", "total_") for part in ("call", "run", "run_cpp"))
_MOST_PLACEMENTS = 256
_NUMBERS = (bool, int, float, np.generic, type(None))


def require_dict(exec_info: Any) -> None:
    if not isinstance(exec_info, dict):
        raise TypeError(f"exec_info must be a dict or None, not {type(exec_info).__name__}")


class Placements:
    """The domain and origins that calls come to, remembered by all that decides them."""

    def __init__(self, check: Callable[[tuple[Any, ...], dict[str, Any]], Call]) -> None:
        self._check = check
        self._known: dict[Any, Placement] = {}

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Placement:
        try:
            key = tuple(kwargs), *map(_outline, args), *[_outline(v, n) for n, v in kwargs.items()]
            known = self._known.get(key)
        except (TypeError, AttributeError):  # an argument of a kind that cannot be told by its outline
            return self._work_out(args, kwargs)
        if known is None:
            if len(self._known) >= _MOST_PLACEMENTS:
                self._known.clear()
            known = self._known[key] = self._work_out(args, kwargs)
        return known[0], known[1].copy()

    def _work_out(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Placement:
        call = self._check(args, kwargs)
        return call.domain, call.common_origin | call.origins


def _outline(value: Any, name: str = "") -> Any:
    if type(value) is np.ndarray and name not in ("origin", "domain"):
        return value.shape
    if name in ("origin", "domain"):
        return tuple(value.items()) if type(value) is dict else tuple(value) if type(value) is list else value
    if isinstance(value, _NUMBERS) or name == "exec_info":
        return None
    interior = (value.origin, value.extent) if labels.is_quantity(type(value)) else None
    origin = labels.origin_of_field(value) if labels.is_mesh_field(type(value)) else None
    return value.shape, interior, origin, getattr(value, "__gt_origin__", None), labels.dims_of(value)


def run(
    call: Callable[[tuple[Any, ...], dict[str, Any]], Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    exec_info: dict[str, Any],
) -> None:
    """Native code checks the arguments too, so the run and its native part are one stretch."""
    exec_info["run_start_time"] = exec_info["run_cpp_start_time"] = perf_counter()
    call(args, kwargs)
    exec_info["run_end_time"] = exec_info["run_cpp_end_time"] = perf_counter()


def aggregate(exec_info: dict[str, Any], totals: dict[str, Any]) -> None:
    start = totals["call_start_time"] = exec_info["call_start_time"]
    end = totals["call_end_time"] = exec_info["call_end_time"]
    running = exec_info["run_end_time"] - exec_info["run_start_time"]
    totals["ncalls"] = totals.get("ncalls", 0) + 1
    for last, total, seconds in (
        ("call_time", "total_call_time", end - start),
        ("run_time", "total_run_time", running),
        ("run_cpp_time", "total_run_cpp_time", running),
    ):
        totals[last] = seconds
        totals[total] = totals.get(total, 0.0) + seconds
