"""`custom_derivative`: a function's own rules, in place of what differentiating it would give."""

from __future__ import annotations

import functools
import inspect
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from isotach.ir import visit

Rule = Callable[..., Any]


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
    everything = args, contents.make(t, dict(kwargs))
    originals = {path: _leaf(t, value) for path, value in paths.leaves(t, everything, _keys_of)}
    # Keywords are not copied, and so may not vary.
    start, nest = len(builder.body), _Nest(paths.outline(t, everything, _keys_of), tuple(originals))
    given = {path: value if path[0] else _copied(t, value) for path, value in originals.items()}
    copies = frozenset(visit.buffers_written(builder.body[start:]))
    sources = {
        copy.buffer: originals[path] for path, copy in given.items() if getattr(copy, "buffer", "") in copies
    }
    args, named = paths.filled(nest.outline, given, functools.partial(contents.make, t))
    flat, kwargs, result = tuple(given.values()), contents.of(t, named), None
    with suppress(Unsupported), t.attempt(), setting(builder, linearise=None):
        with t.without_effects(name):
            found = t.inline(target, args, kwargs)
        result = found
    example = result if result is not None else scope.call(like, *args, **kwargs) if like else args[0]
    members = example if type(example) is tuple else (example,)
    parts = [part for member in members if (part := paths.leaf(t, member)) is not None]
    if len(parts) < len(members):
        raise Unsupported("a function with its own derivative must give floats, or arrays of floats")
    is_one = type(example) is not tuple
    if result is not None:
        outputs = [builder.compute(part.dims, part.dtype, part.at) for part in parts]
    else:
        outputs = [builder.allocate(part.dims, part.dtype) for part in parts]
        call = functools.partial(_call, function, name, nest, is_one, len(outputs))
        host.call(t, "library", call, (*outputs, *flat), name=name, writes=outputs, escape=False)
    own = Rules(
        functools.partial(_forward, name, jvp, nest, is_one),
        functools.partial(_reverse, name, vjp, nest, is_one),
    )
    marker = functools.partial(
        OwnRules,
        copies=copies,
        whole=frozenset(copy for copy, source in sources.items() if source.is_whole),
        views=() if result is None else _views(outputs, parts, sources),
        in_python=function if result is None else None,
        vjp=vjp,
        objects=tuple(value.sample for value in map(t.resolve, flat) if isinstance(value, Found)),
    )
    rules.mark(builder, host.Packer(t, escape=False), own, name, flat, {}, outputs, marker)
    values = [
        Scalar(builder, as_scalar(builder, output).expr, part.type) if isinstance(part, Scalar) else output
        for part, output in zip(parts, outputs, strict=True)
    ]
    return values[0] if is_one else tuple(values)


def _views(
    outputs: Sequence[Array], parts: Sequence[paths.Leaf], sources: Mapping[str, Array]
) -> tuple[tuple[str, str], ...]:
    pairs = ((output, part) for output, part in zip(outputs, parts, strict=True) if isinstance(part, Array))
    return tuple(
        (output.buffer, sources[part.buffer].buffer) for output, part in pairs if part.buffer in sources
    )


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
    found = (found,) if len(args) == 1 and not isinstance(found, tuple) else found
    if not isinstance(found, tuple | list) or len(found) != len(args):
        raise TypeError(
            f"the vjp of '{name}' must give a tuple with an item for each of its {len(args)} arguments"
        )
    return tuple(_leaves(name, nest.outline, (found, None)))
