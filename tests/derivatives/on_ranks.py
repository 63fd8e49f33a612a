"""Run under mpiexec: saves the derivatives of shallow water on each layout, gathered on the first rank."""

import math
import sys

import numpy as np

import isotach as it
from examples import shallow_water as sw
from isotach.distributed import Decomposition
from tests.distributed.ranks import each_size

SHAPE = (13, 11)
LAYOUTS = [(1, 1), (2, 1), (2, 2)]
FIELDS = ("fluid.h", "fluid.winds.u", "fluid.winds.v")


def wave(phase):
    return lambda x, y: np.sin(7 * x / sw.LENGTH + phase) * np.cos(5 * y / sw.LENGTH)


def derivatives(grid, backend):
    model = sw.ShallowWater(grid, backend)

    def energy(fluid, dt):
        return model(fluid, 7, dt)[1] * (1 + grid.max(fluid.winds.u))

    def start():
        return sw.spread_out(grid, lambda x, y: sw.DEPTH + wave(1)(x, y), wave(2), wave(3))

    def gathered(arrays):
        fluid = start()
        for quantity, path in zip(sw.arrays(fluid), FIELDS, strict=True):
            quantity.data[...] = arrays[path]
        wholes = [grid.gather(quantity) for quantity in sw.arrays(fluid)]
        return np.stack([whole[: SHAPE[0], : SHAPE[1]] for whole in wholes]) if grid.rank == 0 else wholes

    direction = sw.spread_out(grid, wave(4), wave(5), wave(6))
    tangents = {path: quantity.data for path, quantity in zip(FIELDS, sw.arrays(direction), strict=True)}
    _, changes = it.jvp(energy, backend=backend)(start(), 900.0, tangents=tangents | {"dt": 0.5})
    # Each rank has another size, and room for few states.
    gradient = it.value_and_grad(
        energy, [*FIELDS, "dt"], backend=backend, memory=120_000 // math.prod(grid.layout)
    )
    _, gradients = gradient(start(), 900.0)
    own = sum(np.vdot(gradients[path], tangents[path]) for path in FIELDS)
    return {
        "change": changes["return"],
        "changes": gathered(changes),
        "by dt": gradients["dt"],
        "by h": gathered(gradients)[0],
        "product": grid.comm.allreduce(own) + 0.5 * gradients["dt"],
    }


if __name__ == "__main__":
    for layout in LAYOUTS:
        for comm in each_size([math.prod(layout)]):
            found = derivatives(
                Decomposition(SHAPE, sw.HALO, sw.PERIODIC["channel"], comm, layout), sys.argv[2]
            )
            if comm.rank == 0:
                np.savez(f"{sys.argv[1]}/{math.prod(layout)}.npz", **found)
