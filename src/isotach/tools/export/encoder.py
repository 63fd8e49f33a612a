"""A plan as bytecode for templates/host.c. What Python does for a plan becomes moves between registers.

Each parameter has a home among the registers, which holds what Python would find at its path. The host fills
the homes before the run, and afterwards brings what they hold into the caller's memory.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from isotach.errors import CompileError
from isotach.frontend.python.memory import write_backs
from isotach.ir import (
    Allocate,
    Assign,
    BufferRef,
    Expr,
    Fetch,
    HostCall,
    Kernel,
    ObjectRef,
    Operand,
    Program,
    Rebind,
    Require,
    Return,
    Stmt,
    build,
    visit,
    walk,
)
from isotach.ir.groups import connected
from isotach.ir.types import COMPLEX_PART, FLOATS, INTEGERS, UNSIGNED, integer_limits
from isotach.runtime.binder import Mismatch, find_inputs
from isotach.runtime.binding import Binding, Guard, Source
from isotach.runtime.layout import AxisOrder
from isotach.runtime.native import enumeration
from isotach.runtime.native.assembler import DATA, SHAPE
from isotach.runtime.native.expressions import Expressions
from isotach.runtime.native.statements import NO_RESULT, Encoder
from isotach.runtime.plan import Plan, raise_failure
from isotach.tools.export import procedures
from isotach.tools.export.configuration import conditions_of, identities_of, pinned_numbers
from isotach.tools.export.interface import Interface, Parameter, number_type, place_of
from isotach.tools.export.machine import BLOCK, Machine, width
from isotach.tools.export.rehearsal import Fact, Found, Rehearsal
from isotach.tools.export.values import (
    OUTSIDE,
    PLAIN,
    Held,
    Members,
    NeedsPython,
    Opaque,
    Window,
    is_number,
    leaves,
    mapped,
    outcome,
)

# The front ends' calls that only put their operands together.
_PACKING = ("carry", "result", "outputs", "list", "dict")
_COPY = "copy the values, as in a[...] = b"
_ONE_TYPE = "give it a value of one type and rank on every path, and ahead of every loop"


def _refuse(message: str, _: int) -> None:
    raise ValueError(message)


def _raised(stmt: Stmt, _: int) -> None:
    raise_failure(
        "RuntimeError", f"the program stopped at `{stmt.loc.text.strip() if stmt.loc else ''}`", stmt.loc
    )


class ExportEncoder(Encoder):
    def __init__(self, interface: Interface, program: Program, plan: Plan) -> None:
        self._interface, self._contract = interface, interface.contract
        self._buffers = program.buffer_table() | plan.program.buffer_table()
        super().__init__(plan, self._buffers)
        self._homes: dict[Parameter, Held] = {}
        self._objects: dict[str, Any] = {}
        self._parts: dict[tuple[Any, ...], Held] = {}
        self.machine = Machine(self.assembler, interface.procedures, self._expressions())
        self.machine.flows += interface.arrays.items()
        self._stores: list[tuple[Parameter, Held, Stmt]] = []
        # For each binding, the parameters that its buffers and its variables come from.
        self._fetched: dict[int, dict[str | Expr, Parameter]] = {
            0: dict([*interface.arrays.items(), *interface.numbers])
        }
        self._is_rehearsing = False
        self._results: set[Parameter] = set()
        self._written: set[Any] = set(self._contract.written)
        # The places whose values shaped the code.
        self._guarded = [g.source for g in self._contract.entry.guards if g.test in ("equal", "is")]
        calls = (s for s in visit.outer_statements(plan.program.body) if isinstance(s, HostCall))
        self._moves_arrays = any(
            call.kind == "library" and isinstance(arg, BufferRef) for call in calls for arg in call.args
        )
        # The failures that are found before anything is written, such as those of the checks of tables.
        self.refusals: set[int] = set()
        self._checks = {id(stmt) for stmt in takewhile(self._only_checks, plan.program.body)}
        _, self.pooled, self.pooled_count = self.encode(())
        self.start, first = self.assembler.here, len(self.assembler.failures)
        self._check_flows()
        self._enter()
        self.refusals.update(range(first, len(self.assembler.failures)))

    def _only_checks(self, stmt: Stmt) -> bool:
        """Whether it leaves no mark on the caller's memory, or on what the library holds."""
        inner = visit.outer_statements((stmt,))
        return all(
            isinstance(s, Kernel | Assign | Require | Allocate) or visit.blocks(s) for s in inner
        ) and all(self._buffers[name].kind != "argument" for name in visit.buffers_written((stmt,)))

    def _statement(self, stmt: Stmt, value: Expressions) -> None:
        first = len(self.assembler.failures)
        super()._statement(stmt, value)
        if id(stmt) in self._checks:
            self.refusals.update(range(first, len(self.assembler.failures)))

    def home(self, parameter: Parameter) -> Held:
        if parameter not in self._homes:
            self._homes[parameter] = self.machine.room(parameter.dtype, parameter.rank, parameter)
        return self._homes[parameter]

    def _buffer(self, name: str) -> Held:
        start = self.assembler.descriptor(name).start
        self.machine.holders[start] = None
        return Held(self._buffers[name].dtype, self._buffers[name].rank, start, name)

    def _enter(self) -> None:
        """The code that a call starts with. It comes last, as only then are all parameters known."""
        assembler, interface, value = self.assembler, self._interface, self._expressions()
        self._take(0)
        entry = self._contract.entry
        for condition in (*conditions_of(interface, entry), *entry.conditions):
            message = self._contract.unmet(condition)
            assembler.fail_if(value.emit("B_NOT", value(condition)), partial(_refuse, message))
        for first, second, is_same in identities_of(interface, entry):
            self._require_identity(first, second, is_same, value)
        for array, shape in self._final_shapes():
            message = f"'{array.path}' does not have the shape of the array that it is to receive"
            for dim, size in enumerate(shape):
                differs = value.emit("I_NE", self.home(array).start + SHAPE + dim, value(size))
                assembler.fail_if(differs, partial(_refuse, message))
        self._rehearse()
        assembler.emit("JUMP", 0)

    def _take(self, binding: int) -> None:
        """Give a binding's buffers and variables what the homes hold."""
        for target, parameter in self._fetched.get(binding, {}).items():
            if isinstance(target, str):
                self.machine.move(self._buffer(target), self.home(parameter))
            else:
                self._set(target, self.home(parameter), parameter.path, self._expressions())

    def _steady(self, number: int) -> Found:
        facts: set[Fact] = set()
        for target, parameter in self._fetched.get(number, {}).items():
            if number and parameter.is_replaced:
                continue
            facts.add(("size", target) if isinstance(target, str) else ("var", target.value))
            if isinstance(target, str) and not (parameter.is_written or self._buffers[target].overlap):
                facts.add(("load", target))
        binding = self._contract.traced.bindings[number]
        conditions = (*conditions_of(self._interface, binding), *binding.conditions) if number else ()
        return Found(facts, [Require(each, "ValueError", self._contract.unmet(each)) for each in conditions])

    def _rehearse(self) -> None:
        """Where a program writes before it comes to a table, check that table at the start too."""
        body = self._plan.program.body
        rehearsal = Rehearsal(set(self._pooled), lambda fetch: self._steady(fetch.binding))
        checks = rehearsal.block(body, self._steady(0).facts)
        early = {id(stmt) for stmt in visit.outer_statements(tuple(s for s in body if id(s) in self._checks))}
        if any(isinstance(stmt, Kernel) and id(stmt) not in early for stmt in visit.outer_statements(checks)):
            self._is_rehearsing = True
            self._block(checks)
            self._take(0)

    def _require_identity(
        self, first: Parameter, second: Parameter, is_same: bool, value: Expressions
    ) -> None:
        if first is second or (first.dtype, first.rank) != (second.dtype, second.rank):
            return
        starts, same = (self.home(first).start, self.home(second).start), value(build.TRUE)
        for offset in (DATA, *range(SHAPE, width(first.rank))):
            same = value.emit("I_AND", same, value.emit("I_EQ", *(start + offset for start in starts)))
        must = "must" if is_same else "must not"
        message = f"'{first.path}' {must} be the same array as '{second.path}', as at export"
        self.assembler.fail_if(value.emit("B_NOT", same) if is_same else same, partial(_refuse, message))

    def _set(self, variable: Expr, number: Held, path: str, value: Expressions) -> None:
        assembler, dtype = self.assembler, variable.dtype
        if (dtype in FLOATS) != (number.dtype in FLOATS):
            if dtype not in FLOATS:
                message = f"'{path}' serves both as an integer and as a float"
                raise self._interface.refusal(message, "give it one type throughout", path)
            kinds = enumeration("Kind")
            converted = value.emit("FROM_INTEGER", number.start, kinds["SIGNED"], kinds["FLOAT64"])
            number = replace(number, start=converted)
        elif dtype in INTEGERS and dtype != number.dtype:
            low, high = (value(build.const(min(limit, 2**63 - 1))) for limit in integer_limits(dtype))
            outside = value.emit(
                "I_OR", value.emit("I_LT", number.start, low), value.emit("I_LT", high, number.start)
            )
            assembler.fail_if(outside, partial(_refuse, f"the value of '{path}' does not fit {dtype}"))
        assembler.emit(
            "ROUND32" if dtype == "float32" else "MOVE", assembler.variable(variable.value), number.start
        )

    def _sources(self, holder: Any) -> list[Any]:
        """All whose arrays may come to this holder whole."""
        found, flows = (
            {holder: None},
            [flow for flow in self.machine.flows if not isinstance(flow[0], Window)],
        )
        while more := [source for target, source in flows if target in found and source not in found]:
            found.update(dict.fromkeys(more))
        return list(found)

    def _final_shapes(self) -> Iterator[tuple[Parameter, Sequence[Expr]]]:
        """The shapes that arrays will be copied into, as far as these are known at entry."""
        arrays, numbers = self._interface.arrays, {variable for variable, _ in self._interface.numbers}
        made = [s for s in visit.outer_statements(self._plan.program.body) if isinstance(s, Allocate)]
        variables = {
            stmt.name for stmt in visit.statements(self._plan.program.body) if isinstance(stmt, Assign)
        }

        def is_known(node: Expr) -> bool:
            if node.op == "var":
                return node in numbers and node.value not in variables
            return node.value[0] in arrays if node.op == "size" else not node.reads_memory

        for array in self._homes:
            if array.rank and array.is_replaced:
                sources = self._sources(array)
                for name in arrays:
                    if name in sources:
                        yield array, [build.size(name, dim) for dim in range(array.rank)]
                for stmt in made:
                    if stmt.buffer in sources and all(map(is_known, walk(stmt.shape))):
                        yield array, [build.op("max", size, build.ZERO) for size in stmt.shape]

    def _check_flows(self) -> None:
        for group in connected(self.machine.flows):
            if any(holder in self._written for holder in group):
                for holder in group:
                    if isinstance(holder, Parameter):
                        holder.is_written = True
        guarded = {self._interface.known.get(self._interface.place(source)) for source in self._guarded}
        guarded.update(number for number, _ in pinned_numbers(self._interface))
        # Beside a float32, Python's floats and NumPy's promote differently.
        inputs: list[Any] = [*self._buffers.values(), *self._interface.known.values()]
        is_narrow = any(each.dtype in ("float32", "complex64") for each in inputs)
        for array, stored, stmt in self._stores:
            if array in guarded:
                message = f"cannot export: it changes '{array.path}', whose value shaped the code"
                raise CompileError(
                    message, stmt.loc, "change it in the host, or keep it out of tests and shapes"
                )
            if array.rank is None:
                kind = type(array.example)
                if is_narrow and array.is_read and (stored.is_varying or stored.type is not kind):
                    message = f"cannot export: it changes the type of '{array.path}'"
                    raise CompileError(message, stmt.loc, f"convert the value, as in {kind.__name__}(x)")
                continue
            others = [other for other in self._sources(stored.holder) if isinstance(other, Parameter)]
            if kept := [other for other in others if not other.is_replaced]:
                message = f"cannot export: '{array.path}' and '{kept[0].path}' would become one array"
                raise CompileError(message, stmt.loc, _COPY)

    def host_release(self, name: str) -> None:
        self.assembler.emit("CONST", self.assembler.descriptor(name).start + BLOCK, 0)

    def host_statement(self, stmt: Stmt, value: Expressions) -> None:
        self.machine.value = value
        try:
            match stmt:
                case Allocate():
                    # Another holder may still have the old memory, which TAKE would give back.
                    self.host_release(stmt.buffer)
                    self._allocate(stmt, value)
                    self.assembler.emit("HOST", 0, self._buffer(stmt.buffer).start)
                case Rebind():
                    pairs = zip(stmt.targets, stmt.sources, strict=True)
                    self.machine.flows += [(self._buffer(new).holder, old) for new, old in pairs]
                case HostCall():
                    self._host_call(stmt)
                case Fetch() if self._is_rehearsing:
                    self._take(stmt.binding)
                case Fetch():
                    self._fetch(stmt, value)
                case Return():
                    self._return(stmt)
        except (NeedsPython, Mismatch) as reason:
            # What a front end adds of itself has the line of what it serves.
            body = list(visit.outer_statements(self._plan.program.body))
            place = next(n for n, other in enumerate(body) if other is stmt)
            location = next((s.loc for s in (*body[place::-1], *body[place:]) if s.loc), None)
            raise CompileError(
                f"cannot export: {reason}", location, getattr(reason, "hint", OUTSIDE)
            ) from None

    def _operand(self, operand: Operand) -> Any:
        if isinstance(operand, BufferRef):
            return self._buffer(operand.buffer)
        if isinstance(operand, ObjectRef):
            for objects in (self._objects, self._interface.objects):
                if operand.object in objects:
                    return objects[operand.object]
            raise NeedsPython("it uses an object that only Python can make", PLAIN)
        if operand.dtype in COMPLEX_PART:
            raise NeedsPython("it hands on a complex number", "hand on its .real and .imag")
        return Held(
            operand.dtype, None, self.machine.value(operand), type=type(np.zeros((), operand.dtype).item())
        )

    def _host_call(self, stmt: HostCall) -> None:
        machine, traced = self.machine, self._contract.traced
        function = traced.functions[stmt.function]
        objects = [result.object for result in stmt.results if isinstance(result, ObjectRef)]
        operands = list(map(self._operand, stmt.args))
        if stmt.kind == "callback":
            result, written = procedures.callback(machine, traced, stmt, operands)
            self._objects.update(dict.fromkeys(objects, result))
            self._written.update(written)
        elif write_backs.is_store(stmt):
            self._write_back(stmt, function, operands)
        elif stmt.name == "release" and not operands:
            pass  # only Python's objects have finalizers
        elif stmt.name == "raise":
            self.assembler.fail_if(machine.value(build.TRUE), partial(_raised, stmt))
        elif stmt.kind == "library" and stmt.name in _PACKING and 0 < len(objects) == len(stmt.results):
            # The operands may be parts of the very objects that are set.
            made = machine.resolved(outcome(function, list(map(self._copied, operands))))
            for name, item in zip(objects, made.items.values() if len(objects) > 1 else [made], strict=True):
                self._keep(name, item)
        else:
            made = procedures.routine(machine, stmt, function, operands)
            for name in objects:
                self._keep(name, made)

    def _copied(self, item: Any) -> Any:
        def copy(_: object, leaf: Any) -> Any:
            if not isinstance(leaf, Held) or not isinstance(leaf.holder, tuple):
                return leaf
            spare = replace(leaf, start=self.assembler.registers(width(leaf.rank)))
            self.machine.move(spare, leaf)
            return spare

        return mapped(item, copy)

    def _keep(self, name: str, item: Any) -> None:
        """Give an object registers of its own, which are the same on every path that sets it."""

        def keep(keys: tuple[Any, ...], leaf: Any) -> Any:
            if not isinstance(leaf := self.machine.held(leaf), Held):
                return leaf
            key = name, keys, leaf.dtype, leaf.rank, leaf.type, leaf.is_view
            if key not in self._parts:
                start = self.machine.room(leaf.dtype, leaf.rank, key).start
                self._parts[key] = replace(leaf, start=start, holder=key)
            self.machine.move(self._parts[key], leaf)
            return self._parts[key]

        kept = mapped(item, keep)
        old, new = leaves(self._objects.setdefault(name, kept)), leaves(kept)
        if old.keys() != new.keys() or any(old[keys] is not new[keys] for keys in old):
            raise NeedsPython("a variable holds different kinds of thing on different paths", _ONE_TYPE)

    def _write_back(self, stmt: HostCall, function: Any, operands: list[Any]) -> None:
        receivers: dict[int, Parameter] = {}
        for store, own in write_backs.split(function, operands):
            write, key = store.write, store.key
            owner, stored = outcome(lambda *xs, s=store: (s.owner(xs), s.value(xs)), own).items.values()
            if isinstance(owner, Members):
                # A module's globals are no operand, and so have been opened.
                owner = store.owner([x.type() if isinstance(x, Held) else x for x in own])
            if isinstance(owner, Held | Members | Opaque) or isinstance(key, tuple):
                raise NeedsPython(
                    "it stores to a place that is known only when the program runs",
                    "name the attribute or the key itself",
                )
            if not isinstance(stored := self.machine.held(stored), Held) or stored.is_view:
                hint = f"store a whole array, such as a quantity's .data, or a number; or {_COPY}"
                raise NeedsPython(f"it stores a view or a Python object as {key!r}", hint)
            is_attribute = write not in (operator.setitem, dict.__setitem__, list.__setitem__)
            parameter = self._stored(owner, key, is_attribute, stored)
            if stored.rank is not None and receivers.setdefault(stored.start, parameter) is not parameter:
                raise NeedsPython(
                    f"'{receivers[stored.start].path}' and '{parameter.path}' would become one array", _COPY
                )
            parameter.is_written = parameter.is_replaced = True
            parameter.is_optional &= not (parameter.is_passed and parameter.is_read)
            self._stores.append((parameter, stored, stmt))
            self.machine.move(self.home(parameter), stored)

    def _stored(self, owner: Any, key: Any, is_attribute: bool, stored: Held) -> Parameter:
        """The parameter for a place. The next call must find there what this one was compiled for."""
        interface, place = self._interface, place_of(owner, key, is_attribute)
        ways = [source for name, source in interface.origins.items() if interface.objects[name] is owner]
        parent = next(filter(interface.is_passed, ways), ways[0] if ways else Source("constant", owner, ""))
        source = parent.attribute(key) if is_attribute else parent.item(key)
        path = source.path if ways else str(key)
        try:
            old = interface.find(source)
        except Mismatch:
            raise NeedsPython(
                f"it adds '{path}'", "give the example a value there before the export"
            ) from None
        dtype = number_type(stored.dtype, issubclass(stored.type, np.generic))
        if stored.rank is not None:
            dtype, suits = stored.dtype, isinstance(old, np.ndarray) and old.ndim == stored.rank
            suits = suits and old.dtype == dtype
        else:
            suits = is_number(old) and np.result_type(type(old)) == dtype == stored.dtype
        if stored.rank is None and stored.dtype in UNSIGNED:
            raise NeedsPython(f"it stores an unsigned number as '{path}'", "use a signed type")
        if not suits:
            raise NeedsPython(
                f"it changes the type of '{path}'", f"let it start as the {stored.dtype} that it becomes"
            )
        is_passed, is_array = interface.is_passed(source), stored.rank is not None
        new = Parameter(
            path, dtype, stored.rank, old, not (is_passed and is_array), is_array, sources=[source]
        )
        parameter = interface.known.setdefault(place, replace(new, is_passed=is_passed))
        if sum(other is parameter for other in interface.known.values()) > 1:
            raise NeedsPython(
                f"it replaces '{path}', but the component holds that array under another name too", _COPY
            )
        return parameter

    def _made(self, source: Source) -> Any:
        """What a path finds in an object that the program has made."""
        first, *rest = self._interface.steps(source)
        item = self._objects.get(first.key) if first.step == "object" else None
        for step in rest:
            item = item.items.get(step.key) if isinstance(item, Members) and step.step == "item" else None
        if not isinstance(item, Held | Members):
            hint = "let a callback fill the arrays it is given, and return one number, as in `-> float`"
            raise NeedsPython(f"'{source.path}' would be a Python object", hint)
        return item

    def _fetch(self, stmt: Fetch, value: Expressions) -> None:
        assembler, interface = self.assembler, self._interface
        binding = self._contract.traced.bindings[stmt.binding]
        fetched = self._fetched.setdefault(stmt.binding, {})
        for source, name in binding.objects:
            if interface.is_made(source):
                self._keep(name, self._made(source))
            else:
                interface.objects[name], interface.origins[name] = interface.find(source), source
        for guard in binding.guards:
            self._check_guard(guard)
        for source, name in binding.arrays:
            is_made, buffer = interface.is_made(source), self._buffer(name)
            found = self._made(source) if is_made else self.home(interface.array(source, name))
            if not isinstance(found, Held) or (found.dtype, found.rank) != (buffer.dtype, buffer.rank):
                raise NeedsPython("a variable holds arrays of different types", _ONE_TYPE)
            if found.is_view:
                raise NeedsPython("a variable holds one of several views", "take a .copy() of each")
            self.machine.move(buffer, found)
            fetched |= {} if is_made else {name: found.holder}
            self._require_dense(name, value)
        for scalar in binding.scalars:
            is_made = interface.is_made(scalar.source)
            found = self._made(scalar.source) if is_made else self.home(interface.number(scalar))
            if not isinstance(found, Held) or found.rank is not None:
                raise NeedsPython("a variable is a number on some paths only", _ONE_TYPE)
            self._set(scalar.var, found, scalar.source.path, value)
            fetched |= {} if is_made else {scalar.var: found.holder}
        if self._moves_arrays:
            self._require_apart([name for _, name in binding.arrays], value)
        for condition in (*conditions_of(interface, binding), *binding.conditions):
            unmet = partial(_refuse, self._contract.unmet(condition))
            assembler.fail_if(value(build.op("not", condition)), unmet)

    def _check_guard(self, guard: Guard) -> None:
        """A guard in mid-call must hold for good, since the host's procedures change no object."""
        interface, (source, test, expected) = self._interface, guard
        if isinstance(expected, AxisOrder):
            return
        if not interface.is_made(source):
            find_inputs(Binding((guard,)), {}, interface.find, self._contract.view_of)
            if test in ("equal", "is"):
                self._guarded.append(source)
        elif self._made(source) and test not in ("type", "length"):
            raise NeedsPython(f"only Python can check '{source.path}'", PLAIN)

    def _require_dense(self, name: str, value: Expressions) -> None:
        """The variant gives all arrays one layout. Should one ever lack it, the kernels must not see that."""
        buffer, descriptor = self._buffers[name], self.assembler.descriptor(name)
        if buffer.dense and buffer.order:
            dim, one = buffer.order[-1], value(build.ONE)
            is_long = value(
                build.all_of(
                    build.op("gt", build.size(name, n), build.const(int(n == dim)))
                    for n in range(buffer.rank)
                )
            )
            is_strided = value.emit("I_NE", descriptor.size(dim) + buffer.rank, one)
            message = "an array has another layout than the kernels were made for"
            self.assembler.fail_if(value.emit("I_AND", is_long, is_strided), partial(_refuse, message))

    def _require_apart(self, names: list[str], value: Expressions) -> None:
        """The holders have whole arrays, so two that the kernels take to be apart either are, or are one."""
        descriptors = list(map(self.assembler.descriptor, names))
        for n, first in enumerate(names):
            for m, second in enumerate(names[:n]):
                is_written = not self._contract.written.isdisjoint((first, second))
                if is_written and not self._buffers[first].may_overlap(self._buffers[second]):
                    same = value.emit("I_EQ", descriptors[n].start + DATA, descriptors[m].start + DATA)
                    self.assembler.fail_if(same, partial(_refuse, "two arrays have come to share memory"))

    def _return(self, stmt: Return) -> None:
        returned = None if stmt.value is None else self._operand(stmt.value)
        results = set()
        for keys, leaf in leaves(returned).items():
            if leaf is None:
                continue
            path = "result" + "".join(f"[{key!r}]" for key in keys)
            if not isinstance(leaf := self.machine.held(leaf), Held):
                raise NeedsPython(f"it returns a Python object as its {path}", PLAIN)
            is_array = leaf.rank is not None
            dtype = leaf.dtype if is_array else number_type(leaf.dtype, issubclass(leaf.type, np.generic))
            new = Parameter(path, dtype, leaf.rank, 0, not is_array, False, True, True, is_result=True)
            result = self._interface.known.setdefault((path, dtype, leaf.rank), new)
            self.machine.move(self.home(result), leaf)
            results.add(result)
        # A bare Return follows each `raise`.
        self._results = self._results or results
        if results and results != self._results:
            hint = "return values of the same types and ranks everywhere, such as 0.0 and not 0 for a float"
            raise NeedsPython("it returns another kind of thing than the program does elsewhere", hint)
        self.assembler.emit("RETURN", 0, NO_RESULT)
