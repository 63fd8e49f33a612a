"""Run under mpiexec: prints a digest of the fields, and the sums, for each case and number of ranks."""

import hashlib
import json
import math
import sys

import isotach as it
from examples import shallow_water as sw
from isotach.distributed import Decomposition
from tests.distributed.ranks import each_size

# Neither side divides evenly among 2, 3, 4 or 6 ranks.
SHAPE = (43, 25)


def outcome(boundary, comm, layout):
    grid = Decomposition(SHAPE, sw.HALO, sw.PERIODIC[boundary], comm, layout)
    model, fluid = sw.ShallowWater(grid), sw.jets(grid)
    sums = it.program(model, strict=True)(fluid, 30, model.longest_step)
    if snapshot := sw.collect(model, fluid):
        fields = b"".join(quantity.data.tobytes() for quantity in snapshot.quantities().values())
        return hashlib.sha256(fields).hexdigest(), *map(float.hex, sums)


if __name__ == "__main__":
    for boundary, layouts in json.loads(sys.argv[1]).items():
        for layout in layouts:
            for comm in each_size([math.prod(layout)]):
                if result := outcome(boundary, comm, layout):
                    print(boundary, *result)
