"""Sound waves on a periodic square, by a nodal discontinuous Galerkin method on triangles.

    python examples/wave_dg.py [--order 3] [--cells 16]
    mpiexec -n 4 python examples/wave_dg.py

One Runge-Kutta step is recorded on lazy arrays and compiled, messages and all. The same functions also
run on plain NumPy arrays.
"""

import argparse
import math
from dataclasses import dataclass

import numpy as np

from isotach import lazy
from isotach.distributed.comm import communicator

FIELDS = ("p", "u", "v")


@dataclass
class Triangle:
    """Polynomials of one order on the triangle (0, 0), (1, 0), (0, 1), by their values at its nodes."""

    nodes: np.ndarray  # (node, 2)
    faces: np.ndarray  # (face, point): the nodes along each face, anticlockwise
    mass: np.ndarray  # (node, node)
    d_dr: np.ndarray  # (node, node)
    d_ds: np.ndarray
    lift: np.ndarray  # (node, face, point)


def triangle(order):
    powers = [(i, j) for j in range(order + 1) for i in range(order + 1 - j)]
    nodes = np.array(powers) / order
    (a, b), r, s = np.transpose(powers), nodes[:, :1], nodes[:, 1:]
    to_monomials = np.linalg.inv(r**a * s**b)
    integrals = [
        [math.factorial(i + k) * math.factorial(j + m) / math.factorial(i + j + k + m + 2) for k, m in powers]
        for i, j in powers
    ]
    mass = to_monomials.T @ integrals @ to_monomials
    d_dr = a * r ** np.maximum(a - 1, 0) * s**b @ to_monomials
    d_ds = b * r**a * s ** np.maximum(b - 1, 0) @ to_monomials

    along = np.arange(order + 1)
    faces = np.array([[powers.index(at) for at in ((t, 0), (order - t, t), (0, order - t))] for t in along]).T
    on_edge = np.linalg.inv(np.vander(along / order, increasing=True))
    edge_mass = on_edge.T @ (1 / (along[:, None] + along + 1)) @ on_edge
    return Triangle(nodes, faces, mass, d_dr, d_ds, np.linalg.inv(mass)[:, faces] @ edge_mass)


def periodic_mesh(cells):
    """The corners of each triangle, and for each of its faces the number of the same face next door."""
    squares = np.indices((cells, cells)).reshape(2, -1).T
    halves = np.array([[(0, 0), (1, 0), (1, 1)], [(0, 0), (1, 1), (0, 1)]])
    corners = (squares[:, None, None] + halves).reshape(-1, 3, 2)
    start = (corners % cells) @ (cells, 1)
    end = np.roll(start, -1, axis=1)
    edges, reverses = (start * cells**2 + end).ravel(), (end * cells**2 + start).ravel()
    by_edge = np.argsort(edges)
    return corners / cells, by_edge[np.searchsorted(edges, reverses, sorter=by_edge)].reshape(-1, 3)


