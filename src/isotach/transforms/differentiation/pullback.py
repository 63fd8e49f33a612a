"""The adjoint of one store: from the adjoint of what it writes to terms for those of all that it reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple, TypeAlias, cast

from isotach.analysis.cost import cost, value_cost, wrapping_axes
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Expr,
    For,
    Parallel,
    Stmt,
    Store,
    While,
    build,
    derivatives,
    substitute,
    substitution,
    visit,
    walk,
)
from isotach.transforms.differentiation.adjoints import Adjoints, Key
from isotach.transforms.differentiation.changes import image
from isotach.transforms.differentiation.dataflow import memory_of, mentioned, names_in, writes
from isotach.transforms.differentiation.emission import kept, parts, reduced, stage, total, zero
from isotach.transforms.differentiation.inverses import in_blocks, in_pieces, in_rows
from isotach.transforms.differentiation.markers import Context
from isotach.transforms.differentiation.points import Place, PointAdjoint

# The conditions under which a node has an effect. Each may be evaluated only where those before it hold.
Path: TypeAlias = tuple[Expr, ...]
Recall: TypeAlias = Callable[[Expr], Expr]

_CHEAP, _MOST_IN_SCATTER, _MOST_REPEATED = 4.0, 8.0, 8.0


class _Term(NamedTuple):
    key: Key
    axes: tuple[Axis, ...]
    indices: tuple[Expr, ...]
    path: Path
    value: Expr
    recall: Recall


class _Sums(NamedTuple):
    """The terms that wait for the end of a sweep."""

    loop: For | While
    # The names that keep their values through it, and the statements before it.
    fixed: set[str]
    ahead: list[Stmt]
    # For each adjoint, box of points and element that they name: the sum at each point.
    running: dict[tuple[Key, tuple[Axis, ...], tuple[Expr, ...]], Expr]


class Pullback:
    """Expressions are the statement's own until they are emitted, and only then recalled."""

    def __init__(self, context: Context, adjoints: Adjoints, active: frozenset[str], whole: Block) -> None:
        self._context, self._adjoints, self._active = context, adjoints, active
        self._varies: dict[Expr, bool] = {}
        # The names that hold an exponential or its like, and the nodes that may overflow with one.
        stores = (stmt for stmt in visit.statements(whole) if isinstance(stmt, Store))
        self._steep_names = {store.buffer for store in stores if store.value.op in derivatives.STEEP}
        self._steep: set[Expr] = set()
        self._terms: list[_Term] = []
        # The loads of the adjoints that flow in, and the tests that those are not zero.
        self._seeds: dict[Expr, Expr] = {}
        # For each such test, where the seed's statement runs. That must do where the seed itself varies.
        self._reach: dict[Expr, Expr] = {}
        # Whether a condition keeps some access in bounds.
        self._is_guarded = False
        self._sums: list[_Sums] = []

    @contextmanager
    def summing_after(self, loop: For | While) -> Iterator[None]:
        """Around a sweep's adjoint. A parameter's sum over each level would tie all columns together."""
        changing = [*writes((loop,)), *(s.axis.name for s in visit.statements((loop,)) if isinstance(s, For))]
        made = (memory_of(s.buffer) for s in visit.statements((loop,)) if isinstance(s, Allocate))
        self._sums.append(_Sums(loop, mentioned((loop,)).difference(changing, made), self._adjoints.out, {}))
        yield
        self._seeds, self._reach, self._is_guarded = {}, {}, False
        self._terms = [
            _Term(key, axes, indices, (), build.cast(running, self._adjoints.dtype(key)), lambda value: value)
            for (key, axes, indices), running in self._sums.pop().running.items()
        ]
        self._finish()

    def _defer(self, term: _Term, indices: tuple[Expr, ...]) -> bool:
        """Add a term to a running sum for each point, if it is in a sweep that only reads its target."""
        out, loc = self._adjoints.out, self._adjoints.loc
        for sums in self._sums:
            loop = sums.loop
            is_by_level = isinstance(loop, For) and loop.axis.name in names_in(indices)
            axes = (*term.axes, loop.axis) if isinstance(loop, For) and is_by_level else term.axes
            names = {term.key[0], *names_in(indices)}.difference(axis.name for axis in axes)
            names.update(names_in(bound for axis in axes for bound in axis[1:]))
            if names <= sums.fixed and image(axes, indices):
                break
        else:
            return False
        value, place = term.recall(self._masked(term.path, term.value)), (term.key, axes, indices)
        if place not in sums.running:
            sums.running[place] = kept(self._context, sums.ahead, axes, zero("float64"), loc)
        running = sums.running[place]
        out.append(stage(term.axes, running, running + build.cast(value, "float64"), loc))
        return True

    def store(self, axes: tuple[Axis, ...], mask: Expr, target: Expr, value: Expr, recall: Recall) -> None:
        """`target` is a load or a variable."""
        self._through(
            axes, mask, [target], recall, lambda own, seeds: self._start(own, value, seeds, recall, mask)
        )

    def run(self, nest: Parallel, recall: Recall) -> None:
        """The adjoint of a stage that has variables, and stores only at its end."""
        adjoints = self._adjoints
        for stmt in visit.statements(nest.body):
            if isinstance(stmt, Assign):
                self._survey(stmt.value)
                self._steep_names.update([stmt.name] * (stmt.value in self._steep))

        def terms(value: Expr, seed: Expr) -> list[tuple[Place, Expr]]:
            self._start((), value, [seed], recall, build.TRUE)
            return [((term.key, term.indices), self._masked(term.path, term.value)) for term in self._terms]

        def spread(axes: tuple[Axis, ...], seeds: list[Expr | None]) -> None:
            body, sums = PointAdjoint(nest.body, terms, self._context).way_back(seeds)
            rooms = {value: adjoints.room(axes, value.dtype) for value in sums.values()}
            stores = tuple(Store(room.value, room.args, value, loc=nest.loc) for value, room in rooms.items())
            if stores:
                body = tuple(visit.map_exprs(stmt, recall) for stmt in body)
                adjoints.out.append(Parallel(axes, (*body, *stores), loc=nest.loc))
            self._terms, self._seeds = [], {}
            # Only where a guarded load has a term is it known to be in bounds.
            self._is_guarded = any(node.op == "select" for node in visit.nodes(nest.body))
            for (key, indices), value in sums.items():
                term = rooms[value]
                self._terms.append(
                    _Term(key, axes, indices, (self._test_of(term, build.TRUE),), term, recall)
                )

        targets = [visit.element(stmt) for stmt in nest.body if isinstance(stmt, Store)]
        self._through(nest.axes, build.TRUE, targets, recall, spread)

    def _through(
        self,
        axes: tuple[Axis, ...],
        mask: Expr,
        targets: list[Expr],
        recall: Recall,
        spread: Callable[[tuple[Axis, ...], list[Expr | None]], None],
    ) -> None:
        """Take the adjoints of what a stage writes, of which `spread` makes terms for what it reads."""
        adjoints = self._adjoints
        places = [(key, target.args) for target in targets for key in adjoints.keys([target.value])]
        if all(adjoints.is_zero(key) for key, _ in places):
            return
        axes = tuple(Axis(name, recall(start), recall(stop)) for name, start, stop in axes)
        mask, seeds = recall(mask), list[Expr | None]()
        for key, indices in places:
            adjoint = adjoints.read(key, axes, tuple(map(recall, indices)))
            seeds.append(adjoint and adjoints.keep(axes, build.select(mask, adjoint, zero(adjoint.dtype))))
        spread(axes, seeds)
        for (key, indices), seed in zip(places, seeds, strict=True):
            # An element that is only added to keeps its adjoint.
            own = [
                t for t in self._terms if (t.key, t.axes, t.indices, t.value) == (key, axes, indices, seed)
            ]
            if own and len(own[0].path) <= 1 and all(test in self._seeds.values() for test in own[0].path):
                self._terms.remove(own[0])
            else:
                adjoints.clear(key, axes, tuple(map(recall, indices)), mask)
        self._finish()

    def seed(self, axes: tuple[Axis, ...], element: Expr, adjoint: Expr, recall: Recall) -> None:
        """Give an output its adjoint."""
        axes = tuple(Axis(name, recall(start), recall(stop)) for name, start, stop in axes)
        self._start(
            axes,
            element,
            [self._adjoints.keep(axes, recall(part)) for part in parts(adjoint)],
            recall,
            build.TRUE,
        )
        self._finish()

    def _start(
        self,
        axes: tuple[Axis, ...],
        value: Expr,
        seeds: Sequence[Expr | None],
        recall: Recall,
        mask: Expr,
    ) -> None:
        self._terms, self._seeds, self._reach = [], {}, {}
        self._is_guarded = mask is not build.TRUE or any(_guards(node, axes) for node in walk((value,)))
        self._survey(value)
        for part, seed in zip(parts(value), seeds, strict=True):
            if seed is not None:
                self._spread(axes, part, seed, mask, recall)

    def _survey(self, value: Expr) -> None:
        """Note which of its nodes vary, and which may overflow."""
        for node in walk((value,)):
            is_leaf = node.op in ("var", "load") and node.value in self._active
            self._varies[node] = is_leaf or any(self._varies[arg] for arg in derivatives.operands(node))
            is_steep = node.op in derivatives.STEEP or (is_leaf and node.value in self._steep_names)
            if is_steep or not self._steep.isdisjoint(derivatives.operands(node)):
                self._steep.add(node)

    def _test_of(self, seed: Expr, reach: Expr) -> Expr:
        """A point whose adjoint is zero adds nothing, even if its own derivatives are not finite."""
        test = self._seeds[seed] = build.op("ne", seed, zero(seed.dtype))
        if self._context.is_inner and test.op != "const":
            self._reach[test] = reach
        return test

    def _spread(
        self, axes: tuple[Axis, ...], root: Expr, seed: Expr, reach: Expr, recall: Recall, path: Path = ()
    ) -> None:
        arriving: dict[Expr, list[tuple[Path, Expr]]] = {
            root: [(_then((), self._test_of(seed, reach), *path), seed)]
        }
        names = [axis.name for axis in axes]
        # For each node, up to two loads under it whose terms are scatters or sums. Those share no work.
        apart: dict[Expr, set[Expr]] = {}
        for node in walk((root,)) if axes else ():
            if node.op == "load" and self._varies[node] and _stands_apart(node, axes):
                apart[node] = {node}
            elif found := {load for arg in derivatives.operands(node) for load in apart.get(arg, ())}:
                apart[node] = set(islice(found, 2))
        for node in reversed(walk((root,))):
            if node not in arriving:
                continue
            path, t = self._merged(arriving.pop(node))
            if len(apart.get(node, ())) > 1 and value_cost(self._masked(path, t), names) > _MOST_REPEATED:
                t = self._adjoints.keep(axes, recall(self._masked(path, t)))
                path = _then((), self._test_of(t, self._all(path)))
            onward: list[tuple[Expr, Path, Expr | None]] = []
            if node.op in ("var", "load", "real", "imag"):
                leaf = node.args[0] if node.op in ("real", "imag") else node
                if leaf.value in self._active:
                    self._terms.append(
                        _Term((leaf.value, int(node.op == "imag")), axes, leaf.args, path, t, recall)
                    )
            elif sides := derivatives.choice(node):
                holds, first, second = sides
                onward = [(first, _then(path, holds), t), (second, _then(path, build.op("not", holds)), t)]
            elif node.op in derivatives.PARTIALS:
                onward = [
                    (
                        arg,
                        _then(path, derivatives.has_effect(node, arg)) if arg in self._steep else path,
                        derivatives.scaled(node, place, t, self._context.is_inner),
                    )
                    for place, arg in enumerate(node.args)
                    if self._varies[arg]
                ]
            elif node.op == "cast":
                onward = [(arg, path, build.cast(t, arg.dtype)) for arg in derivatives.operands(node)]
            elif node.op == "reduce" and self._varies[node]:
                self._reduction(axes, node, path, t, recall)
            for arg, own, adjoint in onward:
                if adjoint is not None and self._varies[arg]:
                    arriving.setdefault(arg, []).append((own, adjoint))

    def _all(self, path: Path) -> Expr:
        path = tuple(self._reach.get(test, test) for test in path)
        if not self._is_guarded:
            return build.all_of(path)
        return reduce(lambda first, then: build.select(first, then, build.FALSE), path or (build.TRUE,))

    def _masked(self, path: Path, value: Expr) -> Expr:
        choose = build.select if self._is_guarded else build.blend
        if not (self._is_guarded or self._reach):
            needless = [test for seed, test in self._seeds.items() if test in path and _vanishes(value, seed)]
            path = tuple(test for test in path if test not in needless)
        value = choose(self._all(path), value, zero(value.dtype))
        for seed, test in self._seeds.items() if derivatives.is_continuous(value.dtype) else ():
            if test in path and test in self._reach:
                value = derivatives.unless_idle(seed, value, is_inner=True)
        return value

    def _merged(self, arrivals: list[tuple[Path, Expr]]) -> tuple[Path, Expr]:
        paths = list(dict.fromkeys(path for path, _ in arrivals))
        shared = next(
            (n for n, tests in enumerate(zip(*paths, strict=False)) if len(set(tests)) > 1),
            min(map(len, paths)),
        )
        sums = [cast(Expr, total(value for own, value in arrivals if own == path)) for path in paths]
        either = [self._all(path[shared:]) for path in paths]
        if len(paths) == 2 and build.op("not", either[0]) is either[1]:
            return paths[0][:shared], (build.select if self._is_guarded else build.blend)(either[0], *sums)
        value = total(self._masked(path[shared:], own) for path, own in zip(paths, sums, strict=True))
        assert value is not None
        is_always = any(test is build.TRUE or build.op("not", test) in either for test in either)
        return _then(paths[0][:shared], build.TRUE if is_always else build.any_of(either)), value

    def _reduction(self, axes: tuple[Axis, ...], node: Expr, path: Path, t: Expr, recall: Recall) -> None:
        """Its terms become points."""
        context, adjoints = self._context, self._adjoints
        start, stop, mask, term = node.args
        name = node.value.var

        def keep(value: Expr) -> Expr:
            return self._adjoints.keep(axes, recall(self._masked(path, value)))

        seed = t if t in self._seeds and path == _then((), self._seeds[t]) else keep(t)
        weight = derivatives.weight(node, keep)
        if weight is None and (blocks := in_blocks(node, axes)):
            # As one row again, its terms have a gather for their adjoint.
            size, length = blocks
            block = build.op("floordiv", build.var(name), length)
            moved = substitution({axes[0].name: block, name: build.var(name) - block * length})
            row = Axis(name, build.ZERO, recall(size))
            return self._spread(
                (row,), term, seed, self._all(path), lambda value: moved(recall(value)), (mask,)
            )
        is_fixed = _has_fixed_bounds(node, axes)
        tests: Path
        if is_fixed:
            inner, own, tests = Axis(name, recall(start), recall(stop)), recall, (mask,)
        else:
            # Each point counts its terms from its own start, as far as the longest sum goes.
            count = recall(self._masked(path, stop - start))
            most = context.variable("most")
            longest = reduced(context, adjoints.out, "max", axes, axes, count, adjoints.loc)
            adjoints.out.append(Assign(most.value, build.op("max", longest, build.ZERO), loc=adjoints.loc))
            inner, tests = Axis(name, build.ZERO, most), (build.op("lt", build.var(name), stop), mask)

            def own(value: Expr) -> Expr:
                return substitute(recall(value), {name: recall(start) + build.var(name)})

        reach, place = self._all(path), _place_among(axes, name, term)
        every = (*axes[:place], inner, *axes[place:])
        if weight is not None:
            guard = _then((), self._test_of(seed, reach), *tests)
            seed, tests = self._adjoints.keep(every, own(self._masked(guard, seed * weight))), ()
            reach = self._all(guard)
            if not is_fixed:  # It is read with the term's own position.
                seed = substitute(seed, {name: build.var(name) - start})
        self._spread(every, term, seed, reach, own, tests)

    def _finish(self) -> None:
        shared: dict[tuple[tuple[Axis, ...], Expr], Expr] = {}
        for term in self._terms:
            while rows := in_rows(term.axes, tuple(map(term.recall, term.indices)), self._context):
                term = term._replace(axes=rows[0], recall=partial(_chained, term.recall, rows[1]))
            axes, indices = term.axes, tuple(map(term.recall, term.indices))
            pieces = [(part, image(part, at)) for part, at in in_pieces(axes, indices)]
            is_gather = all(found for _, found in pieces)
            missing = [axis for axis in axes if not any(axis.name in index.free for index in indices)]
            if not is_gather and (self._is_guarded or not missing):
                mask = self._all(term.path) if self._is_guarded else build.TRUE
                value = term.recall(self._masked(term.path, term.value))
                # Points take turns in a scatter, so a costly term is computed beforehand.
                if value_cost(value, (axis.name for axis in axes)) > _MOST_IN_SCATTER:
                    value = self._adjoints.keep(axes, value)
                self._adjoints.scatter(term.key, axes, indices, value, term.recall(mask))
                continue
            if missing and self._defer(term, indices):
                continue
            value = self._value(term, missing, shared)
            if not is_gather:
                has_points = build.all_of(build.compare("lt", axis.start, axis.stop) for axis in missing)
                self._adjoints.scatter(
                    term.key, [a for a in axes if a not in missing], indices, value, has_points
                )
                continue
            for part, found in pieces:
                assert found is not None
                # A piece whose points all name one element, as at a clamped edge, has a sum of its own.
                over = [axis for axis in part if axis not in missing and axis.name not in found.point]
                rest = [axis for axis in part if axis not in missing]
                piece = reduced(
                    self._context, self._adjoints.out, "add", rest, over, value, self._adjoints.loc
                )
                is_inside = not (self._is_guarded or missing or over)
                self._adjoints.add(term.key, found, piece, is_inside)

    def _value(
        self, term: _Term, missing: list[Axis], shared: dict[tuple[tuple[Axis, ...], Expr], Expr]
    ) -> Expr:
        """The term at each point, summed over the axes that its indices lack, and cheap to read."""
        adjoints, value, signs = self._adjoints, term.value, 0
        while value.op == "neg":
            value, signs = value.args[0], signs + 1
        others = [node for node in walk((value,), self._seeds.__contains__) if node.op in ("var", "load")]
        # A constant times zero is zero anyway.
        if others or not set(term.path) <= set(self._seeds.values()):
            value = self._masked(term.path, value)
        is_cheap = (
            all(load in self._seeds for load in visit.loads((value,))) and cost(walk((value,))) <= _CHEAP
        )
        value = term.recall(value)
        if missing:
            value = (
                kept(self._context, adjoints.out, term.axes, value, adjoints.loc)
                if wrapping_axes(walk((value,)))
                else value
            )
            value = reduced(self._context, adjoints.out, "add", term.axes, missing, value, adjoints.loc)
        elif not is_cheap:
            if (term.axes, value) not in shared:
                shared[term.axes, value] = self._adjoints.keep(term.axes, value)
            value = shared[term.axes, value]
        return -value if signs % 2 else value


