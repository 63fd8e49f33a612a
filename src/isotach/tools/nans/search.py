"""One call, with a look for bad numbers after each stretch. Its probes call the methods of `Search`."""

from __future__ import annotations

import cmath
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach import backends
from isotach.backends.gpu.foreign import any_view
from isotach.backends.interpreter import Frame
from isotach.errors import Location
from isotach.ir import HostCall
from isotach.runtime import layout
from isotach.runtime.binder import Finder
from isotach.runtime.binding import Binding
from isotach.tools.nans.boxes import Boxes, Memory
from isotach.tools.nans.finding import Finding, Iteration
from isotach.tools.nans.ledger import Layer, Ledger, Origin, Origins, Run, Taint, covering, first_in
from isotach.tools.nans.owners import Owners
from isotach.tools.nans.replay import cloned
from isotach.tools.nans.runs import Start, first_at_failure, first_of, put_by
from isotach.tools.nans.stretches import Stretch
from isotach.tools.nans.watch import Marks, Watch, bad_points, is_number
from isotach.tools.subject import to_host


class Session:
    """What a thread's checked calls share, or those of one `find_nan`."""

    def __init__(self, report: Callable[[Finding], None]) -> None:
        self.report, self.ledger, self.memory = report, Ledger(), Memory()
        # Once it is, the rest of the call runs unchecked.
        self.is_over = False


