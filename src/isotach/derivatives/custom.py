"""`custom_derivative`: a function's own rules, in place of what differentiating it would give."""

from __future__ import annotations

import functools
import inspect
import sys
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from isotach.derivatives import paths, rules
from isotach.derivatives.hidden import OwnRules
from isotach.derivatives.library import Evaluated, Rules
from isotach.errors import CompileError
from isotach.frontend.array import Array, Scalar, Unsupported
from isotach.frontend.array.layout import follow
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Found, Value
from isotach.frontend.python.hooks import inlined_as
from isotach.frontend.python.memory import contents, host, inputs
from isotach.frontend.source import OWN_DERIVATIVE
from isotach.ir import Allocate, visit

Rule = Callable[..., Any]
# The first key in the path of a positional argument.
_ARGS = 0


def custom_derivative(
    function: Callable[..., Any] | None = None,
    *,
    jvp: Rule | None = None,
    vjp: Rule | None = None,
    like: Callable[..., Any] | None = None,
) -> Any:
    """Give a function that changes nothing its own derivative.

    `jvp(args, tangents)` gives the tangent of the result, and `vjp(args, cotangent)` a tuple with a
    gradient for each argument. Where the function does not compile, its result has the shape and type of
    `like(*args)`, or else of the first argument.
    """
    if function is None:
        return functools.partial(custom_derivative, jvp=jvp, vjp=vjp, like=like)
    if not callable(function) or not any(map(callable, (jvp, vjp))):
        raise TypeError("custom_derivative takes a function, and jvp=, vjp= or both")

    @functools.wraps(function, updated=())
    def with_rules(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if any(map(_is_lazy, result if type(result) is tuple else (result,))):
            raise TypeError(
                f"a lazy program would lose the derivative of '{with_rules.__name__}'; call it in a program"
            )
        return result

    setattr(with_rules, OWN_DERIVATIVE, True)
    return inlined_as(functools.partial(_in_program, function, jvp, vjp, like))(with_rules)


def _is_lazy(value: Any) -> bool:
    """There is none until its package is imported, which would slow the start of every derivative."""
    graph = sys.modules.get("isotach.lazy.graph")
    return graph is not None and isinstance(value, graph.Lazy)


def _in_program(
    function: Any, jvp: Rule | None, vjp: Rule | None, like: Any, scope: Any, /, *args: Any, **kwargs: Any
) -> Any:
    t, builder, name = scope.trace, scope.builder, getattr(function, "__name__", "function")
    target = inputs.adopt(t, function, name)
    if not builder.linearise:
        return t.call(target, args, kwargs)
    if kwargs:
        bound = inspect.signature(function).bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
    given = _given(t, args, kwargs)
    start, result = len(builder.body), None
    with suppress(Unsupported), t.attempt(), setting(builder, linearise=None):
        with t.without_effects(name):
            found = t.inline(target, given.args, given.kwargs)
        result = found
    example = result
    if result is None:
        example = scope.call(like, *given.args, **given.kwargs) if like else given.args[0]
    is_one = type(example) is not tuple
    parts = [_floats(t, name, member) for member in (example if type(example) is tuple else (example,))]
    if result is not None:
        made = {stmt.buffer for stmt in visit.statements(builder.body[start:]) if isinstance(stmt, Allocate)}
        outputs = [builder.compute(part.dims, part.dtype, part.at) for part in parts]
        views = _views(outputs, parts, given.sources, made | t.aliases.keys())
    else:
        views = {}
        outputs = [builder.allocate(part.dims, part.dtype) for part in parts]
        call = functools.partial(_call, function, name, given.nest, is_one, len(outputs))
        host.call(t, "library", call, (*outputs, *given.leaves), name=name, writes=outputs, escape=False)
    own = Rules(
        functools.partial(_forward, name, jvp, given.nest, is_one),
        functools.partial(_reverse, name, vjp, given.nest, is_one),
    )
    marker = functools.partial(
        OwnRules,
        copies=given.copies,
        whole=frozenset(copy for copy, source in given.sources.items() if source.is_whole),
        views=tuple(views.items()),
        in_python=function if result is None else None,
        vjp=vjp,
        objects=tuple(value.sample for value in map(t.resolve, given.leaves) if isinstance(value, Found)),
    )
    rules.mark(builder, host.Packer(t, escape=False), own, name, given.leaves, {}, outputs, marker)
    values = [
        Scalar(builder, as_scalar(builder, output).expr, part.type)
        if isinstance(part, Scalar)
        # What the caller then stores in a result is no part of the function.
        else (output if output.buffer in views else _copied(t, output))
        for part, output in zip(parts, outputs, strict=True)
    ]
    return values[0] if is_one else tuple(values)


class _Given(NamedTuple):
    """A call's arguments, with copies in place of the positional ones' floats. Keywords may not vary."""

    args: tuple[Value, ...]
    kwargs: dict[str, Value]
    leaves: tuple[Value, ...]
    nest: _Nest
    # The copies' buffers, and for those of arrays the originals.
    copies: frozenset[str]
    sources: dict[str, Array]


def _given(t: Trace, args: Sequence[Value], kwargs: Mapping[str, Value]) -> _Given:
    everything = tuple(args), contents.make(t, dict(kwargs))
    originals = {path: _leaf(t, value) for path, value in paths.leaves(t, everything, _keys_of)}
    start, nest = len(t.builder.body), _Nest(paths.outline(t, everything, _keys_of), tuple(originals))
    leaves = originals | {path: _copied(t, value) for path, value in originals.items() if path[0] == _ARGS}
    copies = frozenset(visit.buffers_written(t.builder.body[start:]))
    arrays = ((path, copy) for path, copy in leaves.items() if isinstance(copy, Array))
    sources = {copy.buffer: originals[path] for path, copy in arrays if copy.buffer in copies}
    positional, named = paths.filled(nest.outline, leaves, functools.partial(contents.make, t))
    return _Given(positional, contents.of(t, named), tuple(leaves.values()), nest, copies, sources)


def _floats(t: Trace, name: str, value: Value) -> paths.Leaf:
    if (found := paths.leaf(t, value)) is None:
        why = f"'{name}' has a derivative of its own, so it must give floats or arrays of floats"
        raise CompileError(why, t.builder.location, "return one, or a plain tuple of them")
    return found


def _views(
    outputs: Sequence[Array], parts: Sequence[paths.Leaf], sources: Mapping[str, Array], made: Container[str]
) -> dict[str, str]:
    """The outputs that stand for memory which the caller has by another name, each with that name."""
    views, first = {}, dict[str, str]()
    for output, part in zip(outputs, parts, strict=True):
        if isinstance(part, Array) and part.buffer not in made:
            views[output.buffer] = sources.get(part.buffer, part).buffer
        elif (
            isinstance(part, Array)
            and (twin := first.setdefault(part.buffer, output.buffer)) != output.buffer
        ):
            views |= {output.buffer: twin, twin: output.buffer}
    return views


def _keys_of(t: Trace, value: Value) -> Sequence[Any] | None:
    """Only of the containers that can be made again from their items."""
    keys = paths.keys_of(t, value)
    is_plain = keys is not None and (
        isinstance(value, tuple) or t.type_of(t.resolve(value)) in (list, dict, OrderedDict)
    )
    return keys if is_plain else None


def _leaf(t: Trace, value: Value) -> Value:
    return value if (leaf := paths.leaf(t, value)) is None else leaf


def _copied(t: Trace, leaf: Value) -> Value:
    """So that reading an argument differs from reading the same floats by another way."""
    if not isinstance(leaf, Array | Scalar) or leaf.dtype.kind not in "fc":
        return leaf
    copy = t.builder.compute(leaf.dims, leaf.dtype, leaf.at)
    if isinstance(leaf, Scalar):
        return Scalar(t.builder, as_scalar(t.builder, copy).expr, leaf.type)
    follow(copy, leaf, rule="like")
    return copy


class _Nest(NamedTuple):
    """How the arguments and the keywords are made of their leaves."""

    outline: Any
    places: tuple[paths.Path, ...]

    def joined(self, leaves: Iterable[Any]) -> Any:
        return paths.filled(self.outline, dict(zip(self.places, leaves, strict=True)))


def _leaves(name: str, outline: Any, value: Any) -> Iterator[Any]:
    """Those of a nest of gradients, in which None may stand for any part."""
    if outline is None:
        yield value
        return
    cls, members = outline
    if value is not None and issubclass(cls, dict):
        if not isinstance(value, Mapping) or value.keys() != members.keys():
            raise TypeError(f"the vjp of '{name}' must give a dict with the keys {list(members)} for one")
    elif value is not None and (not hasattr(value, "__len__") or len(value) != len(members)):
        raise TypeError(f"the vjp of '{name}' must give {len(members)} items for a {cls.__name__} of as many")
    for key, inner in members.items():
        yield from _leaves(name, inner, None if value is None else value[key])


def _call(function: Any, name: str, nest: _Nest, is_one: bool, count: int, /, *values: Any) -> None:
    args, keywords = nest.joined(map(rules.read_only, values[count:]))
    found = function(*args, **keywords)
    for output, value in zip(values[:count], (found,) if is_one else found, strict=True):
        if value is None or np.shape(value) != output.shape:
            what = "nothing" if value is None else f"shape {np.shape(value)}"
            raise ValueError(f"'{name}' gives {what}, not shape {output.shape}; say what it gives with like=")
        if np.result_type(value if np.isscalar(value) else np.asarray(value), output.dtype) != output.dtype:
            kinds = f"{np.asarray(value).dtype}, not {output.dtype}"
            raise TypeError(f"'{name}' gives {kinds}; say what it gives with like=")
        if any(
            isinstance(given, np.ndarray) and np.may_share_memory(value, given) for given in values[count:]
        ):
            raise ValueError(f"'{name}' stays in Python and gives a view of its argument; return a copy")
        output[...] = value


def _missing(name: str, rule: str) -> CompileError:
    return CompileError(f"'{name}' has a derivative of its own, but no {rule}= for this")


def _forward(
    name: str, jvp: Rule | None, nest: _Nest, is_one: bool, call: Evaluated, tangents: Sequence[Any]
) -> Sequence[Any]:
    if jvp is None:
        raise _missing(name, "jvp")
    given = tuple(_zero_like(arg) if t is None else t for arg, t in zip(call.args, tangents, strict=False))
    args, keywords = nest.joined(call.args)
    found = jvp(args, nest.joined(given)[0], **keywords)
    if found is None or (is_one and isinstance(found, tuple)):
        raise TypeError(
            f"the jvp of '{name}' must give the tangent of its result, not {type(found).__name__}"
        )
    return (found,) if is_one else found


def _zero_like(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fc":
        return np.zeros_like(value)
    return 0.0 if isinstance(value, float | np.floating) else None


def _reverse(
    name: str, vjp: Rule | None, nest: _Nest, is_one: bool, call: Evaluated, adjoints: Sequence[Any]
) -> Sequence[Any]:
    if vjp is None:
        raise _missing(name, "vjp")
    args, keywords = nest.joined(call.args)
    cotangent = adjoints[0][()] if is_one else tuple(adjoint[()] for adjoint in adjoints)
    found = vjp(args, cotangent, **keywords)
    found = (found,) if len(args) == 1 and not isinstance(found, tuple | None) else found
    if not isinstance(found, tuple | list) or len(found) != len(args):
        raise TypeError(
            f"the vjp of '{name}' must give a tuple with an item for each of its {len(args)} arguments"
        )
    return tuple(_leaves(name, nest.outline, (found, None)))