def _place_among(axes: Sequence[Axis], name: str, term: Expr) -> int:
    """Where a sum's index goes among the axes: as in its widest operand, whose last axis gets the lanes."""
    operands = (load.args for load in visit.loads((term,)) if name in load.free)
    indices = max(operands, key=len, default=())
    after = max((dim + 1 for dim, index in enumerate(indices) if name in index.free), default=0)
    later = frozenset[str]().union(*(index.free for index in indices[after:]))
    return next((place for place, axis in enumerate(axes) if axis.name in later), len(axes))


def _stands_apart(load: Expr, axes: Sequence[Axis]) -> bool:
    return any(index.reads_memory for index in load.args) or any(axis.name not in load.free for axis in axes)


def _chained(first: Recall, then: Recall, value: Expr) -> Expr:
    return then(first(value))


def _vanishes(value: Expr, seed: Expr) -> bool:
    """Whether it is zero wherever the seed is, even if all else is NaN."""
    zeros = {seed, zero(value.dtype)}
    for node in walk((value,), lambda node: node is seed):
        args = node.args
        if node.op == "blend":
            is_test = args[0].op == "ne" and zeros.issuperset(args[0].args)
            holds = args[2] in zeros and (args[1] in zeros or is_test)
        elif node.op == "mul":
            holds = args[0] in zeros and args[1].op == "const" and math.isfinite(args[1].value)
        else:
            holds = node.op in ("neg", "add", "sub") and zeros.issuperset(args)
        zeros.update([node] * holds)
    return value in zeros


def _guards(node: Expr, axes: Sequence[Axis]) -> bool:
    """Whether points differ in which of its operands they evaluate."""
    if node.op != "reduce":
        return node.op == "select"
    is_nested = any(other.op == "reduce" for other in walk(node.args[3:]))
    return node.args[2] is not build.TRUE or is_nested or not _has_fixed_bounds(node, axes)


def _has_fixed_bounds(node: Expr, axes: Sequence[Axis]) -> bool:
    names = [axis.name for axis in axes]
    return all(
        bound.free.isdisjoint(names) and not (bound.reads_memory or bound.can_fail) for bound in node.args[:2]
    )


def _then(path: Path, *tests: Expr) -> Path:
    return (*path, *(test for test in tests if test is not build.TRUE and test not in path))
