"""Addresses, loads and stores: plain, of whole vectors, or lane by lane."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from isotach.analysis.stages import Access, Overlaps
from isotach.ir import Buffer, Expr, Names, build, substitute, visit, walk
from isotach.ir.affine import Affine, affine
from isotach.ir.loops import Instruction, pointee, pointer_to
from isotach.ir.types import BOOL, INDEX, DType
from isotach.schedule.lowering.builder import Builder


class Memory(NamedTuple):
    """Where a buffer's elements are."""

    pointer: Instruction
    strides: tuple[Expr, ...]
    # Turns the buffer's indices into those of the part of it that is stored.
    localise: Callable[[Sequence[Expr]], Sequence[Expr]] | None = None
    # Whether a whole vector may be loaded at any element, and stored: nothing is lost past the end of a row.
    has_slack: bool = False
    has_room: bool = False

    @property
    def dtype(self) -> DType:
        return pointee(self.pointer.dtype)


def strides_of(buffer: Buffer) -> tuple[Expr, ...]:
    """A variable for each stride that is known only at run time."""
    unit = buffer.order[-1] if buffer.dense and buffer.order else None
    return tuple(
        build.ONE if dim == unit else build.var(f"{buffer.name}.{dim}") for dim in range(buffer.rank)
    )


class Lanes(NamedTuple):
    """The points that a vector holds."""

    # The variable that counts points, its value in the first lane, and the last lane that holds a point.
    axis: str
    first: Instruction
    last: Instruction
    # The variables that may differ between lanes, and the buffers that the loop stores in.
    names: frozenset[str]
    writes: Collection[str]
    # The lanes that hold a point, and whether all do.
    present: Instruction
    is_whole: Instruction
    # Those in which accesses are in bounds, and those for which the code runs. Each lies within the last.
    safe: Instruction
    running: Instruction


class _Offset(NamedTuple):
    # Products that stay while some variables change: first those that neighbouring elements share.
    shared: tuple[Expr, ...]
    own: Expr
    moving: Expr


def _expanded(index: Expr, changing: frozenset[str], scale: Expr = build.ONE) -> Expr:
    """Products are multiplied out, as a reshaped array has them, so that what stays can leave the loop."""
    form = affine(index)
    total = scale * form.constant
    for term, factor in form.terms.items():
        if term.op == "mul" and not (term.reads_memory or term.can_fail):
            moving, fixed = sorted(term.args, key=lambda arg: arg.free.isdisjoint(changing))
            if fixed.free.isdisjoint(changing) and not moving.free.isdisjoint(changing):
                total += _expanded(moving, changing, fixed * scale) * factor
                continue
        total += (term if scale is build.ONE else term * scale) * factor
    return total


@lru_cache(maxsize=1 << 13)
def _split_offset(indices: tuple[Expr, ...], strides: tuple[Expr, ...], changing: frozenset[str]) -> _Offset:
    shared, own, moving = [], build.ZERO, build.ZERO
    for index, stride in zip(indices, strides, strict=True):
        form = affine(index)
        if any(term.op == "mul" for term in form.terms):
            form = affine(_expanded(index, changing))
        varies = {t: f for t, f in form.terms.items() if t.can_fail or not t.free.isdisjoint(changing)}
        shared += [term * factor * stride for term, factor in form.terms.items() if term not in varies]
        if stride is build.ONE:
            moving += build.from_affine(Affine(varies, form.constant))
        elif varies:
            moving += build.from_affine(Affine(varies, form.constant)) * stride
        else:
            own += stride * form.constant
    return _Offset(tuple(shared), own, moving)


def _unchecked(index: Expr) -> Expr:
    return index.args[0] if index.op == "checked" else index


def _moved(load: Expr, dim: int, distance: Expr) -> Expr:
    """The load at another index in one dimension, under the same check."""
    index = load.args[dim]
    moved = _unchecked(index) + distance
    if index.op == "checked":
        moved = build.rebuild(index, (moved, index.args[1]))
    return build.load(load.value, load.dtype, (*load.args[:dim], moved, *load.args[dim + 1 :]))


