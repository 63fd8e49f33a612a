"""Random calls of a stencil: layouts, halos, shared arrays, values, domains and thread counts."""

import random
from typing import NamedTuple

import numpy as np

import isotach as it
from tests.fuzz.expressions import INDICES

LAYOUTS = ("storage", "storage", "C", "C", "F", "strided", "reversed", "permuted")
SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1e-310, 1e30, 1.0)
# Each is big enough for threads. The long ones are also cut into tiles along that axis.
LARGE = (
    (37, 41, 7),
    (70, 23, 9),
    (150, 9, 6),
    (7, 140, 8),
    (18, 17, 40),
    (1500, 3, 4),
    (3, 700, 5),
    (260, 30, 8),
)


class Call(NamedTuple):
    arguments: dict
    options: dict
    # The whole blocks of memory that the arrays lie in, as bytes.
    memories: list


class Caller:
    """The calls of one stencil. They agree in all that selects a variant, so it is compiled once."""

    def __init__(self, stencil, seed, *, unpadded=False, plain=False):
        """`plain` calls have finite values, no shared arrays and ample halos."""
        self.stencil, self.seed, self.plain = stencil, seed, plain
        self.fields = {name: info for name, info in stencil.field_info.items() if info.access or plain}
        chooser = random.Random(f"calls {seed}")
        self.is_tight = not plain and (chooser.random() < 0.4 or unpadded)
        self.special = not plain and chooser.random() < 0.15
        self._layouts = ("C", "F", "reversed", "permuted") if unpadded else LAYOUTS
        self._layout = chooser.choice(self._layouts) if chooser.random() < 0.8 else None
        self.sharing = None if plain or chooser.random() > 0.25 else self._shared_pair(chooser)

    def __str__(self):
        layouts = {name: self.layout(name) for name in self.fields}
        return f"layouts {layouts}, tight {self.is_tight}, sharing {self.sharing}"

    def layout(self, name):
        return self._layout or random.Random(f"{name} {self.seed}").choice(self._layouts)

    def _shared_pair(self, chooser):
        """An output, another field in the same array, the shift between them, and whether that is a view."""
        kinds = {
            name: (info.dtype, info.axes, info.data_dims)
            for name, info in self.fields.items()
            if name not in INDICES and not name.startswith("near")
        }
        written = [name for name in kinds if int(self.fields[name].access) & 2]
        pairs = [(a, b) for a in written for b in kinds if a != b and kinds[a] == kinds[b]]
        shift = chooser.choice([(0, 0, 0)] * 5 + [(1, 0, 0), (0, 1, 0), (0, 0, 1), (2, 1, 0)])
        is_view = chooser.random() < 0.5
        return (*chooser.choice(pairs)[:: chooser.choice([1, -1])], shift, is_view) if pairs else None

    def domains(self):
        """(domain, threads) for each call."""
        chooser = random.Random(f"domains {self.seed}")
        least = max(self.stencil.domain_info.min_sequential_axis_size, 1)
        if self.plain:
            return [((chooser.randint(6, 8), chooser.randint(6, 7), max(least, chooser.randint(7, 9))), 1)]
        ni, nj, nk = chooser.choice(LARGE)
        return [
            ((chooser.randint(4, 21), chooser.randint(4, 9), least + chooser.randint(2, 5)), 1),
            ((1, 1, least), chooser.choice([1, 2])),
            (
                (chooser.randint(1, 4), chooser.randint(1, 4), least + chooser.randint(0, 2)),
                chooser.choice([1, 3]),
            ),
            (
                (ni + chooser.randrange(4), nj + chooser.randrange(4), max(nk, least)),
                chooser.choice([1, 2, 3, 4, 7]),
            ),
        ]

    def _halo(self, name, spare):
        """The points before and after the domain along I, J and K. A tight halo can be negative."""
        if not self.is_tight:
            needs = [info.boundary for info in self.fields.values()]
            widths = [max(max(0, *need[axis]) for need in needs) for axis in range(3)]
            return [(width + spare + 1, width + spare + 1) for width in widths]
        names = self.sharing[:2] if self.sharing and name in self.sharing[:2] else [name]
        needs = [self.fields[each].boundary for each in names]
        halo = [tuple(max(need[axis][end] for need in needs) + spare for end in (0, 1)) for axis in range(3)]
        # A computed level may be any of the domain's, whatever the boundary says.
        if any(index in self.stencil.source for index in (*INDICES, ".at(")):
            halo[2] = tuple(max(width, 0) for width in halo[2])
        return halo

    def call(self, domain, spare=0):
        """`spare` widens every halo, as a region can ask for in a narrow domain."""
        arguments, origins, memories = dict.fromkeys(self.stencil.field_info), {}, []
        first, second, shift, is_view = self.sharing or (None, None, (), False)
        for name, info in self.fields.items():
            axes, halo = ["IJK".index(axis) for axis in info.axes], self._halo(name, spare)
            origins[name] = tuple(halo[axis][0] for axis in axes)
            if name == second:
                continue
            shape = [
                max(domain[axis] + sum(halo[axis]), 0) + (shift[axis] if name == first else 0)
                for axis in axes
            ]
            chooser = random.Random(f"{name} {self.seed}")
            array, memory = _allocate(self.layout(name), shape + list(info.data_dims), info, chooser)
            array[...] = self._values(name, info.dtype, array.shape, domain, origins[name])
            arguments[name] = array
            memories.append(memory)
        if first:
            shift = shift[: len(origins[second])]
            arguments[second] = arguments[first]
            if is_view:
                arguments[second] = arguments[first][tuple(slice(start, None) for start in shift)]
            else:
                origins[second] = tuple(map(sum, zip(origins[second], shift, strict=True)))
        for name, info in self.stencil.parameter_info.items():
            arguments[name] = info.dtype.type(self._values(name, info.dtype, (), domain, ()))
        origins = {name: origin + (0,) * len(self.fields[name].data_dims) for name, origin in origins.items()}
        return Call(arguments, {"origin": origins, "domain": domain}, memories)

    def _values(self, name, dtype, shape, domain, origin):
        rng, levels = np.random.default_rng([self.seed, *name.encode()]), domain[2]
        if name == "nk":
            return levels
        if name == "dk" and len(origin) == 3 == len(shape):
            here = np.arange(shape[2]) - origin[2]
            return np.clip(here + rng.integers(-2, 3, shape), 0, levels - 1) - here
        if name in INDICES:
            return rng.integers(0, {"stop": levels + 1, "slot": 2, "pick": 2}.get(name, levels), shape)
        if dtype.kind == "b":
            return rng.random(shape) < 0.5
        if dtype.kind == "i":
            values = rng.integers(-6, 10, shape)
            special = (np.iinfo(dtype).min, np.iinfo(dtype).max, -1, 0)
        else:
            values, special = rng.uniform(-1.5, 1.5, shape), SPECIAL
        return (
            np.where(rng.random(shape) < 0.06, rng.choice(special, shape), values) if self.special else values
        )


def _allocate(layout, shape, info, chooser):
    rank, dtype = len(shape), info.dtype
    if layout == "storage":
        dimensions = [*info.axes, *map(str, range(len(info.data_dims)))]
        array = it.storage.empty(shape, dtype, dimensions=dimensions)
        array.base[...] = 1
        return array, array.base
    order = list(range(rank))
    if layout == "permuted":
        chooser.shuffle(order)
    elif layout == "F" or (layout != "C" and chooser.random() < 0.5):
        order.reverse()
    choices = {"strided": (1, 2, 2, 3), "reversed": (-1, -1, 1)}.get(layout, (1,))
    steps = [chooser.choice(choices) for _ in shape]
    block = np.ones([shape[dim] * abs(steps[dim]) for dim in order], dtype)
    array = block.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    return array, block.reshape(-1).view(np.uint8)
