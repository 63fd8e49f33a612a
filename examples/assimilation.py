"""4D-Var: recover the shallow-water model's initial state from later observations.

    python -m examples.assimilation

The truth is a pair of jets that have rolled up into vortices, and the first guess is the same jets, straight.
Stations report depth and wind, with noise, every two hours. SciPy's L-BFGS lowers the misfit, with gradients
that Isotach takes of the unchanged model. It needs SciPy and matplotlib, which `make test` installs.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.progress import Progress
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize

import isotach as it
from examples import shallow_water as sw
from isotach.distributed import Decomposition
from isotach.distributed.comm import SingleRank

HOURS_BETWEEN_REPORTS, REPORTS, CELLS_BETWEEN_STATIONS = 2, 4, 4
# Standard deviations of h, u and v: in the observations, and in the first guess.
NOISE, DOUBT = np.array([1.0, 0.3, 0.3]), np.array([30.0, 10.0, 10.0])
CORRELATION_LENGTH = 1.3e5  # m
FIELDS = ("fluid.h", "fluid.winds.u", "fluid.winds.v")


class Experiment:
    """A state is h, u and v in one array."""

    def __init__(self, shape, backend="cpu"):
        self.grid = Decomposition(shape, sw.HALO, sw.PERIODIC["periodic"], SingleRank())
        self.model, self.fluid = sw.ShallowWater(self.grid, backend), sw.jets(self.grid)
        self.steps = math.ceil(HOURS_BETWEEN_REPORTS * 3600 / self.model.longest_step)
        self.dt = HOURS_BETWEEN_REPORTS * 3600 / self.steps
        self.cells = (*(slice(sw.HALO, sw.HALO + size) for size in shape), 0)
        self.stations = (*(slice(sw.HALO, sw.HALO + size, CELLS_BETWEEN_STATIONS) for size in shape), 0)
        self.advance = it.program(self.model, backend=backend)
        self.gradient = it.value_and_grad(self.misfit, wrt=FIELDS, backend=backend)

    def state(self, where):
        return np.stack([quantity.data[where] for quantity in sw.arrays(self.fluid)])

    def start_from(self, state):
        for quantity, values in zip(sw.arrays(self.fluid), state, strict=True):
            quantity.data[self.cells] = values

    def observe(self, truth, rng):
        self.start_from(truth)
        reports = []
        for _ in range(REPORTS):
            self.advance(self.fluid, self.steps, self.dt)
            exact = self.state(self.stations)
            reports.append(rng.normal(exact, NOISE[:, None, None]))
        return np.stack(reports)

    def misfit(self, fluid, reports):
        """This is what is differentiated: stencils, halo updates, time loops and all."""
        total = 0.0
        for n in range(len(reports)):
            self.model(fluid, self.steps, self.dt)
            for m, quantity in enumerate(sw.arrays(fluid)):
                total += 0.5 * np.sum(((quantity.data[self.stations] - reports[n, m]) / NOISE[m]) ** 2)
        return total

    def spread(self, control):
        """The square root of the covariance of the first guess's errors. It is its own transpose."""
        width = CORRELATION_LENGTH / self.model.dx
        smooth = gaussian_filter(control.reshape(3, *self.grid.shape), (0, width, width), mode="wrap")
        return 2 * math.sqrt(math.pi) * width * DOUBT[:, None, None] * smooth

    def analyse(self, guess, reports, iterations):
        """The state that best fits both the first guess and the reports, and each iteration's cost."""

        def cost(control):
            self.start_from(guess + self.spread(control))
            misfit, gradients = self.gradient(self.fluid, reports)
            by_state = np.stack([gradients[path][self.cells] for path in FIELDS])
            return misfit + 0.5 * control @ control, self.spread(by_state).ravel() + control

        with Progress() as progress:
            task = progress.add_task("Compiling", total=iterations)
            costs = [cost(np.zeros(guess.size))[0]]

            def report(intermediate_result):
                costs.append(intermediate_result.fun)
                progress.update(task, advance=1, description=f"Cost {costs[-1]:.4g}")
                if len(costs) % 20 == 1:
                    print(f"iteration {len(costs) - 1:3}: cost {costs[-1]:.4g}")

            options = {"maxiter": iterations}
            best = minimize(
                cost, np.zeros(guess.size), jac=True, method="L-BFGS-B", callback=report, options=options
            )
        return guess + self.spread(best.x), costs

    def vorticity(self, state):
        self.start_from(state)
        self.advance(self.fluid, 0, self.dt)
        return self.model.diagnostics.vorticity.field[:, :, 0].T / sw.CORIOLIS


def draw(pictures, costs, path):
    figure = Figure(figsize=(11, 6), layout="constrained")
    *maps, chart = figure.subplots(2, 2).flat
    for axes, (title, vorticity) in zip(maps, pictures.items(), strict=True):
        extent = (0, sw.LENGTH / 1e3, 0, sw.LENGTH / 1e3 * vorticity.shape[0] / vorticity.shape[1])
        image = axes.imshow(vorticity, "RdBu_r", vmin=-1, vmax=1, origin="lower", extent=extent)
        axes.set(title=title, xlabel="km", ylabel="km")
    figure.colorbar(image, ax=[*maps, chart], label="initial relative vorticity / f", shrink=0.7, pad=0.02)
    chart.semilogy(costs)
    chart.set(title="L-BFGS", xlabel="iteration", ylabel="cost")
    figure.savefig(path, dpi=90)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, nargs=2, default=(160, 80), metavar=("NX", "NY"), help="cells")
    parser.add_argument("--iterations", type=int, default=100)
    parser.add_argument("--output", type=Path, default=Path("output"), metavar="FOLDER")
    options = parser.parse_args(arguments)
    if options.iterations < 1:
        parser.error("--iterations must be one or more")
    try:
        experiment = Experiment(options.size)
    except ValueError as error:
        parser.error(str(error))

    guess = experiment.state(experiment.cells)
    experiment.advance(experiment.fluid, round(4 * sw.DAY / experiment.dt), experiment.dt)
    truth = experiment.state(experiment.cells)
    reports = experiment.observe(truth, np.random.default_rng(0))
    analysis, costs = experiment.analyse(guess, reports, options.iterations)

    states = {"Truth": truth, "First guess": guess, "Analysis": analysis}
    for name in ("First guess", "Analysis"):
        h, u, v = np.sqrt(np.mean((states[name] - truth) ** 2, axis=(1, 2)))
        print(f"{name}: root-mean-square error {h:.2f} m in depth, {math.hypot(u, v):.2f} m/s in wind")
    options.output.mkdir(parents=True, exist_ok=True)
    picture = options.output / "assimilation.png"
    draw({name: experiment.vorticity(state) for name, state in states.items()}, costs, picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