class MemoryLowering(Builder):
    def __init__(self, overlaps: Overlaps) -> None:
        super().__init__()
        self.memory: dict[str, Memory] = {}
        self.overlaps = overlaps
        self.variables: dict[str, Instruction] = {}
        # None in scalar code.
        self.lanes: Lanes | None = None
        # The variables that change in the innermost loop.
        self.changing: frozenset[str] = frozenset()
        self.names = Names("lowered.")
        # For each buffer, the values that its elements are known to have.
        self._contents: dict[str, dict[Hashable, Instruction]] = {}
        self._offset_arrays: dict[Hashable, Instruction] = {}

    @abstractmethod
    def value(self, root: Expr) -> Instruction: ...

    def forget(self, buffers: Collection[str]) -> None:
        for name in buffers:
            self._contents.pop(name, None)

    def place(self, buffer: str, indices: Sequence[Expr]) -> tuple[Instruction, Expr]:
        """A pointer that is fixed in the innermost loop, and the index that changes in it."""
        memory = self.memory[buffer]
        local = tuple(memory.localise(indices) if memory.localise else indices)
        changing = self.lanes.names if self.lanes else self.changing
        used = frozenset([name for index in local for name in index.free if name in changing])
        shared, own, moving = _split_offset(local, memory.strides, used)
        steps = sorted(map(self.value, shared), key=lambda step: step.scope.depth)
        pointer = memory.pointer
        for step in steps if own is build.ZERO else (*steps, self.value(own)):
            pointer = self.pure("offset", pointer.dtype, (pointer, step))
        return pointer, moving

    def address(self, buffer: str, indices: Sequence[Expr]) -> Instruction:
        """Of an element that is the same for all lanes."""
        pointer, index = self.place(buffer, indices)
        return self.pure("offset", pointer.dtype, (pointer, self.value(index)))

    def is_contiguous(self, access: Access, axis: str) -> bool:
        if access.indices is None:
            return False
        steps = self.memory[access.buffer].strides
        moving = [pair for pair in zip(access.indices, steps, strict=True) if axis in pair[0].free]
        return (
            len(moving) == 1
            and moving[0][1] is build.ONE
            and axis not in (moving[0][0] - build.var(axis)).free
        )

    def _steps(self, index: Expr) -> Instruction | None:
        """If the index is the lanes' axis plus something else, the value of that."""
        assert self.lanes is not None
        form, axis = affine(index), build.var(self.lanes.axis)
        return (
            self.value(build.from_affine(form.plus(affine(axis), -1))) if form.terms.get(axis) == 1 else None
        )

    def _first(self, step: Instruction) -> Instruction:
        assert self.lanes is not None
        return self.lanes.first if step is self.number(0) else self.operation("add", self.lanes.first, step)

    def load(self, node: Expr) -> Instruction:
        found = self._level(node)
        return self._at_levels(node, *found) if found else self._load(node)

    def _load(self, node: Expr) -> Instruction:
        known, dtype = self._contents.setdefault(node.value, {}), self.memory[node.value].dtype
        key = kind, (pointer, place) = self._access(node)
        found = known.get(key)
        if found is not None and found.scope.is_open:
            return found
        if kind == "scalar":
            found = self.emit("load", pointer, place, dtype=dtype, depth=self._outermost(node.value, key[1]))
        else:
            found = (self.gather if kind == "gather" else self._vector)(node, pointer, place)
        # Scratch holds masks as wide as the numbers beside them, with all bits set.
        known[key] = found if dtype == node.dtype else self.operation("lt", found, self.number(0, dtype))
        return known[key]

    def _access(self, load: Expr) -> tuple[str, tuple[Instruction, Instruction]]:
        """How the lanes' elements lie, their pointer, and the index, step or offsets that find them."""
        pointer, index = self.place(load.value, load.args)
        if self.lanes is None or index.free.isdisjoint(self.lanes.names):
            return "scalar", (pointer, self.value(index))
        if (step := self._steps(index)) and not step.varying:
            return "vector", (pointer, step)
        if offsets := self._offsets_by_lane(index):
            return "gather", (pointer, offsets)
        entry = index.args[0] if index.op == "cast" and index.args[0].dtype == "int32" else index
        if (offsets := self.value(entry)).varying:
            is_in_memory = entry.op == offsets.op == "load" and entry.value not in self.lanes.writes
            return "gather", (pointer, self._offsets_in_memory(offsets, is_in_memory))
        return "scalar", (pointer, self.value(index))

    def _vector(self, load: Expr, pointer: Instruction, step: Instruction) -> Instruction:
        assert self.lanes is not None
        is_free = self.memory[load.value].has_slack and self.lanes.safe is self.lanes.present
        masks = self._all() if is_free else self._masks(self.lanes.safe)
        return self.emit(
            "load", pointer, self._first(step), *masks, dtype=pointee(pointer.dtype), varying=True
        )

    def gather(self, load: Expr, pointer: Instruction, offsets: Instruction) -> Instruction:
        return self.emit("gather", pointer, offsets, dtype=pointee(pointer.dtype), varying=True)

    def _level(self, load: Expr) -> tuple[int, Expr] | None:
        """If lanes load neighbouring columns at levels of their own: the dimension, and what varies in it."""
        if self.lanes is None or not (len(load.free & self.lanes.names) > 1 or visit.loads(load.args)):
            return None
        axis, others = build.var(self.lanes.axis), self.lanes.names - {self.lanes.axis}
        for dim, index in enumerate(load.args):
            terms = affine(_unchecked(index)).terms.items()
            own = {t: f for t, f in terms if t is not axis and not t.free.isdisjoint(self.lanes.names)}
            if own:
                level = build.from_affine(Affine(own, 0))
                rest = _moved(load, dim, -level)
                is_row = rest.free.isdisjoint(others) and self.is_contiguous(
                    Access(load.value, rest.args), axis.value
                )
                return (dim, level) if is_row and self.value(level).varying else None
        return None

    def _at_levels(self, load: Expr, dim: int, level: Expr) -> Instruction:
        """Neighbours mostly agree, and then need one check and no gather. One test serves all such loads."""
        assert self.lanes is not None
        levels, safe, index = self.value(level), self.lanes.safe, load.args[dim]
        pointer, rest = self.place(
            load.value, (*load.args[:dim], _unchecked(index) - level, *load.args[dim + 1 :])
        )
        key = levels, dim, pointer, self._steps(rest), index.op == "checked" and self.value(index.args[1])
        found = self._contents.get(load.value, {}).get(key)
        if found is not None and found.scope.is_open:
            return found
        usual = build.var(self.names.fresh("level"))
        first = self.variables[usual.value] = self.builtin("FIRST_OF", INDEX, levels, safe)
        differ = self.any_lane(self.operation("and", safe, self.operation("ne", levels, first)))
        result, sides = self.variable(self.number(0, load.dtype), True), []
        for form in (load, _moved(load, dim, usual - level)):
            self.open()
            self.set(result, self._load(form))
            sides.append(self.close())
        self.emit("if", differ).blocks = sides
        self._contents.setdefault(load.value, {})[key] = result
        return result

    def _masks(self, mask: Instruction) -> tuple[Instruction, Instruction]:
        assert self.lanes is not None
        return mask, self.lanes.is_whole if mask is self.lanes.present else self.builtin("ALL", BOOL, mask)

    def _outermost(self, buffer: str, args: Sequence[Instruction]) -> int:
        depth, known = len(self.scopes) - 1, max(arg.scope.depth for arg in args)
        while depth > known and self.scopes[depth].is_certain and buffer not in self.scopes[depth].writes:
            depth -= 1
        return depth

    def array(self, dtype: DType, length: Instruction | None = None) -> Instruction:
        """On the stack, by default with an element for each lane."""
        return self.emit("array", length or self.lane_count, dtype=pointer_to(dtype, "private"))

    def load_all(self, array: Instruction, index: Instruction) -> Instruction:
        return self.emit("load", array, index, *self._all(), dtype=pointee(array.dtype), varying=True)

    def store_all(self, array: Instruction, index: Instruction, value: Instruction) -> None:
        self.emit("store", array, index, self.broadcast(value), *self._all())

    def _all(self) -> tuple[Instruction, Instruction]:
        return self.broadcast(self.constant(build.TRUE)), self.constant(build.TRUE)

    def in_array(self, value: Instruction) -> Instruction:
        array = self.array(value.dtype)
        self.store_all(array, self.number(0), value)
        return array

    def element(self, array: Instruction, index: Instruction) -> Instruction:
        return self.emit("load", array, index, dtype=pointee(array.dtype))

    @contextmanager
    def in_lanes(self, lanes: Lanes | None) -> Iterator[None]:
        outer, self.lanes = self.lanes, lanes
        yield
        self.lanes = outer

    @contextmanager
    def each_lane(self, hint: str | None = None) -> Iterator[Instruction]:
        ends = self.number(0), self.lane_count, self.number(1)
        with self.in_lanes(None), self.block("for", *ends, detail=hint, is_certain=True) as lane:
            yield lane

    def _offsets_by_lane(self, index: Expr) -> Instruction | None:
        """Scalar code finds strides, and entries of strided tables, sooner than a vector is taken apart."""
        lanes = self.lanes
        assert lanes is not None
        if lanes.safe is not lanes.present or index.can_fail or len(index.free & lanes.names) > 1:
            return None
        tables = [load for load in visit.loads((index,)) if lanes.axis in load.free]
        if lanes.axis not in index.free or any(load.value in lanes.writes for load in visit.loads((index,))):
            return None
        if any(self.is_contiguous(Access(load.value, load.args), lanes.axis) for load in tables):
            return None
        if tables and sum(n.op in ("blend", "min", "max") and n.reads_memory for n in walk((index,))) > 2:
            return None  # Each lane would repeat that arithmetic.
        found = self._offset_arrays.get(key := (index, *map(self.variables.get, sorted(index.free))))
        if found is None or not found.scope.is_open:
            found = self._offset_arrays[key] = self.array(INDEX)
            point, outer = self.names.fresh("point"), self.changing
            with self.each_lane("unroll") as lane:
                self.changing = frozenset((point,))
                self.variables[point] = self.operation(
                    "add", lanes.first, self.operation("least", lane, lanes.last)
                )
                self.emit("store", found, lane, self.value(substitute(index, {lanes.axis: build.var(point)})))
            self.changing = outer
        return found

    def _offsets_in_memory(self, offsets: Instruction, is_there: bool) -> Instruction:
        """An array in which an idle lane has the offset of one that is not. A table may serve as it is."""
        assert self.lanes is not None
        found, masks = self._offset_arrays.get(offsets), self._masks(self.lanes.safe)
        if found is None or not found.scope.is_open:
            found = self.array(offsets.dtype)
            if is_there and offsets.args[2:] == masks:
                found = self.effect(
                    "TABLE_OR_SPILL", *offsets.args[:2], found, offsets, *masks, dtype=found.dtype
                )
            else:
                self.effect("SPILL", found, offsets, *masks)
            self._offset_arrays[offsets] = found
        return found

    def store(self, buffer: str, indices: Sequence[Expr], value: Instruction, *extra: Instruction) -> None:
        """`extra` operands go to a store of a whole vector."""
        (pointer, index), lanes = self.place(buffer, indices), self.lanes
        key: Hashable = None
        stored, dtype = value, self.memory[buffer].dtype
        if dtype != value.dtype:
            stored = self.blend(value, self.number(-1, dtype), self.number(0, dtype))
        if lanes is None:
            key = "scalar", (pointer, at := self.value(index))
            self.emit("store", pointer, at, stored)
        elif (step := self._steps(index)) and not step.varying:
            key, first = ("vector", (pointer, step)), self._first(step)
            is_free = self.memory[buffer].has_room and lanes.running is lanes.present
            masks = self._all() if is_free else self._masks(lanes.running)
            self.emit("store", pointer, first, self.broadcast(stored), *masks, *extra)
        else:
            self._scatter(pointer, index, stored, lanes)
        self.forget((buffer, *self.overlaps.get(buffer, ())))
        if key:
            # Compilers fear that arrays overlap, and so would load the element again.
            self._contents[buffer] = {key: value}
            self.scopes[-1].stored.append(buffer)

    def _scatter(self, pointer: Instruction, index: Expr, value: Instruction, lanes: Lanes) -> None:
        if value.dtype == BOOL:
            value = self.blend(value, self.number(1, "int32"), self.number(0, "int32"))
        offsets = self._offsets_by_lane(index) or self.broadcast(self.value(index))
        self.effect("SCATTER", self.broadcast(value), pointer, offsets, *self._masks(lanes.running))

    def close(self) -> list[Instruction]:
        # What a block has stored is not known after it, as the block may not have run.
        self.forget(self.scopes[-1].stored)
        return super().close()

    def any_lane(self, mask: Instruction) -> Instruction:
        return self.builtin("ANY", BOOL, mask) if mask.varying else mask
