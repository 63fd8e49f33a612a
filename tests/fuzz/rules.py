"""What a stencil under construction may still read and write, by the rules of the parallel model.

The generator asks before every access, so it never retries, and a refusal by the compiler is a fault.
"""

from dataclasses import dataclass, field

# Intervals are judged on a column of this many levels.
LEVELS = 20
COLUMN = frozenset(range(LEVELS))


@dataclass(eq=False)
class Name:
    text: str
    kind: str  # "float", "int" or "bool"
    role: str  # "input", "output", "scalar", "temporary" or "counter"
    axes: str = "IJK"
    dims: tuple = ()
    annotation: str = ""
    weight: float = 1.0
    # The block of a temporary's first assignment, and the levels that earlier blocks have filled.
    home: object = None
    filled: frozenset = frozenset()
    # It depends on an output, so it must never be needed outside the domain.
    pinned: bool = False
    unread: bool = False
    written_outside_regions: bool = False


@dataclass(eq=False)
class Block:
    order: str
    levels: frozenset
    has_runtime_bounds: bool = False
    written: set = field(default_factory=set)
    # Assigned on every path so far.
    fresh: set = field(default_factory=set)
    read_sideways: set = field(default_factory=set)
    read_vertically: set = field(default_factory=set)

    @property
    def behind(self):
        return {"FORWARD": -1, "BACKWARD": 1, "PARALLEL": 0}[self.order]

    @property
    def is_volume(self):
        return self.order == "PARALLEL" and len(self.levels) > 1

    def shifted(self, dk):
        return {level + dk for level in self.levels}


@dataclass
class Step:
    """One top-level statement. A wide one stays clear of outputs, so its results can be read at offsets."""

    wide: bool
    touches_output: bool = False
    loops: bool = False
    written: set = field(default_factory=set)
    created: set = field(default_factory=set)
    read_sideways: set = field(default_factory=set)


class Rules:
    def __init__(self, features):
        self.features = features
        self.block = self.step = None
        self.in_region = False
        # The target of the assignment being made.
        self.targets = ()

    def may_touch(self, name):
        return not (name.pinned and self.step.wide)

    def is_filled(self, name, dk=0):
        """Whether a temporary has values at this offset. None stands for any level."""
        block = self.block
        if name.role != "temporary":
            return True
        if name.axes == "IJ":
            return bool(name.filled) or name in block.fresh
        if dk is None:
            return name.filled == COLUMN
        is_behind = dk * block.behind > 0
        is_here = (name in block.fresh and (is_behind or not dk)) or (is_behind and name in self.targets)
        return block.shifted(dk) <= (name.filled | block.levels if is_here else name.filled)

    def may_read_sideways(self, name):
        block, step = self.block, self.step
        if name.pinned or name.role == "counter" or name in self.targets:
            return False
        if self.in_region and name.written_outside_regions:
            return False
        if name in step.written and (name in step.created or not self._may_split()):
            return False
        return name not in block.written or name.home is block

    def _may_split(self):
        return "split" in self.features and self.step.wide and not self.step.loops

    def may_read_vertically(self, name, dk):
        block = self.block
        if "K" not in name.axes or name.role == "counter":
            return False
        if block.is_volume and (name in block.written or name in self.targets):
            return False
        return dk is None or self.stays_inside(name, dk)

    def stays_inside(self, name, dk):
        has_halo = name.role != "temporary" and not self.block.has_runtime_bounds
        return has_halo or self.block.shifted(dk) <= COLUMN

    def may_write(self, name):
        block = self.block
        if name.role not in ("output", "temporary") or not self.may_touch(name):
            return False
        if name.axes == "IJ" and block.order == "PARALLEL":
            return False
        if name in self.step.read_sideways and not self._may_split():
            return False
        if name in block.read_sideways and name.home is not block:
            return False
        return not (block.is_volume and name in block.read_vertically)

    def note_read(self, name, sideways=False, vertically=False):
        name.unread = False
        self.step.touches_output |= name.pinned
        if sideways:
            self.block.read_sideways.add(name)
            self.step.read_sideways.add(name)
        if vertically:
            self.block.read_vertically.add(name)

    def note_write(self, name, whole=True):
        name.unread = name.role == "temporary"
        name.written_outside_regions |= not self.in_region
        self.step.touches_output |= name.pinned
        self.step.written.add(name)
        self.block.written.add(name)
        if whole:
            self.block.fresh.add(name)

    def end_step(self):
        for name in self.step.written:
            name.pinned |= self.step.touches_output
        self.step = None

    def end_block(self):
        if not self.block.has_runtime_bounds:
            for name in self.block.fresh:
                name.filled |= self.block.levels
