"""Expressions. Nearly every operation becomes a call, so that each can fall back to Python by itself."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.operators import COMPARISONS, FUNCTIONS
from isotach.frontend.python import syntax
from isotach.frontend.python.core.escapes import Fails
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Local, Trace
from isotach.frontend.python.core.values import (
    Closure,
    Either,
    Keywords,
    Made,
    Member,
    Opaque,
    Partial,
    Series,
    Value,
    is_number,
)
from isotach.frontend.python.flow import alternatives, branches
from isotach.frontend.python.handlers import sparse
from isotach.frontend.python.interpreter import calls, comprehensions
from isotach.frontend.python.memory import contents, lifetimes, names, rows, write_backs
from isotach.frontend.python.objects import attributes, containers, intrinsics, mapping, series, strings
from isotach.ir import build


def evaluate(t: Trace, node: ast.expr, lazily: bool = False) -> Value:
    """The traced value of `node`. Only a caller that consumes it at once may ask `lazily`, for a Series."""
    if type(node) not in _HANDLERS:
        raise Unsupported(f"a {type(node).__name__} expression has no compiled form")
    value = _HANDLERS[type(node)](t, node)
    if type(value) is Series and not lazily:
        raise Unsupported("an iterator is kept for later")
    return value


def all_of(t: Trace, node: ast.expr) -> Value:
    """An iterable of which every item is taken at once, so that a generator is as good as a list."""
    return _comprehension(t, node, list) if isinstance(node, ast.GeneratorExp) else evaluate(t, node, True)


def _at(t: Trace, node: ast.expr, function: Value, args: Sequence[Value], **options: Any) -> Value:
    """Call `function`, with `node` as the place of whatever that emits."""
    with setting(t.builder, location=t.frame.code.source.location(node, t.frame.caller)):
        return t.call(function, args, **options)


def arguments(t: Trace, nodes: Sequence[ast.expr], lazily: bool = False) -> tuple[Value, ...]:
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += series.items(t, all_of(t, node.value))
        else:
            values.append(evaluate(t, node, lazily))
    return tuple(values)


def keywords(t: Trace, nodes: Sequence[ast.keyword]) -> Keywords:
    values: Keywords = {}
    for node in nodes:
        value = evaluate(t, node.value)
        more = contents.mapping(t, value) if node.arg is None else {node.arg: value}
        if not values.keys().isdisjoint(more) or not all(type(key) is str for key in more):
            raise Fails(TypeError("a keyword argument is repeated, or is no string"))
        values.update(more)
    return values


def callee(t: Trace, node: ast.Call) -> Value:
    if isinstance(maker := node.func, ast.Call) and len(maker.args) == 1 and not node.keywords:
        if (function := callee(t, maker)) is not np.vectorize:
            return call_of(t, maker, function)
        (applied,) = arguments(t, maker.args)
        return Partial(mapping.vectorized, (applied, contents.make(t, keywords(t, maker.keywords))), {})
    if not isinstance(node.func, ast.Attribute):
        return evaluate(t, node.func)
    owner, is_transposed = _factor(t, node.func.value, node.func.attr == "dot")
    return Partial(sparse.transposed_dot, (owner,)) if is_transposed else _method(t, owner, node.func)


def _factor(t: Trace, node: ast.expr, is_multiplied: bool) -> tuple[Value, bool]:
    """The value; or for the transpose of a sparse matrix in a product, that matrix and True."""
    if not (is_multiplied and isinstance(node, ast.Attribute) and node.attr == "T"):
        return evaluate(t, node), False
    owner = evaluate(t, node.value)
    return (owner, True) if sparse.format_of(owner) else (_at(t, node, getattr, (owner, "T")), False)


def call(t: Trace, node: ast.Call, used: bool = True) -> Value:
    return call_of(t, node, callee(t, node), used)


def call_of(t: Trace, node: ast.Call, function: Value, used: bool = True) -> Value:
    if comprehensions.is_folded(function, node):
        return _comprehension(t, cast(ast.GeneratorExp, node.args[0]), function, node.args[1:])
    match node.args:
        case [ast.Starred(value)] if node.keywords:
            # Python unpacks a lone starred argument only after the keywords.
            iterable, kwargs = evaluate(t, value, lazily=True), keywords(t, node.keywords)
            return _at(t, node, function, series.items(t, iterable), kwargs=kwargs, used=used)
    is_converted = any(function is other for other in (*comprehensions.CONVERSIONS, np.asarray))
    if is_converted and node.args and isinstance(node.args[0], ast.ListComp):
        args = (_comprehension(t, node.args[0], np.array), *arguments(t, node.args[1:]))
    elif (function is tuple or function is list) and node.args and not isinstance(node.args[0], ast.Starred):
        args = (all_of(t, node.args[0]), *arguments(t, node.args[1:]))
    else:
        args = arguments(t, node.args, lazily=intrinsics.consumes_iterables(function))
    kwargs, t.frame.calling = keywords(t, node.keywords), (node, function)
    return _at(t, node, function, args, kwargs=kwargs, used=used)


def _method(t: Trace, owner: Value, node: ast.Attribute) -> Value:
    """What is about to be called. If Python must look it up, it does so as part of the call."""
    if not isinstance(t.resolve(owner), Opaque | Either):
        try:
            with t.attempt():
                return attributes.get(t, owner, node.attr)
        except Unsupported as why:
            calls.pass_on(t, why)
            return Member(owner, node.attr, why)
    return Member(owner, node.attr)


def _attribute(t: Trace, node: ast.Attribute) -> Value:
    return _at(t, node, getattr, (evaluate(t, node.value), node.attr))


def _subscript(t: Trace, node: ast.Subscript) -> Value:
    owner, key = evaluate(t, node.value), evaluate(t, node.slice)
    for loop in t.loops if type(owner) is Made else ():
        if owner in loop.lists:
            return loop.lists[owner].item(t, key)
    local = names.local_of(t.frame, node.value.id) if isinstance(node.value, ast.Name) else None
    if not rows.stands_for_list(local, owner):
        return _at(t, node, operator.getitem, (owner, key))
    if isinstance(node.slice, ast.Slice):
        part = _at(t, node, operator.getitem, (owner, key))
        # An empty list has lost the shape of its items.
        if isinstance(part, Array) and t.builder.decide(build.compare("gt", part.dims[0], 0)):
            return part
    elif is_number(key):
        row = _at(t, node, operator.getitem, (owner, series.as_int(t, key)))
        return _at(t, node, np.copy, (row,)) if rows.is_copied(local, owner) else row
    return _at(t, node, operator.getitem, (rows.as_list(t, local, owner), key))


def _slice(t: Trace, node: ast.Slice) -> slice:
    return slice(
        *(None if part is None else evaluate(t, part) for part in (node.lower, node.upper, node.step))
    )


def _binary(t: Trace, node: ast.BinOp) -> Value:
    # A long sum is a deep tree, so its left side is walked without recursion.
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value, is_transposed = _factor(t, chain[-1].left, isinstance(chain[-1].op, ast.MatMult))
    for link in reversed(chain):
        function = sparse.transposed_matmul if is_transposed else FUNCTIONS[type(link.op)]
        value, is_transposed = _at(t, link, function, (value, evaluate(t, link.right))), False
    return value


def _unary(t: Trace, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return condition(t, node)
    return _at(t, node, FUNCTIONS[type(node.op)], (evaluate(t, node.operand),))


def _boolean(t: Trace, node: ast.BoolOp, position: int = 0) -> Value:
    value = evaluate(t, node.values[position])
    if position == len(node.values) - 1:
        return value
    sides = (lambda: _boolean(t, node, position + 1)), (lambda: value)
    then, orelse = sides if isinstance(node.op, ast.And) else sides[::-1]
    return branches.branch(t, (node, position), branches.truth(t, value), then, orelse)


def _compare(t: Trace, node: ast.Compare) -> Value:
    def rest(left: Value, position: int) -> Value:
        test = node.ops[position]
        other, is_search = node.comparators[position], isinstance(test, ast.In | ast.NotIn)
        if is_search and isinstance(other, ast.Set):
            right = arguments(t, other.elts)
        else:
            right = evaluate(t, other, lazily=is_search)
        if type(test) in COMPARISONS:
            result = _at(t, node, FUNCTIONS[type(test)], (left, right))
        elif isinstance(test, ast.Is | ast.IsNot):
            result = _at(t, node, operator.is_, (left, right))
        else:
            result = _at(t, node, operator.contains, (right, left))
        if isinstance(test, ast.IsNot | ast.NotIn):
            result = branches.negation(t, result)
        if position == len(node.ops) - 1:
            return result
        holds = branches.truth(t, result)
        return branches.branch(t, (node, position), holds, lambda: rest(right, position + 1), lambda: result)

    return rest(evaluate(t, node.left), 0)


def _choice(t: Trace, node: ast.IfExp) -> Value:
    holds = condition(t, node.test)
    return branches.branch(t, node, holds, lambda: evaluate(t, node.body), lambda: evaluate(t, node.orelse))


def _named(t: Trace, node: ast.NamedExpr) -> Value:
    value = evaluate(t, node.value)
    write_backs.assign(t, node.target.id, value)
    return value


def _dict(t: Trace, node: ast.Dict) -> Value:
    items: dict[Any, Value] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            items.update(contents.mapping(t, evaluate(t, value)))
        else:
            name = containers.key_of(t, evaluate(t, key))
            items[name] = evaluate(t, value)
    return contents.make(t, items)


def _set(t: Trace, node: ast.Set) -> Value:
    return _at(t, node, set, (arguments(t, node.elts),))


def _join(*pieces: str) -> str:
    return "".join(pieces)


def _f_string(t: Trace, node: ast.JoinedStr) -> Value:
    pieces = arguments(t, node.values)
    if len(pieces) == 1:
        return pieces[0]
    return strings.text(t, _join, [replace(p, is_text=True) if isinstance(p, Opaque) else p for p in pieces])


def _formatted(t: Trace, node: ast.FormattedValue) -> Value:
    value = evaluate(t, node.value)
    if node.conversion != -1:
        value = _at(t, node, {"s": str, "r": repr, "a": ascii}[chr(node.conversion)], (value,))
    return _at(t, node, format, (value, "" if node.format_spec is None else evaluate(t, node.format_spec)))


def closure(t: Trace, node: ast.FunctionDef | ast.Lambda) -> Closure:
    defaults = arguments(t, node.args.defaults)
    pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return Closure(node, t.frame, defaults, {arg.arg: evaluate(t, value) for arg, value in pairs if value})


def decorated(t: Trace, node: ast.FunctionDef) -> Value:
    decorators = [evaluate(t, decorator) for decorator in node.decorator_list]
    function: Value = closure(t, node)
    for decorator in reversed(decorators):
        function = t.call(decorator, (function,))
    return function


def _comprehension(
    t: Trace, node: comprehensions.Node, fold: Any = None, more: Sequence[ast.expr] = ()
) -> Value:
    first = evaluate(t, node.generators[0].iter, lazily=True)
    return comprehensions.evaluate(t, node, first, fold, arguments(t, more))


_HANDLERS: dict[type, Callable[[Trace, Any], Value]] = {
    ast.Constant: lambda t, node: node.value,
    ast.Name: lambda t, node: names.load(t, node.id),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Call: call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    syntax.IsBound: lambda t, node: names.is_bound(t, Local(t.frame, node.name)),
    ast.IfExp: _choice,
    ast.NamedExpr: _named,
    ast.Tuple: lambda t, node: arguments(t, node.elts),
    ast.List: lambda t, node: contents.make(t, list(arguments(t, node.elts))),
    ast.Dict: _dict,
    ast.Set: _set,
    ast.JoinedStr: _f_string,
    ast.FormattedValue: _formatted,
    ast.Lambda: closure,
    ast.ListComp: _comprehension,
    ast.DictComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.GeneratorExp: _comprehension,
}


def condition(t: Trace, node: ast.expr) -> Value:
    """The truth of an expression, whose value is not needed."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return branches.negation(t, condition(t, node.operand))
    if not isinstance(node, ast.BoolOp):
        with lifetimes.scope(t):
            return branches.truth(t, evaluate(t, node))

    def rest(position: int) -> Value:
        holds = condition(t, node.values[position])
        if position == len(node.values) - 1:
            return holds
        if isinstance(node.op, ast.And):
            whole = branches.branch(t, (node, position), holds, lambda: rest(position + 1), lambda: False)
            return alternatives.with_test(t, "and", holds, whole)
        whole = branches.branch(t, (node, position), holds, lambda: True, lambda: rest(position + 1))
        return alternatives.with_test(t, "or", holds, whole)

    return rest(0)
