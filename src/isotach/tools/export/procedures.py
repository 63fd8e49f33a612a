"""Host calls that the host's procedures take the place of, or its BLAS and LAPACK."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotach.backends.base import External
from isotach.distributed import halo, reductions
from isotach.frontend.python import unwinding
from isotach.frontend.python.core.escapes import Marked
from isotach.frontend.python.interpreter.interrupts import stored_by
from isotach.frontend.python.memory.host import in_generator
from isotach.ir import Expr, HostCall, ObjectRef
from isotach.runtime.binding import Traced
from isotach.tools.export.interface import Parameter, number_type
from isotach.tools.export.machine import Machine, plain, sizes_of
from isotach.tools.export.values import BY_HOST, OUTSIDE, Held, NeedsPython, Opaque, Window, outcome

_HALO = (
    "Fill the halo of field, corners included: width points around the block along the first two dimensions. "
    "With a stagger of 1 there is one more point, the last face, which is the next block's first."
)
_COMBINE = "Replace each of the values by its {} over all ranks."


def _routine_of(external: External) -> Any:
    routine = external.routine
    return routine.args[0] if isinstance(routine, partial) and routine.func is in_generator else routine


def callback(
    machine: Machine, traced: Traced, stmt: HostCall, operands: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """Call the host's procedure for a marked callback. Gives its result, and the holders it may write."""
    if stmt.reason != Marked().reason:
        raise NeedsPython(f"'{stmt.name}' runs in Python, because {stmt.reason}", BY_HOST)
    external: Any = traced.functions[stmt.function]
    if external.keywords:
        raise NeedsPython(f"'{stmt.name}' is given keywords", "pass its arguments by position")
    given = machine.resolved(outcome(lambda *values: external.arguments(values), operands), is_written=True)
    arguments = list(map(machine.held, given.items.values()))
    callee = arguments.pop(0) if _routine_of(external) is operator.call else _routine_of(external)
    if not callable(callee):
        raise NeedsPython(
            f"what '{stmt.name}' stands for is known only when the program runs", "call it by name"
        )
    stored = stored_by(callee)
    for binding in traced.bindings:
        items: list[Any] = [*binding.arrays, *binding.scalars, *binding.objects, *binding.guards]
        for source in (item.source for item in items):
            if isinstance(source.key, str) and source.key in stored:
                message = f"'{stmt.name}' may assign '{source.path}', which the host's procedure cannot"
                raise NeedsPython(message, "let it return the number, and assign that in the program")
    if not all(isinstance(argument, Held) for argument in arguments):
        hint = "the host's procedure takes arrays and numbers, so pass those, such as a quantity's .data"
        raise NeedsPython(f"'{stmt.name}' is given a Python object", hint)
    arrays = [_root(x.holder) for x in arguments if x.rank is not None]
    if len(set(arrays)) < len(arrays):
        raise NeedsPython(f"'{stmt.name}' is given one array twice", "pass it once, whole")
    forms = [
        Parameter(f"x{n}", x.dtype, x.rank, is_written=True)
        if x.rank is not None
        else Parameter(f"x{n}", number_type(x.dtype, issubclass(x.type, np.generic)), None)
        for n, x in enumerate(arguments, 1)
    ]
    result: Any = Opaque()
    scalars = (scalar for binding in traced.bindings for scalar in binding.scalars)
    if used := next(
        (x for x in scalars if x.source.step == "object" and ObjectRef(x.source.key) in stmt.results), None
    ):
        arguments.append(result := replace(machine.room(used.var.dtype, None, None), type=used.types[0]))
        forms.append(Parameter("result", used.var.dtype, None, is_written=True, is_result=True))
    identity = id(getattr(callee, "__func__", callee)), id(getattr(callee, "__self__", None))
    machine.call(machine.procedure(identity, stmt.name, forms), arguments)
    return result, arrays


def _root(holder: Any) -> Any:
    return _root(holder.base) if isinstance(holder, Window) else holder


