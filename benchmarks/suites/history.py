"""A record of `it.History` beside netCDF4 writing and flushing the same values in the same way."""

import importlib.util
import itertools
import tempfile
from pathlib import Path

import numpy as np

import isotach as it
from benchmarks.harness import Ratio, Table, race

SIZES = {"tiny": (16, 16, 4), "small": (128, 128, 40), "large": (405, 405, 40)}
NAMES = ("t", "u", "v", "q")


def fields(shape):
    """Smooth, with noise in the last digits, as a model's are."""
    factory, rng = it.QuantityFactory(shape), np.random.default_rng(0)
    i, j, k = np.indices(shape, sparse=True)
    wave = 280 + np.sin(i / 20) * np.cos(j / 15) - 0.5 * k
    return {name: factory.from_array(wave + 1e-3 * rng.random(shape), ("i", "j", "k"), "K") for name in NAMES}


def by_hand(file, like, state, level):
    for name, dimension in like.dimensions.items():
        file.createDimension(name, None if dimension.isunlimited() else len(dimension))
    file.createVariable("time", "f8", ("time",))
    for name in state:
        packing = {"compression": "zlib" if level else None, "complevel": level}
        file.createVariable(name, "f8", like[name].dimensions, chunksizes=like[name].chunking(), **packing)
    file.set_auto_maskandscale(False)

    def write():
        record = len(file["time"])
        file["time"][record] = record
        for name, quantity in state.items():
            file[name][record] = quantity.field.T
        file.sync()

    return write


def compare(table, shape, level, options):
    import netCDF4

    state, times, row = fields(shape), itertools.count(), f"{'x'.join(map(str, shape))}, level {level}"
    with tempfile.TemporaryDirectory() as folder, netCDF4.Dataset(Path(folder, "theirs.nc"), "w") as theirs:
        history = it.History(Path(folder, "ours.nc"), compression=level)
        history.write(state, next(times))
        with netCDF4.Dataset(Path(folder, "ours.nc")) as ours:
            peer = by_hand(theirs, ours, state, level)
            peer()
            table.check(
                row, *({name: np.asarray(file[name][0]) for name in NAMES} for file in (ours, theirs))
            )
        if spent := race({"isotach": lambda: history.write(state, next(times)), "netCDF4": peer}, options):
            ratio = Ratio(spent["isotach"] / spent["netCDF4"])
            table.add(row, spent | {"fixed cost" if shape == SIZES["tiny"] else "ours over theirs": ratio})


def run(options):
    table = Table(f"History: one record of {len(NAMES)} fields, by level of compression")
    if not importlib.util.find_spec("h5py"):
        table.notes.append("needs the extra netcdf")
    elif options.select(["history"]):
        for size, level in itertools.product(options.select_sizes(SIZES), (1, 0)):
            compare(table, SIZES[size], level, options)
    table.target("History over netCDF4's own time, worst", table.most("ours over theirs"), at_most=1.2)
    yield table
