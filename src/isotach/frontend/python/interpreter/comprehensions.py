"""Comprehensions, traced as the loops that they stand for."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Frame, Trace
from isotach.frontend.python.core.values import Keywords, Made, Range, Series, Value, is_number
from isotach.frontend.python.interpreter import functions
from isotach.frontend.python.memory import constants, contents, host
from isotach.frontend.python.objects import series

Node = ast.ListComp | ast.DictComp | ast.SetComp | ast.GeneratorExp
# The functions that take a generator's items one at a time, so that its loop can stay a loop; and how many
# more arguments each may have.
_FOLDS = {sum: 1, next: 1, any: 0, all: 0, min: 0, max: 0}
# The functions that make the same new value of an array as of a list of its rows.
CONVERSIONS = (
    *(np.array, np.stack, np.vstack, np.sum, np.mean, np.std, np.var, np.min, np.max, np.cumsum),
    *(np.argmin, np.argmax, np.prod, np.trapezoid, np.convolve),
)
# The list of a comprehension that goes straight to one of those.
ROWS = "<rows>"
_NAME = "comprehension"


def _extreme(function: Any, comparison: str) -> tuple[str, str, str]:
    try:
        function(())
    except ValueError as error:
        end = f"if is_empty: raise {error!r}\nreturn result"
    step = f"item = ITEM\nif is_empty or item {comparison} result: result = item\nis_empty = False"
    return "is_empty = True", step, end


# For each kind: the start, the innermost statement and the end. ITEM and KEY stand for the user's code.
_RECIPES: dict[Any, tuple[str, str, str]] = {
    list: ("result = []", "result.append(ITEM)", "return result"),
    np.array: ("rows = []", "rows.append(ITEM)", "return rows"),
    dict: ("result = {}", "key = KEY; result[key] = ITEM", "return result"),
    sum: ("result, = more or (0,)", "result = result + ITEM", "return result"),
    next: ("pass", "return ITEM", "if not more: raise StopIteration\nreturn more[0]"),
    min: _extreme(min, "<"),
    max: _extreme(max, ">"),
    iter: ("pass", "yield ITEM", "pass"),
    any: ("pass", "if ITEM: return True", "return False"),
    all: ("pass", "if not ITEM: return False", "return True"),
}
# A recipe is handed these, since the user may have given their names another meaning.
_CLASSES = {f"<{cls.__name__}>": cls for cls in (StopIteration, ValueError, host.GeneratorScope)}


def is_folded(function: Value, call: ast.Call) -> bool:
    more = next((count for fold, count in _FOLDS.items() if function is fold), -1)
    is_plain = not (call.keywords or any(isinstance(arg, ast.Starred) for arg in call.args))
    return is_plain and 0 < len(call.args) <= more + 1 and isinstance(call.args[0], ast.GeneratorExp)


def evaluate(t: Trace, node: Node, first: Value, fold: Any, more: tuple[Value, ...] = ()) -> Value:
    """The comprehension's value, or that of `fold` applied to it and `more`.

    `first` is its outermost iterable.
    """
    _require_plain(node)
    if fold is sum and more and issubclass(t.type_of(more[0]), str | bytes):
        raise Unsupported("texts are summed")
    is_counted = isinstance(first, Range | range) or (isinstance(first, Series) and not first.static)
    if fold is sum and not (is_counted or isinstance(first, Array)):
        return _sum(t, node, first, more)
    if fold is min or fold is max:
        with suppress(Unsupported), t.attempt():
            return t.inline(fold, (evaluate(t, node, first, None),), {})
    if fold is not None or not isinstance(node, ast.GeneratorExp | ast.SetComp):
        return _run(t, node, fold or (dict if isinstance(node, ast.DictComp) else list), first, more)
    if isinstance(node, ast.SetComp):
        return t.call(set, (_run(t, node, list, first),))
    _refuse_lambdas(node)
    if _reads_later_targets(node):
        raise Unsupported("a generator's variables change where it reads them")
    return series.stream(partial(_Generator(t, node, t.frame).items, _fixed_length(t, first), 0, {}))


def _require_plain(node: Node) -> None:
    if any(isinstance(inner, ast.NamedExpr) or getattr(inner, "is_async", 0) for inner in ast.walk(node)):
        raise Unsupported("this comprehension has no compiled form")


def _refuse_lambdas(node: ast.GeneratorExp) -> None:
    if any(isinstance(inner, ast.Lambda) for inner in ast.walk(node)):
        raise Unsupported("a function may see a generator's variables change")


def drive(t: Trace, node: ast.GeneratorExp, first: Value, body: Callable[[Value], None]) -> None:
    """Trace a generator's loops, with `body` for each item."""
    _require_plain(node)
    _refuse_lambdas(node)
    _run(t, node, iter, first, at_yield=body)


def _bound_by(clause: ast.comprehension) -> list[str]:
    return syntax.assigned([ast.Assign([clause.target], ast.Constant(None))])


def _reads_later_targets(node: ast.GeneratorExp) -> bool:
    """Whether a clause reads a variable that it, or one within it, binds afterwards."""
    read: set[str] = set()
    for depth, clause in enumerate(node.generators):
        read.update(syntax.mentioned([clause.iter] if depth else []))
        if not read.isdisjoint(_bound_by(clause)):
            return True
        read.update(syntax.mentioned(clause.ifs))
    return False