def routine(machine: Machine, stmt: HostCall, function: Any, operands: Sequence[Any]) -> Any:
    """Do what a library call or a message does, and give the object that it makes."""
    called = _routine_of(function) if isinstance(function, External) else None
    is_error = isinstance(called, type) and issubclass(called, BaseException)
    # Texts can only go into errors, and compiled code has no floating-point warnings to silence.
    if is_error or (stmt.name in ("format", "errstate") and not stmt.writes) or called is unwinding.leave:
        return _UNMADE
    if called is unwinding.enter_context and operands == [_UNMADE]:
        return None
    rule = next((rule for known, rule in _rules() if known is called), None)
    if rule is None and stmt.kind == "message":
        hint = "communicate by a Decomposition's update_halo, sum, max and min, or by a marked callback"
        raise NeedsPython("it sends or receives messages through Python", hint)
    if rule is None:
        raise NeedsPython(f"'{stmt.name}' is left to Python or NumPy", BY_HOST if stmt.writes else OUTSIDE)
    outputs = function.outputs or (lambda _: ())
    parts = outcome(lambda *values: (*function.arguments(values), *outputs(values)), operands)
    variables = [result for result in stmt.results if isinstance(result, Expr)]
    results = [Held(x.dtype, None, machine.assembler.variable(x.value)) for x in variables]
    items = plain(machine.resolved(parts))
    # Keywords come last among the arguments, ahead of the outputs.
    stop = len(items) - len(stmt.writes) * bool(function.outputs)
    start = stop - len(function.keywords)
    options = dict(zip(function.keywords, items[start:stop], strict=True))
    return rule(machine, *items[:start], *items[stop:], *results, **options)


_UNMADE = Opaque()


def _rules() -> list[tuple[Any, Callable[..., Any]]]:
    """For each routine, a function of the machine, the routine's arguments, and what receives its results."""
    # SciPy is loaded if the program uses it.
    basic, lapack = (sys.modules.get(f"scipy.linalg.{name}") for name in ("_basic", "_flapack"))
    return [
        (halo.update_by_host, _update_halo),
        (reductions._own_sum, lambda machine, values, kind: values),
        (reductions._sum_of_ranks, _sum),
        (reductions._extreme_of_ranks, _extreme),
        (np.matmul, _matmul),
        (np.tensordot, _tensordot),
        (np.linalg.solve, _solve),
        (np.linalg.inv, lambda machine, a, out: _solve(machine, a, None, out)),
        (np.linalg.cholesky, _cholesky),
        (np.linalg.det, lambda machine, a, out: _determinant(machine, a, out, None)),
        (np.linalg.slogdet, _determinant),
        (np.linalg.eigh, _eigh),
        (np.linalg.eigvalsh, lambda machine, *args, **options: _eigh(machine, *args, None, **options)),
        (np.linalg.svd, _svd),
        *([(basic.solve_banded, _banded)] if basic else []),
        *((getattr(lapack, f"{letter}gtsv"), _tridiagonal) for letter in "sdcz" if lapack),
    ]


def _update_halo(machine: Machine, field: Any, *numbers: Any) -> None:
    """One procedure serves a model's usual fields. Its name says if it is for any other."""
    field = machine.with_axis(field, 2) if field.rank == 2 else field
    name = (
        "update_halo" + f"_{field.dtype}" * (field.dtype != "float64") + f"_{field.rank}d" * (field.rank > 3)
    )
    forms = [Parameter("field", field.dtype, field.rank, is_written=True)]
    forms += [Parameter(path, "int64", None) for path in ("width", "stagger_i", "stagger_j")]
    machine.call(machine.procedure(name, name, forms, duty=_HALO), [field, *map(machine.held, numbers)])


def _combiner(machine: Machine, name: str, what: str) -> int:
    """The host only ever combines integers, which come out alike in any order."""
    forms = [Parameter("values", "int64", 1, is_written=True)]
    return machine.procedure(name, name, forms, duty=_COMBINE.format(what)).number


def _sum(machine: Machine, comm: Any, values: Held, kind: type, result: Held) -> None:
    host = _combiner(machine, "global_sum", "sum")
    machine.supply("sum_of_ranks", "ranks", [values, host], [result], takes_strides=True)


def _extreme(machine: Machine, comm: Any, own: Any, points: Any, which: str, result: Held) -> None:
    host = _combiner(machine, "global_max", "maximum")
    machine.supply("extreme_of_ranks", "ranks", [own, points, int(which == "min"), host], [result])


def _product(machine: Machine, a: Held, b: Held, out: Held, counts: Sequence[int]) -> None:
    factors = [x if x.dtype == out.dtype else machine.copy(x, out.dtype) for x in (a, b)]
    machine.supply(f"product_{out.dtype}", "blas", [*factors, *counts], [out])


