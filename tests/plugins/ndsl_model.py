"""A small model on NDSL. On six ranks, `python ndsl_model.py MODE` prints a digest of its state."""

import dataclasses
import hashlib
import sys
import warnings

import ndsl
import numpy as np
import pytest
from dace.frontend.python.interface import nounroll
from ndsl.constants import I_DIM, I_INTERFACE_DIM, J_DIM, J_INTERFACE_DIM, K_DIM
from ndsl.dsl.gt4py import PARALLEL, computation, interval
from ndsl.dsl.typing import Float, FloatField
from ndsl.performance import Timer

import isotach as it
from isotach.plugins import ndsl as plugin

CELLS = [I_DIM, J_DIM, K_DIM]


def member(dims):
    return {"name": "member", "dims": dims, "units": "1", "dtype": Float}


@dataclasses.dataclass
class Air(ndsl.State):
    q: ndsl.Quantity = dataclasses.field(metadata=member(CELLS))
    u: ndsl.Quantity = dataclasses.field(metadata=member([I_DIM, J_INTERFACE_DIM, K_DIM]))
    v: ndsl.Quantity = dataclasses.field(metadata=member([I_INTERFACE_DIM, J_DIM, K_DIM]))


@dataclasses.dataclass
class Work(ndsl.LocalState):
    change: ndsl.Local = dataclasses.field(metadata=member(CELLS))


def tendency(q: FloatField, u: FloatField, v: FloatField, out: FloatField):
    with computation(PARALLEL), interval(...):
        out = u[1, 0, 0] * (q[1, 0, 0] - q[-1, 0, 0]) + v[0, -1, 0] * (q[0, 1, 0] - q[0, -1, 0])


def add(q: FloatField, change: FloatField, dt: Float):
    with computation(PARALLEL), interval(...):
        q += dt * change


class Update(ndsl.NDSLRuntime):
    def __init__(self, stencils, quantities):
        super().__init__(stencils)
        self.add = stencils.from_dims_halo(add, CELLS)
        self.half = self.make_local(quantities, CELLS)

    def __call__(self, q, work, dt):
        self.half[:] = 0.0
        self.add(self.half, work.change, 0.5)
        self.add(q, self.half, dt=dt)


class Core(ndsl.NDSLRuntime):
    def __init__(self, stencils, quantities, comm, air):
        super().__init__(stencils)
        self.tendency = stencils.from_dims_halo(tendency, CELLS)
        self.update, self.work = Update(stencils, quantities), Work.make_locals(quantities)
        q, u, v = ([quantities.get_quantity_halo_spec(each.dims, 2)] for each in (air.q, air.u, air.v))
        self.scalars = ndsl.WrappedHaloUpdater(comm.get_scalar_halo_updater(q), air, ["q"])
        self.winds = ndsl.WrappedHaloUpdater(comm.get_vector_halo_updater(u, v), air, ["u"], ["v"])
        self.edges = ndsl.WrappedHaloUpdater(None, air, ["u"], ["v"], comm=comm)

    def __call__(self, air, timer, steps):
        self.winds.update()
        for _ in nounroll(range(steps)):
            self.scalars.update()
            with timer.clock("advection"):
                self.tendency(air.q, air.u, air.v, self.work.change)
                ndsl.ndsl_log.debug("half way")
                self.update(air.q, self.work, 0.1)

    def update_from_python(self, air):
        self.update(air.q, self.work, 0.2)

    def give_away(self):
        return self.work


def transport(core, air, steps):
    core.edges.interface()
    core.winds.start()
    air.u.field[:] *= air.u.field[:]  # The values have been taken.
    core.winds.wait()
    core(air, core.timer, steps)


def check_derivatives(core, air, world, rng):
    """The effects are those of NDSL's own messages, and the dot-product test holds over all ranks."""
    fields = {f"air.{name}": getattr(air, name)[:] for name in "quv"}
    start, tangents, weights = ({path: rng.random(x.shape) for path, x in fields.items()} for _ in range(3))

    def run(function, step=0.0, **seeds):
        for path, values in fields.items():
            values[...] = start[path] + step * tangents[path]
        found = function(core, air, 2, **seeds)
        return found and found[1], {path: values.copy() for path, values in fields.items()}

    def product(first, second):
        return sum(world.allgather(sum(np.vdot(first[path], second[path]) for path in fields)))

    core.timer = Timer()
    (_, expected), (_, moved) = run(transport), run(transport, 1e-7)
    changes, effects = run(it.jvp(transport), tangents=tangents)
    np.testing.assert_equal(effects, expected)
    gradients, effects = run(it.vjp(transport, list(fields)), cotangents=weights)
    np.testing.assert_equal(effects, expected)
    for path in fields:
        np.testing.assert_allclose(changes[path], (moved[path] - expected[path]) / 1e-7, atol=1e-5)
    assert np.isclose(product(changes, weights), product(gradients, tangents), rtol=1e-12)


def main(mode):
    backend = (
        ndsl.Backend("st:numpy:cpu:IJK") if mode == "numpy" else plugin.backend("cpu", mode == "orchestrated")
    )
    assert ndsl.Backend(str(backend)) == backend
    world, tile = ndsl.MPIComm(), ndsl.TilePartitioner((1, 1))
    comm = ndsl.CubedSphereCommunicator(world, ndsl.CubedSpherePartitioner(tile))
    sizer = ndsl.SubtileGridSizer.from_tile_params(6, 6, 3, 2, (1, 1), tile_partitioner=tile, backend=backend)
    config = ndsl.StencilConfig(compilation_config=ndsl.CompilationConfig(backend, rebuild=False))
    stencils = ndsl.StencilFactory(config, ndsl.GridIndexing.from_sizer_and_communicator(sizer, comm))
    quantities = ndsl.QuantityFactory(sizer, backend=backend)
    air, timer, rng = Air.zeros(quantities), Timer(), np.random.default_rng(comm.rank)
    for each in (air.q, air.u, air.v):
        each.field[:] = rng.random(each.extent)
    core = Core(stencils, quantities, comm, air)
    core(air, timer, 2)
    core.update_from_python(air)
    air.q.swap_buffer(quantities.from_array(air.q[:], CELLS, "1")[:])
    core(air, timer, 3)
    assert timer.hits == {"advection": 5}
    with pytest.raises(RuntimeError, match="Forbidden Local access"):
        core.update(air.q, core.give_away(), 0.1)
    if mode == "stencils":
        assert "tendency" in stencils.exec_report() and "tendency" in stencils.build_report("parse_time")
    if mode == "orchestrated":
        lowered = it.program(core, strict=True).lower(air, timer, 2)
        assert {callback.name for callback in lowered.callbacks} == {"update", "__enter__", "__exit__"}
    digests = world.allgather(
        b"".join(np.ascontiguousarray(each[:8, :8, :3]).tobytes() for each in (air.q, air.u, air.v))
    )
    if comm.rank == 0:
        print("digest", hashlib.sha256(b"".join(digests)).hexdigest())
    if mode != "numpy":
        check_derivatives(core, air, world, rng)


if __name__ == "__main__":
    warnings.simplefilter("error", it.IsotachWarning)
    main(sys.argv[1])