class Search:
    def __init__(self, session: Session, backend: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.session, self._backend, self._args, self._kwargs = session, backend, args, kwargs
        # Those of the program's objects that lead to arrays.
        self.objects: dict[str, Any] = {}
        self._variables: dict[str, Taint] = {}
        # The caller's arrays that have new bad numbers outside their halos.
        self._suspects: list[Any] = []
        self._marks: list[tuple[int, Marks]] = []
        self._running: Stretch | None = None
        # The first among the operands of the library call that is running.
        self._origin: Origin | None = None

    def before_stretch(self, stretch: Stretch, *values: Any) -> None:
        """`values` are the stretch's parameters, the counts of its loops, its scalars and its arrays."""
        arrays = values[len(values) - len(stretch.inputs) :]
        hosts = self._on_host(arrays)
        parameters = values[: len(stretch.reach.parameters)]
        key = parameters, *map(id, arrays)
        if (watch := stretch.watches.get(key)) is None:
            watch = Watch(stretch, parameters, hosts, self._backend)
            if hosts is arrays and stretch.has_only_arguments:
                watch.keep(stretch.watches, key, arrays)
        self._watch, self._values = watch, values
        if watch.saved.bytes:
            watch.saved.save(hosts, self.session.memory)
        if stretch.needs_marks and self._backend not in backends.GPUS:
            real = [n for n in watch.scanned.scan(hosts) if hosts[n].dtype.kind == "f"]
            self._marks = [(n, Marks(hosts[n], n)) for n in real]
        self._running = stretch

    def _on_host(self, arrays: Sequence[Any]) -> Sequence[Any]:
        if self._backend not in backends.GPUS:
            return arrays
        if layout.conflicts([*map(any_view, arrays)], [True] * len(arrays)):
            return [*cloned({str(n): array for n, array in enumerate(arrays)}).values()]
        return [*map(to_host, arrays)]

    def unmark(self) -> dict[int, Any]:
        marks, self._marks = self._marks, []
        return {position: each.remove() for position, each in reversed(marks)}

    def after_stretch(self, stretch: Stretch, *values: Any) -> None:
        """`values` are its arrays, and then what it has made."""
        self._running, kept = None, self.unmark() if self._marks else {}
        hosts = self._on_host(values[: len(stretch.inputs)])
        watch = self._watch
        scanned = watch.scanned.anew(hosts) if self._backend in backends.GPUS else watch.scanned
        positions = scanned.scan(hosts)
        for position in range(len(hosts), len(values)):
            if not self._is_finite(values[position]):
                positions.append(position)
        if positions:
            self._note(stretch, values, hosts, positions, kept)
        elif stretch.needs_marks:
            stretch.needs_marks = stretch.keeps_nans
        # A plan uses its arrays again, unless something else holds them.
        self._values = ()

    def _is_finite(self, value: Any) -> bool:
        if is_number(value):
            return cmath.isfinite(value)
        hosts = [to_host(value)]
        whole = [(0, ())] if hosts[0].size else []
        return not Boxes(hosts, whole, self._backend != backends.REFERENCE).scan(hosts)

    def _note(
        self,
        stretch: Stretch,
        values: Sequence[Any],
        hosts: Sequence[Any],
        positions: list[int],
        kept: dict[int, Any],
    ) -> None:
        """Some of the stretch's outputs hold bad numbers."""
        if any(self._watch.written(position, points).any() for position, points in kept.items()):
            stretch.keeps_nans = True
        stretch.needs_marks = stretch.keeps_nans
        found, repeats = {}, []
        for position in positions:
            name, value = stretch.operands[position], values[position]
            new = points = bad_points(hosts[position] if position < len(hosts) else value)
            if position < len(hosts):
                new = self._watch.written(position, points & ~kept[position] if position in kept else points)
                if not new.any():
                    continue
            # Padding gets the same bad numbers at every step, and need not be put by each time.
            taint = self._taint(name, value)
            layer = taint.layers.get((stretch, name)) if taint else None
            if taint and layer and not new[taint.interior].any() and not (new & ~layer.points).any():
                repeats.append((taint, layer))
            else:
                found[name] = value, points, new
        if found:
            stretch.needs_marks = True
            self._put_by(stretch, values, hosts, found)
        for taint, layer in repeats:
            taint.add((stretch, layer.name), layer)

    def _owners(self, bindings: Sequence[Binding]) -> Owners:
        return Owners(bindings, Finder(self._args, self._kwargs, self.objects))

    def _start(self, stretch: Stretch, values: Sequence[Any], hosts: Sequence[Any], owners: Owners) -> Start:
        arrays = dict(zip(stretch.inputs, values, strict=False))
        numbers = iter(self._values[len(stretch.reach.parameters) :])
        loops = tuple(Iteration(place, next(numbers)) for place in stretch.loops)
        scalars = {var.value: np.dtype(var.dtype).type(next(numbers)) for var in stretch.program.scalars}
        start = Frame(self._watch.start(stretch.inputs, hosts, self.session.memory), scalars)
        inherited = {
            name: layers
            for name, was in (start.buffers | scalars).items()
            if (layers := self._layers(name, arrays.get(name, was), was))
        }
        locals_read = [name for name in stretch.read if name in arrays and owners.is_local(arrays[name])]
        return Start(stretch.program, start, inherited, locals_read, loops)

    def _put_by(
        self, stretch: Stretch, values: Sequence[Any], hosts: Sequence[Any], found: Mapping[str, Any]
    ) -> None:
        owners = self._owners(stretch.bindings)
        outputs = {name: points for name, (_, points, _) in found.items()}
        run = put_by(self._start(stretch, values, hosts, owners), outputs)
        for name, (value, points, new) in found.items():
            taint = self._opened(name, value)
            taint.interior = owners.interior(value)
            taint.add((stretch, name), Layer(run, name, points))
            if name in stretch.visible and new[taint.interior].any():
                self._suspects.append(value)

    def before_failure(self) -> Finding | None:
        """The call has raised. This may be why, as when NaN becomes an index or a count."""
        origin = self._origin or self._first(("", array) for array in self._suspects)
        if not origin and (stretch := self._running):
            arrays = self._values[len(self._values) - len(stretch.inputs) :]
            owners = self._owners(stretch.bindings)
            interiors = dict(zip(stretch.inputs, map(owners.interior, arrays), strict=True))
            origin = first_at_failure(self._start(stretch, arrays, self._on_host(arrays), owners), interiors)
        return origin.explain(origin.number) if origin else None

    def _taint(self, name: str, value: Any) -> Taint | None:
        return self._variables.get(name) if is_number(value) else self.session.ledger.get(value)

    def _layers(self, name: str, value: Any, contents: Any) -> list[Layer]:
        """What explains the bad numbers, halos and all, among the contents that a value has or had."""
        if not is_number(value):
            return self.session.ledger.layers(value, partial(bad_points, contents))
        taint = self._variables.get(name)
        return covering(taint.layers.values(), bad_points(contents)) if taint else []

    def _opened(self, name: str, value: Any) -> Taint:
        return (
            self._variables.setdefault(name, Taint()) if is_number(value) else self.session.ledger.open(value)
        )

    def before_library(self, names: Sequence[str], *inputs: Any) -> None:
        """BLAS and its kin count as one operation."""
        self._were_finite = all(map(self._is_finite, inputs))
        pairs = () if self._were_finite else zip(names, inputs, strict=True)
        self._origin = _least(first_in(self._layers(n, v, v), bad_points(v)) for n, v in pairs)

    def after_library(
        self,
        stmt: HostCall,
        places: Sequence[Location | None],
        names: Sequence[str],
        visible: frozenset[str],
        sources: Sequence[Binding],
        *values: Any,
    ) -> None:
        """`values` are the counts of the loops around the call, and its outputs."""
        inherited, self._origin = self._origin, None
        for name, value in zip(names, values[len(places) :], strict=True):
            if self._is_finite(value):
                continue
            points, origin = bad_points(value), inherited
            if self._were_finite:
                cause = f"'{stmt.name}' gives NaN or infinity from finite operands"
                loops = tuple(map(Iteration, places, values))
                origin = Origin.of(Finding(stmt.loc, cause, index=first_of(points), loops=loops))
            taint = self._opened(name, value)
            taint.layers.clear()
            if origin:
                taint.interior = self._owners(sources).interior(value)
                origins = {name: Origins(np.full(np.count_nonzero(points), origin.number), [origin])}
                taint.add(None, Layer(Run(origins.copy), name, points))
                self._suspects += [value] * (name in visible)

    def _first(self, values: Iterable[tuple[str, Any]]) -> Origin | None:
        origins = []
        for name, value in values:
            if taint := self._taint(name, value):
                points = taint.inside(bad_points(value))
                origins.append(first_in(covering(taint.layers.values(), points), points))
        return _least(origins)

    def use(self, names: Sequence[str], sees_arguments: bool, *values: Any) -> None:
        """Report the first origin in these values, which are about to be seen. Halos do not count."""
        seen = list(zip(names, values, strict=True))
        if sees_arguments and self._suspects:
            seen += [("", array) for array in self._suspects]
            self._suspects = []
        if seen and (origin := self._first(seen)):
            # From now on they count as given.
            for array in [*(value for _, value in seen if not is_number(value)), *self._suspects]:
                self.session.ledger.drop(array)
            self.session.report(origin.explain(origin.number))


def _least(origins: Iterable[Origin | None]) -> Origin | None:
    return min(filter(None, origins), key=lambda origin: origin.number, default=None)
