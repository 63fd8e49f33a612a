"""Tracing a call for its derivative: as usual, but between boundaries that name its inputs and outputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isotach import labels
from isotach.derivatives import finishing, paths, rules, sharing
from isotach.derivatives.paths import RESULT, Leaf, Path, Roots
from isotach.errors import CompileError, Location
from isotach.frontend.array import Array, Scalar, Unsupported, dtypes
from isotach.frontend.array.layout import follow
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core.escapes import Fails, Unknown
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Callback, Trace
from isotach.frontend.python.core.values import MISSING, HostObject, Keywords, Opaque, Value, is_number
from isotach.frontend.python.flow import rebinding
from isotach.frontend.python.handlers import labelled
from isotach.frontend.python.handlers.scope import Scope
from isotach.frontend.python.memory import contents, inputs
from isotach.ir import BufferRef, Expr, HostCall, ObjectRef, Stmt, box, build, visit
from isotach.runtime import layout
from isotach.transforms.differentiation import Port
from isotach.transforms.differentiation.activity import leaves, no_derivative
from isotach.transforms.differentiation.dataflow import mentioned


class Request(NamedTuple):
    kind: str
    wrt: tuple[str, ...] = ()
    memory: int | None = None

    @property
    def keyword(self) -> str:
        return {"jvp": "tangents", "vjp": "cotangents"}.get(self.kind, "")


class Function(NamedTuple):
    """What is differentiated."""

    target: Callable[..., Any]
    signature: inspect.Signature
    name: str
    location: Location | None


class _Seed(NamedTuple):
    """A tangent or a cotangent, and the names of its dimensions."""

    value: Leaf
    dims: tuple[str, ...] | None = None


def emit(
    t: Trace,
    request: Request,
    function: Function,
    args: list[Value],
    kwargs: Keywords,
    is_nested: bool,
    is_handler: bool,
) -> Value:
    """`is_handler` says that the target takes the trace and traced values."""
    builder, kwargs = t.builder, dict(kwargs)
    if t.is_dry or (is_nested and t.state.epoch is not t.entry):
        raise Unsupported("a derivative follows a callback")
    location = builder.location or function.location
    roots = Roots(t, function.target, function.signature, list(args), kwargs)
    tracer = _Tracer(t, request, roots, function.name, is_nested, location)

    def run() -> Value:
        if is_handler:
            return function.target(t, roots.args, roots.kwargs)
        target = inputs.adopt(t, function.target, function.name)
        with setting(builder, linearise=partial(rules.linearise, t)):
            return t.call(target, roots.args, roots.kwargs)

    t.finish = t.finish or partial(finishing.finish, is_whole=not is_nested)
    builder.location = location
    return tracer.forward(run) if request.kind == "jvp" else tracer.reverse(run)


class _Tracer:
    def __init__(
        self, t: Trace, request: Request, roots: Roots, name: str, is_nested: bool, location: Location | None
    ) -> None:
        self._t, self._request, self._roots, self._name = t, request, roots, name
        self._is_nested, self._location = is_nested, location
        self._is_in_program = is_nested and (bool(t.frames) or not t.finish)
        self._number, self._callbacks = t.builder.function(finishing.unreachable), len(t.callbacks)
        self._start = len(t.builder.body)
        self._swapped = {name for pair in t.aliases.items() for name in (pair[0], *pair[1])}

    def forward(self, run: Callable[[], Value]) -> Value:
        t = self._t
        given = self._seeds()
        for path in dict.fromkeys(path for path, _ in given):
            self._roots.set_apart(path)
        ports = [
            self._seeded(self._input(path, text), self._aligned(seed, path, text), text)
            for (path, text), seed in given.items()
        ]
        self._boundary(ports, [])
        start = len(t.builder.body)
        result = self._run(run)
        outputs = {}
        for text in self._written(
            start, {own: port.element for (_, own), port in zip(given, ports, strict=True)}
        ):
            with suppress(Unsupported), t.attempt():  # Its owner may keep it private.
                outputs[text] = self._roots.find(paths.parse(text))
        outputs |= {RESULT: result} if result is not None else {}
        found = [
            (text, value, self._outputs(text, value))
            for text, value in outputs.items()
            if value is not MISSING
        ]
        rooms = {(text, keys): self._room(leaf) for text, _, own in found for keys, leaf in own.items()}
        ports = [_port(own[keys], rooms[text, keys]) for text, _, own in found for keys in own]
        self._boundary(ports, list(rooms.values()))
        tangents = {
            text: self._filled(text, paths.outline(t, value), own, rooms) for text, value, own in found if own
        }
        return result, contents.make(t, tangents)

    def reverse(self, run: Callable[[], Value]) -> Value:
        t, roots = self._t, self._roots
        one = _Seed(as_scalar(t.builder, 1.0))
        given = self._seeds() if self._request.keyword else {((RESULT,), RESULT): one}
        for text in self._request.wrt:
            roots.set_apart(paths.parse(text))
        found = []
        for text in self._request.wrt:
            path = paths.parse(text)
            value = self._find(path, text)
            is_one = paths.keys_of(t, value) is None
            own = [keys for keys, item in paths.leaves(t, value) if is_one or paths.leaf(t, item) is not None]
            if not own:
                raise TypeError(f"{self._name}: '{text}' holds no floats")
            found.append(
                (text, value, {keys: self._input((*path, *keys), paths.text(text, keys)) for keys in own})
            )
        rooms = {(text, keys): self._room(leaf) for text, _, own in found for keys, leaf in own.items()}
        # The outline is taken now, since the call may change what the containers hold.
        outlines = {text: paths.outline(t, value) for text, value, _ in found}
        self._boundary([_port(own[keys], rooms[text, keys]) for text, _, own in found for keys in own], [])
        result = self._run(run)
        ports = []
        for (path, text), seed in given.items():
            output = self._output(self._find(path, text), text)
            if seed is one and (output is None or output.ndim or output.dtype.kind != "f"):
                raise TypeError(f"{self._name}: the function must return a float; vjp takes other outputs")
            if output is None:
                raise TypeError(f"{self._name}: the function has no floats in '{text}'")
            ports.append(self._seeded(output, self._aligned(seed, path, text), text))
        self._boundary(ports, list(rooms.values()))
        gradients = {text: self._filled(text, outlines[text], own, rooms) for text, _, own in found}
        return result, contents.make(t, gradients)

    def _run(self, run: Callable[[], Value]) -> Value:
        t = self._t
        self._roots.result = result = run()
        t.builder.location = self._location
        if self._is_nested and (t.state.epoch is not t.entry or len(t.callbacks) > self._callbacks):
            raise Unsupported("what is differentiated has a callback, or an array that is chosen at run time")
        used = mentioned(tuple(t.builder.body[self._start :])) if self._swapped else ()
        if rebinding.may_be_one(t, [name for name in used if name in self._swapped]):
            raise Unsupported("two of the arrays that are differentiated may be one, after a swap")
        return result

    def _boundary(self, ports: Sequence[Port], results: Sequence[Array]) -> None:
        operands = [part for port in ports for part in (port.element, port.partner, *port.dims)]
        buffers = tuple(array.buffer for array in results)
        self._t.builder.emit(
            finishing.Asked(
                "message",
                self._number,
                self._name,
                (*operands, *map(BufferRef, buffers)),
                writes=buffers,
                ranks=tuple(len(port.dims) for port in ports),
                is_forward=self._request.kind == "jvp",
                memory=self._request.memory,
            )
        )

    # Inputs and outputs

    def _find(self, path: Path, text: str) -> Value:
        value = self._roots.find(path)
        if value is MISSING:
            raise ValueError(f"{self._name}: there is no '{text}'; {self._roots.advice(path)}")
        return value

    def _input(self, path: Path, text: str) -> Leaf:
        t = self._t
        value = self._find(path, text)
        if (found := paths.leaf(t, value)) is None:
            kind = value.dtype.name if isinstance(value, Array) else t.type_of(value).__name__
            advice = "" if isinstance(value, Array) or is_number(value) else "; name the members that vary"
            raise TypeError(
                f"{self._name}: '{text}' must be a float or an array of floats, not {kind}{advice}"
            )
        if isinstance(found, Array):
            return found
        if found.dtype.kind == "c":
            raise TypeError(f"{self._name}: '{text}' is a complex number; pass it as an array")
        is_found = any(scalar.var is found.expr for scalar in t.entry.scalars)
        is_own = found.expr.op == "var" and found.expr.value.startswith("%input.")
        # Within a program, one number may have been passed on under several names.
        if not (is_own or (is_found and not self._is_in_program)):
            raise ValueError(
                f"{self._name}: '{text}' is computed or constant; name the number that it comes from"
            )
        t.builder.shapes.forget(found.expr)
        return found

    def _output(self, value: Value, text: str) -> Leaf | None:
        t = self._t
        if not isinstance(value := t.resolve(value), Opaque):
            return paths.leaf(t, value)
        own = t.callbacks[self._callbacks :]
        for callback in own:
            if isinstance(callback.why, Fails):
                raise callback.why.error
        if not (own and isinstance(value, HostObject)):
            raise CompileError(f"the type of '{text}' is not the same on all paths", self._location)
        name, location, why, _ = _origin(t.builder.body, value.name, own)
        raise no_derivative(name, location, why.reason if why else "")

    def _outputs(self, text: str, value: Value) -> dict[Path, Leaf]:
        found = {
            keys: self._output(item, paths.text(text, keys)) for keys, item in paths.leaves(self._t, value)
        }
        return {keys: leaf for keys, leaf in found.items() if leaf is not None}

    def _written(self, start: int, given: dict[str, Expr]) -> list[str]:
        """The paths of the arrays that the call has written, and of the places that it has stored to."""
        t = self._t
        sources = {name: source for epoch in t.epochs for source, name in epoch.arrays}
        pending, found = list(visit.buffers_written(t.builder.body[start:])), dict[str, None]()
        for name in pending:
            pending += [first for first in t.aliases.get(name, ()) if first not in pending]
            if name in sources:
                found[sources[name].path] = None
                pending += [first for first in t.builder.layout_sources.get(name, ()) if first not in pending]
        # It may write an input by another path. What it finds after a callback may be any array.
        samples = {name: sharing.view_of(sample) for name, (_, sample) in t.memory.arrays.items()}
        changed = [samples.get(name) for name in pending if name in sources]
        for text, element in given.items():
            own = [samples[name] for name in leaves([element]) if name in samples]
            if any(view is None or layout.may_share(view, one) for one in own for view in changed):
                found[text] = None
        for key, owners in t.memory.written.items():
            for owner in owners if isinstance(key, str | int) else ():
                found[sharing.member_path(owner, key)] = None
        return list(dict.fromkeys(self._public(text) for text in found if _is_path(text)))

    def _public(self, text: str) -> str:
        """A field or a quantity stands for the array that it wraps."""
        t, path = self._t, paths.parse(text)
        if len(path) < 2 or not text.endswith(f".{path[-1]}"):
            return text
        with suppress(Unsupported), t.attempt():
            owner, value = (t.resolve(self._roots.find(own)) for own in (path[:-1], path))
            is_wrapped = isinstance(value, Array) and owner is not MISSING and paths.is_array_like(t, owner)
            if is_wrapped and labelled.array_of(t, owner).buffer == value.buffer:
                return text.rpartition(".")[0]
        return text

    def _seeds(self) -> dict[tuple[Path, str], _Seed]:
        """The tangents or cotangents, by the path of each array or number."""
        t, keyword = self._t, self._request.keyword
        given = self._roots.kwargs.pop(keyword, None)
        if given is None or not issubclass(t.type_of(t.resolve(given)), dict):
            raise TypeError(f"{self._name}: give {keyword}= as a dict from access paths to values")
        seeds: dict[tuple[Path, str], _Seed] = {}
        for text, value in contents.of(t, given).items():
            for keys, item in paths.leaves(t, value):
                if item is not None:
                    seeds[(*paths.parse(text), *keys), paths.text(text, keys)] = self._seed(item, text)
        return seeds

    def _seed(self, seed: Value, text: str) -> _Seed:
        t = self._t
        if is_number(seed):
            return _Seed(t.builder.snapshot(as_scalar(t.builder, seed)))
        if not (isinstance(t.resolve(seed), Array) or paths.is_array_like(t, t.resolve(seed))):
            raise TypeError(f"{self._name}: the value for '{text}' must be a number or an array")
        return _Seed(labelled.array_of(t, seed), paths.dims(t, seed))

    def _aligned(self, seed: _Seed, path: Path, text: str) -> Leaf:
        """Where both arrays name their dimensions, the names decide the axes."""
        if not seed.dims or not (dims := paths.dims(self._t, self._find(path, text))):
            return seed.value
        order = labels.order_of_axes(seed.dims, dims, f"{self._name}: the value for '{text}'")
        turned: Array = Scope(self._t).call(np.transpose, seed.value, order)
        return turned

    def _seeded(self, leaf: Leaf, seed: Leaf, text: str) -> Port:
        builder, point = self._t.builder, _point(leaf)
        if seed.dtype.kind == "c" and leaf.dtype.kind != "c":
            raise TypeError(f"{self._name}: '{text}' is real, but the value for it is complex")
        if seed.ndim:
            outcomes = [builder.unify(*sizes) for sizes in zip(seed.dims, leaf.dims, strict=False)]
            shapes = (tuple(map(builder.example, side.dims)) for side in (leaf, seed))
            if seed.ndim != leaf.ndim or False in outcomes:
                raise ValueError(
                    "{}: '{}' has shape {}, but the value for it has shape {}".format(
                        self._name, text, *shapes
                    )
                )
            for a, b in zip(seed.dims, leaf.dims, strict=True):
                builder.require(
                    build.compare("eq", a, b), ValueError, f"the value for '{text}' has another shape"
                )
        return Port(leaf.at(point), dtypes.convert(seed.at(point[: seed.ndim]), leaf.dtype), leaf.dims)

    # Results

    def _room(self, leaf: Leaf) -> Array:
        if isinstance(leaf, Scalar):
            return self._t.builder.allocate((), leaf.dtype)
        room: Array = self._t.builder.allocate(leaf.dims, leaf.dtype)
        follow(room, leaf, rule="like")
        return room

    def _value(self, leaf: Leaf, room: Array) -> Value:
        builder = self._t.builder
        return room if isinstance(leaf, Array) else Scalar(builder, as_scalar(builder, room).expr, leaf.type)

    def _filled(
        self, text: str, outline: Any, own: dict[Path, Leaf], rooms: dict[tuple[str, Path], Array]
    ) -> Value:
        values = {keys: self._value(leaf, rooms[text, keys]) for keys, leaf in own.items()}
        return paths.filled(outline, values, partial(contents.make, self._t))


def _origin(body: Sequence[Stmt], name: str, callbacks: list[Callback]) -> Callback:
    """The first callback of those from which the object of that name comes."""
    names, numbers = {name}, set()
    for stmt in reversed(list(visit.outer_statements(tuple(body)))):
        if isinstance(stmt, HostCall) and any(
            isinstance(r, ObjectRef) and r.object in names for r in stmt.results
        ):
            names.update(arg.object for arg in stmt.args if isinstance(arg, ObjectRef))
            numbers.add(stmt.function)
    found = next((callback for callback in callbacks if callback.function in numbers), callbacks[-1])
    # One that stays in Python only for its operand's sake says less than the first of that kind.
    return (
        next(c for c in callbacks if isinstance(c.why, Unknown)) if isinstance(found.why, Unknown) else found
    )


def _point(leaf: Leaf) -> tuple[Expr, ...]:
    return tuple(axis.var for axis in box(leaf.dims))


def _port(leaf: Leaf, room: Array) -> Port:
    return Port(leaf.at(_point(leaf)), room.at(_point(leaf)), leaf.dims)


def _is_path(text: str) -> bool:
    with suppress(ValueError):
        return bool(paths.parse(text))
    return False