class Space:
    """One rank's share of the mesh: a run of whole triangles."""

    def __init__(self, order, cells, rank=0, ranks=1):
        if order < 1 or cells < 3:
            raise ValueError("the order must be at least 1, with at least 3 cells along a side")
        self.shape = shape = triangle(order)
        corners, across = periodic_mesh(cells)
        owner = np.arange(len(corners)) * ranks // len(corners)
        corners = corners[owner == rank]
        sides = np.roll(corners, -1, axis=1) - corners
        axes = np.stack([sides[:, 0], -sides[:, 2]], axis=1)
        self.x, self.y = np.moveaxis(corners[:, :1] + shape.nodes @ axes, -1, 0)
        self.jacobian = np.linalg.det(axes)
        (self.rx, self.sx), (self.ry, self.sy) = np.moveaxis(np.linalg.inv(axes), 0, -1)[..., None].copy()
        length = np.hypot(sides[..., :1], sides[..., 1:])
        self.nx, self.ny = sides[..., 1:] / length, -sides[..., :1] / length
        self.scale = 0.5 * length / self.jacobian[:, None, None]
        self._connect(across, owner, rank)

    def _connect(self, across, owner, rank):
        """Number each face point's twin among this rank's nodes, followed by each neighbour's ghosts."""
        count = len(self.shape.nodes)
        twins = across[..., None] // 3 * count + self.shape.faces[across % 3, ::-1]
        holder, mine = owner[twins // count], owner == rank
        first, ghosts = np.argmax(mine) * count, self.x.size
        self.twins = (twins[mine] - first).astype(np.int32)
        # For each neighbouring rank: the nodes that it needs, and how many it sends.
        self.neighbours = {}
        for other in np.unique(holder[mine][holder[mine] != rank]).tolist():
            theirs = holder[mine] == other
            self.twins[theirs] = ghosts + np.arange(theirs.sum())
            ghosts += theirs.sum()
            wanted = twins[owner == other][holder[owner == other] == rank]
            self.neighbours[other] = (wanted - first, theirs.sum())


def with_ghosts(space, field, tag):
    """The field's own nodes, followed by those that other ranks hold."""
    own, ghosts = field.reshape(-1), {}
    for other, (wanted, count) in space.neighbours.items():
        ghosts[other] = lazy.receive(source=other, tag=tag, shape=(count,), dtype=field.dtype)
        own = lazy.send(own[wanted], dest=other, tag=tag, attach_to=own)
    return np.concatenate([own, *(ghosts[other] for other in sorted(ghosts))]) if ghosts else own


def tendencies(space, state, stage, xp=np):
    """dp/dt = -div(u, v) and d(u, v)/dt = -grad p, with an upwind flux."""
    shape = space.shape

    def derivative(matrix, field):
        return xp.einsum("ij,ej->ei", matrix, field, optimize=True)

    def lifted(flux):
        return xp.einsum("ifp,efp->ei", shape.lift, flux, optimize=True)

    def jump(name):
        return state[name][:, shape.faces] - with_ghosts(space, state[name], (stage, name))[space.twins]

    p, u, v = state["p"], state["u"], state["v"]
    flux = space.scale * (space.nx * jump("u") + space.ny * jump("v") - jump("p"))
    p_r, p_s = derivative(shape.d_dr, p), derivative(shape.d_ds, p)
    divergence = derivative(shape.d_dr, space.rx * u + space.ry * v)
    divergence = divergence + derivative(shape.d_ds, space.sx * u + space.sy * v)
    return {
        "p": lifted(flux) - divergence,
        "u": -lifted(space.nx * flux) - (space.rx * p_r + space.sx * p_s),
        "v": -lifted(space.ny * flux) - (space.ry * p_r + space.sy * p_s),
    }


def step(space, state, dt, xp=np):
    """One step of the Runge-Kutta method that is of fourth order for linear equations."""
    latest = state
    for stage in (4, 3, 2, 1):
        rate = tendencies(space, latest, stage, xp)
        latest = {name: state[name] + dt / stage * rate[name] for name in FIELDS}
    return latest


def step_graph(space):
    state = {name: lazy.placeholder(name, space.x.shape, np.float64) for name in FIELDS}
    return step(space, state, lazy.placeholder("dt", (), np.float64))


def plane_wave(space, time):
    p = np.sin(2 * np.pi * (space.x + space.y - math.sqrt(2) * time))
    return {"p": p, "u": p / math.sqrt(2), "v": p / math.sqrt(2)}


def solve(order, cells, end=0.25, comm=None, backend="cpu"):
    """This rank's final state, and the L2 error of the pressure over the whole square."""
    comm = communicator(comm)
    space = Space(order, cells, comm.Get_rank(), comm.Get_size())
    advance = lazy.compile(step_graph(space), comm, backend=backend)
    steps = math.ceil(end * cells * (order + 1) ** 2 * 1.5)
    state = plane_wave(space, 0.0)
    for _ in range(steps):
        state = advance(**state, dt=end / steps)
    error = state["p"] - plane_wave(space, end)["p"]
    squared = np.einsum("e,ei,ij,ej->", space.jacobian, error, space.shape.mass, error)
    return state, math.sqrt(math.fsum(comm.allgather(squared)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--order", type=int, default=3)
    parser.add_argument("--cells", type=int, default=16, help="squares along a side of the coarser mesh")
    options = parser.parse_args()
    coarse, fine = (solve(options.order, cells)[1] for cells in (options.cells, 2 * options.cells))
    if communicator().Get_rank() == 0:
        print(f"error {coarse:.3e}, and {fine:.3e} at half the spacing: order {math.log2(coarse / fine):.2f}")


if __name__ == "__main__":
    main()