def _fixed_length(t: Trace, iterable: Value) -> Series:
    found = series.of(t, iterable)
    if not (found.static or type(found.size()) is int):
        raise Unsupported("the length of a generator is known only when the program runs")
    return found


@dataclass(frozen=True)
class _Generator:
    """Traces a generator expression in steps, each when its consumer comes to need it."""

    t: Trace
    node: ast.GeneratorExp
    frame: Frame

    def items(self, source: Series, depth: int, variables: Keywords) -> Iterator[Value]:
        t, clause, inner = self.t, self.node.generators[depth], self.node.generators[depth + 1 :]
        own = _bound_by(clause)
        for item in series.each(t, source):
            values = self._step("ITEM = item; return OWN", clause.target, {**variables, "<item>": item}, own)
            variables = {**variables, **dict(zip(own, values, strict=True))}
            tests = (self._step("return not ITEM", test, variables) for test in clause.ifs)
            if any(constants.of(t, fails) for fails in tests):
                continue
            if inner:
                iterable = self._step("return ITEM", inner[0].iter, variables, name="__iter__")
                yield from self.items(_fixed_length(t, iterable), depth + 1, variables)
            else:
                yield self._step("return ITEM", self.node.elt, variables)

    def _step(
        self, text: str, part: ast.expr, variables: Keywords, own: Sequence[str] = (), name: str = _NAME
    ) -> Value:
        """Only a function with the name `__iter__` may return an iterator."""
        if self.frame not in self.t.frames:
            raise Unsupported("a generator outlives its function")
        if (code := self.frame.code.known_child(key := (part, *variables))) is None:
            values = ast.Tuple([ast.Name(variable, ast.Load()) for variable in own], ast.Load())
            body = _parsed(text, part, {"ITEM": part, "OWN": values})
            code = self.frame.code.child(key, syntax.definition(name, variables, body, part))
        # A generator raises through its consumer, so no handler may catch for it by a jump.
        with setting(self.t, handlers=()), setting(self.frame, in_generator=True):
            return functions.run_inside(self.t, code, self.frame, dict(variables))


def _sum(t: Trace, node: Node, first: Value, more: tuple[Value, ...]) -> Value:
    """Python's `sum` rounds floats in its own way. But an array is added before the next can change it."""
    with suppress(_Changing), t.attempt():
        has_changed = t.watch()
        if not isinstance(t.resolve(terms := _run(t, node, list, first)), Made):
            raise _Changing
        if has_changed() and not all(map(is_number, found := (*more, *contents.of(t, terms)))):
            raise (
                _Changing
                if all(isinstance(term, Array) for term in found)
                else Unsupported("its terms may change")
            )
        return t.call(sum, (terms, *more))
    return _run(t, node, sum, first, more)


class _Changing(Exception):
    """Working out a term changes something, or the data decide which terms there are."""


def _run(
    t: Trace,
    node: Node,
    kind: Any,
    first: Value,
    more: tuple[Value, ...] = (),
    at_yield: functions.AtYield = None,
) -> Value:
    frame = t.frame
    code = frame.code.known_child((node, kind)) or frame.code.child((node, kind), _as_function(node, kind))
    return functions.run_inside(t, code, frame, {"<items>": first, "<more>": more, **_CLASSES}, at_yield)


def _as_function(node: Node, kind: Any) -> ast.FunctionDef:
    start, innermost, end = _RECIPES[kind]
    holes = {"ITEM": node.value, "KEY": node.key} if isinstance(node, ast.DictComp) else {"ITEM": node.elt}
    body = _parsed(innermost, node, holes)
    for position, clause in reversed(list(enumerate(node.generators))):
        for test in reversed(clause.ifs):
            body = [ast.copy_location(ast.If(test, body, []), test)]
        items = clause.iter if position else ast.copy_location(ast.Name("<items>", ast.Load()), clause.iter)
        body = [ast.copy_location(ast.For(clause.target, items, body, []), node)]
    body, last = [*_parsed(start, node, {}), *body], _parsed(end, node, {})
    if isinstance(node, ast.GeneratorExp):
        # The StopIteration that `next` raises at the end is its own, and not the generator's.
        body, last = ([_as_generator(body)], last) if kind is next else ([_as_generator(body + last)], [])
    return syntax.definition(_NAME, ["<items>", "<more>", *_CLASSES], body + last, node)


def _as_generator(body: list[ast.stmt]) -> ast.stmt:
    scope = ast.Call(ast.Name("<GeneratorScope>", ast.Load()), [], [])
    return syntax.Generator([ast.withitem(scope)], body)


def _parsed(text: str, place: ast.AST, holes: dict[str, ast.expr]) -> list[ast.stmt]:
    """Its own names are put in angle brackets, so that the user's code in the holes cannot mean them."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return holes.get(node.id) or ast.copy_location(ast.Name(f"<{node.id}>", node.ctx), node)

    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    statements: list[ast.stmt] = Filler().visit(tree).body
    return statements