def _tensordot(machine: Machine, a: Any, b: Any, summed: list[list[int]], out: Held) -> None:
    rows, columns = (
        [n for n in range(x.rank) if n not in dims] for x, dims in zip((a, b), summed, strict=True)
    )
    a, b = machine.permuted(a, rows + summed[0]), machine.permuted(b, summed[1] + columns)
    _product(machine, a, b, out, (len(rows), len(summed[0]), len(columns)))


def _stack(machine: Machine, matrices: Any, like: Held) -> Held:
    """As many matrices as `like` has, with their own two dimensions first."""
    sizes = [*sizes_of(like)[:-2], *sizes_of(matrices)[-2:]]
    places = list(range(len(sizes)))
    return machine.permuted(machine.broadcast(matrices, sizes), places[-2:] + places[:-2])


def _matmul(machine: Machine, a: Any, b: Any, out: Any) -> None:
    if b.rank <= 2:
        return _tensordot(machine, a, b, [[a.rank - 1], [0]], out)
    if a.rank == 1:
        a, out = machine.with_axis(a, 0), machine.with_axis(out, out.rank - 1)
    _product(machine, _stack(machine, a, out), _stack(machine, b, out), _stack(machine, out, out), (1, 1, 1))


def _matrices(machine: Machine, stack: Any, like: Any = None) -> Held:
    """A copy for LAPACK to work on. As in NumPy, that is in double precision."""
    like = like or stack
    return machine.copy(_stack(machine, stack, like), np.result_type(like.dtype, np.float64).name)


def _factorise(machine: Machine, name: str, options: list[int], a: Held, *outs: tuple[Any, int]) -> None:
    """Each output comes with the number of axes that it has for one matrix, which LAPACK gets first."""
    work, views = _matrices(machine, a), []
    for out, axes in outs:
        places = list(range(out.rank))
        views.append(machine.permuted(out, places[out.rank - axes :] + places[: out.rank - axes]))
    wide = [machine.new(np.result_type(x.dtype, np.float64).name, sizes_of(x)) for x in views]
    machine.supply(f"{name}_{work.dtype}", "lapack", options, [work, *wide])
    for view, found in zip(views, wide, strict=True):
        machine.assign(view, found)


def _cholesky(machine: Machine, a: Held, out: Held, upper: bool = False) -> None:
    _factorise(machine, "cholesky", [int(upper)], a, (out, 2))


def _determinant(machine: Machine, a: Held, sign: Held, logarithm: Held | None) -> None:
    outs = [(out, 0) for out in (sign, logarithm) if out]
    _factorise(machine, "determinant", [int(logarithm is not None)], a, *outs)


def _eigh(machine: Machine, a: Held, *args: Any, UPLO: str = "L") -> None:
    *triangle, values, vectors = args
    options = [int([*triangle, UPLO][0].upper() == "U"), int(vectors is not None)]
    _factorise(machine, "eigen", options, a, (values, 1), *[(vectors, 2)] * options[1])


def _svd(machine: Machine, a: Held, is_full: bool, has_vectors: bool, *outs: Held) -> None:
    ordered = [(outs[1], 1), (outs[0], 2), (outs[2], 2)] if has_vectors else [(outs[0], 1)]
    _factorise(machine, "singular", [int(is_full), int(has_vectors)], a, *ordered)


def _solve(machine: Machine, a: Held, b: Held | None, out: Any) -> None:
    """Without `b`, the right-hand sides are the identity."""
    if b and b.rank == 1:
        b, out = machine.with_axis(b, 1), machine.with_axis(out, out.rank)
    factors, x = (_matrices(machine, side, out) for side in (a, b or a))
    machine.supply(f"solve_{x.dtype}", "lapack", [int(b is None)], [factors, x])
    machine.assign(_stack(machine, out, out), x)


def _tridiagonal(machine: Machine, *arrays: Held) -> None:
    for given, output in zip(arrays[:4], arrays[4:], strict=False):
        machine.assign(output, given)
    machine.supply(f"tridiagonal_{arrays[4].dtype}", "lapack", [], arrays[4:])


def _banded(machine: Machine, widths: list[int], bands: Held, b: Held, out: Held, check_finite: Any) -> None:
    given = [machine.copy(bands, out.dtype), *map(int, widths), check_finite or False]
    machine.supply(f"banded_{out.dtype}", "lapack", given, [machine.assign(out, b)])
