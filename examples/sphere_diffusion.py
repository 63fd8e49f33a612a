"""Diffusion on a sphere, by finite volumes on an icosahedral mesh.

    python examples/sphere_diffusion.py [--refinements 5] [--picture sphere.png]

Each vertex owns a hexagon, but for the twelve corners of the icosahedron. Those own pentagons, so their
sixth neighbour is missing, and the neighbour sum skips it.
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np

import isotach as it
from isotach import mesh
from isotach.mesh import Dimension, DimensionKind, Dims, Field, FieldOffset, field_operator, neighbor_sum

Vertex, Edge = Dimension("Vertex"), Dimension("Edge")
V2EDim, E2VDim = Dimension("V2E", DimensionKind.LOCAL), Dimension("E2V", DimensionKind.LOCAL)
V2E = FieldOffset("V2E", source=Edge, target=(Vertex, V2EDim))
E2V = FieldOffset("E2V", source=Vertex, target=(Edge, E2VDim))


@field_operator
def diffuse(
    heat: Field[Dims[Vertex], float],
    conductance: Field[Dims[Edge], float],
    direction: Field[Dims[Vertex, V2EDim], float],
    area: Field[Dims[Vertex], float],
    dt: float,
) -> Field[Dims[Vertex], float]:
    flux = conductance * (heat(E2V[1]) - heat(E2V[0]))
    return heat + dt * neighbor_sum(direction * flux(V2E), axis=V2EDim) / area


@dataclass
class Sphere:
    points: np.ndarray
    triangles: np.ndarray
    conductance: np.ndarray  # the length of the wall between two vertices, over their distance
    direction: np.ndarray  # 1 where an edge leaves the vertex, -1 where it arrives
    area: np.ndarray
    tables: dict

    @property
    def stable_step(self):
        """For a diffusivity of 1."""
        ends = self.tables["E2V"].ndarray
        return 0.5 * (self.area / np.bincount(ends.ravel(), self.conductance.repeat(2))).min()


@it.program
def advance(heat, sphere, dt, steps):
    for _ in range(steps):
        diffuse(
            heat,
            sphere.conductance,
            sphere.direction,
            sphere.area,
            dt,
            out=heat,
            offset_provider=sphere.tables,
        )


def icosahedron():
    golden = (1 + 5**0.5) / 2
    points = np.array([np.roll([0, a, b * golden], n) for n in range(3) for a in (1, -1) for b in (1, -1)])
    adjacent = np.isclose(np.linalg.norm(points[:, None] - points, axis=2), 2)
    corners = itertools.combinations(range(12), 3)
    return points, np.array([(a, b, c) for a, b, c in corners if adjacent[[a, b, c], [b, c, a]].all()])


def edges_of(triangles):
    """Each edge's two vertices, and for each corner of a triangle the edge that faces it."""
    pairs = np.sort(triangles[:, [[1, 2], [2, 0], [0, 1]]].reshape(-1, 2))
    ends, facing = np.unique(pairs, axis=0, return_inverse=True)
    return ends, facing.reshape(-1, 3)


def triangulate(refinements):
    points, triangles = icosahedron()
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    for _ in range(refinements):
        ends, facing = edges_of(triangles)
        nodes = np.hstack([triangles, len(points) + facing])
        triangles = nodes[:, [[0, 5, 4], [1, 3, 5], [2, 4, 3], [3, 4, 5]]].reshape(-1, 3)
        middles = points[ends].sum(axis=1)
        points = np.vstack([points, middles / np.linalg.norm(middles, axis=1, keepdims=True)])
    return points, triangles


def make_sphere(refinements):
    points, triangles = triangulate(refinements)
    ends, facing = edges_of(triangles)
    a, b = (points[np.roll(triangles, shift, axis=1)] - points[triangles] for shift in (1, -1))
    cotangents = (a * b).sum(axis=2) / np.linalg.norm(np.cross(a, b), axis=2)
    conductance = np.bincount(facing.ravel(), cotangents.ravel() / 2)
    squares = ((points[ends[:, 0]] - points[ends[:, 1]]) ** 2).sum(axis=1)
    area = np.bincount(ends.ravel(), (conductance * squares / 4).repeat(2))

    order = np.argsort(ends.ravel(), kind="stable")
    vertex = ends.ravel()[order]
    slot = np.arange(len(order)) - np.searchsorted(vertex, vertex)
    v2e, direction = np.full((len(points), 6), -1), np.zeros((len(points), 6))
    v2e[vertex, slot], direction[vertex, slot] = order // 2, 1 - 2 * (order % 2)
    tables = {
        "V2E": mesh.as_connectivity([Vertex, V2EDim], Edge, v2e, mesh.int32),
        "E2V": mesh.as_connectivity([Edge, E2VDim], Vertex, ends, mesh.int32),
    }
    return Sphere(points, triangles, conductance, direction, area, tables)


def run(heat, sphere, duration):
    steps = int(np.ceil(duration / sphere.stable_step))
    advance(heat, sphere, duration / steps, steps)


def draw(sphere, frames, path):
    from matplotlib.figure import Figure

    def facing(points, triangles):
        return points[:, 0], points[:, 1], triangles[points[triangles, 2].mean(axis=1) > 0]

    pentagons = sphere.points[:12][sphere.points[:12, 2] > 0.1]
    figure = Figure(figsize=(3 * len(frames) + 0.8, 3.2), layout="constrained")
    for axes, (time, heat) in zip(figure.subplots(1, len(frames)), frames.items(), strict=True):
        front = facing(sphere.points, sphere.triangles)
        image = axes.tripcolor(*front, heat, shading="gouraud", cmap="plasma", vmin=0, vmax=1)
        axes.triplot(*facing(*triangulate(3)), color="black", linewidth=0.3, alpha=0.4)
        axes.plot(*pentagons[:, :2].T, "p", color="white", markeredgecolor="black", markersize=8)
        axes.set(aspect="equal", title=f"t = {time:g}")
        axes.set_axis_off()
    figure.colorbar(image, ax=figure.axes, shrink=0.8, label="heat")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--refinements", type=int, default=5, help="times to split each triangle in four")
    parser.add_argument("--picture", metavar="FILE", help="draw the result (needs matplotlib)")
    options = parser.parse_args()
    sphere = make_sphere(options.refinements)
    x, y, _ = sphere.points.T
    heat = (np.sin(9 * np.hypot(x - 0.3, y - 0.2) + np.arctan2(y - 0.2, x - 0.3)) > 0).astype(float)
    frames = {}
    for start, stop in itertools.pairwise([0, 0, 0.003, 0.015]):
        if stop > start:
            run(heat, sphere, stop - start)
        frames[stop] = heat.copy()
        print(f"t = {stop:<6g} total {heat @ sphere.area:.12f}   range {heat.min():.3f} to {heat.max():.3f}")
    if options.picture:
        draw(sphere, frames, options.picture)


if __name__ == "__main__":
    main()
