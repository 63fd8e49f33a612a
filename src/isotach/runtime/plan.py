"""A plan: the outer statements of an optimised program, and the kernels that they launch.

In a plan, the body of each Kernel is one HostCall whose `function` counts the plan's launches, and whose
operands are the kernel's buffers and scalars. The outer statements compute `exp` and its kin by kernels too,
so that a number has one value wherever the passes have put it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from isotach.backends.base import OUT_OF_MEMORY
from isotach.errors import Location
from isotach.ir import Block, BufferRef, Expr, HostCall, Kernel, Program, Stmt, build, serial, visit

FORMAT = 2
_T = TypeVar("_T")
# The name of a built-in exception, its message, and where it comes from.
Failure = tuple[str, str, Location | None]


class Launch(NamedTuple):
    # Equal kernels have one unit, which is generated and built once.
    unit: int
    failures: tuple[Failure, ...]

    def fail(self, status: int) -> None:
        """Raise what a kernel's result other than 0 stands for."""
        if status == OUT_OF_MEMORY:
            raise MemoryError("there is not enough memory for a kernel's temporaries")
        raise_failure(*self.failures[status - 1])


def raise_failure(error: str, message: str, location: Location | None) -> None:
    from isotach.backends.reference import failure

    raise failure(error, message, location)


class Plan(NamedTuple):
    program: Program
    launches: tuple[Launch, ...]
    # The fingerprint of each unit's outlined program.
    units: tuple[str, ...]
    # The unit for each `function_of` an inexact operation. It stores the value in a `float64` of rank 0.
    functions: Mapping[Expr, int]


def function_of(node: Expr) -> Expr:
    """The operation on variables of its own. Constants stay, as they choose the routine."""
    args = (arg if arg.op == "const" else build.var(f"x{n}", arg.dtype) for n, arg in enumerate(node.args))
    return Expr(node.op, node.dtype, tuple(args))


def function_operands(node: Expr, values: Sequence[_T]) -> list[_T]:
    """Of the values of an operation's operands, those that its function takes."""
    return [value for arg, value in zip(node.args, values, strict=True) if arg.op != "const"]


def launch_of(kernel: Kernel) -> tuple[int, list[str], list[Expr]]:
    """The number, the buffers and the scalars of the launch that a plan's Kernel stands for."""
    (call,) = kernel.body
    assert isinstance(call, HostCall)
    buffers = [arg.buffer for arg in call.args if isinstance(arg, BufferRef)]
    return call.function, buffers, [arg for arg in call.args if isinstance(arg, Expr)]


def with_locations(block: Block, locations: Iterator[Location | None]) -> Block:
    """Give the statements these locations, in the order of `visit.statements`."""

    def relocate(stmt: Stmt) -> Stmt:
        return visit.map_blocks(replace(stmt, loc=next(locations)), lambda body: map(relocate, body))

    return tuple(map(relocate, block))


def to_record(plan: Plan, ordinal: Callable[[Location | None], int]) -> dict[str, Any]:
    """The plan as JSON data. Each location is saved as the ordinal of a statement of the front end's."""
    encoder = serial.Encoder()
    return {
        "format": FORMAT,
        "buffers": list(map(encoder.buffer, plan.program.buffers)),
        "body": encoder.block(plan.program.body),
        "functions": [[encoder.expr(function), unit] for function, unit in plan.functions.items()],
        "nodes": encoder.nodes,
        "origins": [ordinal(stmt.loc) for stmt in visit.statements(plan.program.body)],
        "launches": [
            [unit, [[error, message, ordinal(location)] for error, message, location in failures]]
            for unit, failures in plan.launches
        ],
        "units": list(plan.units),
    }


def from_record(record: dict[str, Any], program: Program) -> Plan:
    """The saved plan of `program`, pointing at the places where its source is now."""
    # The last stands for the ordinal -1.
    places: Sequence[Location | None] = [*(stmt.loc for stmt in visit.statements(program.body)), None]
    decoder = serial.Decoder(record["nodes"])
    body = with_locations(decoder.block(record["body"]), (places[origin] for origin in record["origins"]))
    launches = tuple(
        Launch(unit, tuple((error, message, places[origin]) for error, message, origin in failures))
        for unit, failures in record["launches"]
    )
    buffers = tuple(map(decoder.buffer, record["buffers"]))
    functions = {decoder.expr(function): unit for function, unit in record["functions"]}
    return Plan(replace(program, buffers=buffers, body=body), launches, tuple(record["units"]), functions)
