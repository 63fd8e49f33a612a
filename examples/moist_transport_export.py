"""Export the moist model as a library, for moist_transport.f90 to drive on a grid of its own.

    python -m examples.moist_transport_export moist
    make -C moist
    gfortran -fopenmp moist/moist.f90 examples/moist_transport.f90 moist/libmoist.a -o cloud
    ./cloud moist/air.bin

The file holds a state on 40 x 24 x 12 cells, and the state that Python makes of it, for Fortran to compare.
"""

import sys

import numpy as np

import isotach as it
from examples.moist_transport import Model, rising_air
from isotach.distributed import Decomposition


def main(folder, shape=(40, 24), levels=12, steps=130):
    small = Decomposition((8, 6), halo=2)
    folder = it.export(it.program(Model(small, 5)), (rising_air(small, 5), 1, 1.0), folder, name="moist")

    grid = Decomposition(shape, halo=2)
    model, air = Model(grid, levels), rising_air(grid, levels)
    physics, carried = model.physics, (air.heat, *air.tracers.values())
    columns = physics.diffusion.diffusivity, physics.condensation.height, physics.condensation.pressure
    with open(folder / "air.bin", "wb") as file:

        def write(*arrays):
            file.writelines(np.asarray(array).tobytes("F") for array in arrays)

        write([*shape, levels, steps], model.longest_step, *columns)
        write(*(quantity.data for quantity in (air.winds.u, air.winds.v, air.winds.w, *carried)))
        it.program(model)(air, steps, model.longest_step)
        write(air.time, *(quantity.data for quantity in carried))


if __name__ == "__main__":
    main(sys.argv[1])
