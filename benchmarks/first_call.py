"""Timings of a process that has just started. So nothing is imported here until the clock runs."""

import importlib
import os
import sys
import time

ORIGIN = (3, 3, 0)
DOMAIN = (12, 12, 10)


def _imported(module, folder):
    sys.path.insert(0, folder)
    return importlib.import_module(module)


def processor_time(name, *arguments):
    """That of this process and its compilers, from its start until the function of this name has returned."""
    globals()[name](*arguments)
    return sum(os.times()[:4])


def results(module, folder, names, backend):
    """Seconds for importing a module like `stencils.py`, and then from definitions to first results."""
    start = time.perf_counter()
    definitions = _imported(module, folder)
    imported = time.perf_counter()
    for name in names:
        case = definitions.CASES[name]
        # GT4Py files its builds under the module in this name, where the other suites have left them.
        stencil = definitions.gtscript.stencil(
            backend, case.definition, name=f"benchmarks.peers.gt4py.{name}"
        )
        stencil(**case.arrays(DOMAIN), **case.scalars, origin=ORIGIN, domain=DOMAIN)
    return {"import": imported - start, "results": time.perf_counter() - imported}


def gt4py_numpy_build(module, folder):
    definition = _imported(module, folder).physics
    from gt4py.cartesian import gtscript

    start = time.perf_counter()
    gtscript.stencil("numpy", definition)
    return time.perf_counter() - start


def stages(module, folder, native, primer=None):
    """Seconds from the definition of `physics` to the end of each stage. An untimed primer goes first."""
    import numpy as np

    import isotach as it

    if primer:
        stages(primer, folder, native=False)
    definition = _imported(module, folder).physics
    fields = {name: it.storage.full(DOMAIN, 0.5, dtype=np.float64) for name in definition.__annotations__}
    start, ends = time.perf_counter(), {}
    lowered = it.stencil(definition).lower(**fields)
    ends["front end"] = time.perf_counter() - start
    assert lowered.kernels
    ends["passes"] = time.perf_counter() - start
    assert lowered.source
    ends["C source"] = time.perf_counter() - start
    if native:
        lowered.compile()
        ends["native code"] = time.perf_counter() - start
    return ends


def compiled(module, folder):
    """Build `physics` by calling it."""
    import numpy as np

    import isotach as it

    definition = _imported(module, folder).physics
    fields = {name: it.storage.full(DOMAIN, 0.5, dtype=np.float64) for name in definition.__annotations__}
    it.stencil(definition)(**fields)
    return True


def seeded_air(generated):
    import numpy as np

    import isotach as it

    air, rng = generated.Air.zeros(it.QuantityFactory(DOMAIN, halo=ORIGIN[0])), np.random.default_rng(0)
    for quantity in vars(air).values():
        quantity.data[...] = rng.random(quantity.data.shape)
    return air


def model(module, folder, output, stencil=None):
    """Seconds to the end of a generated model's first step, whose fields are saved.

    Given the name of a stencil, it also counts the kernels, and those that hold that stencil.
    """
    start = time.perf_counter()
    import numpy as np

    import isotach as it

    generated = _imported(module, folder)
    air = seeded_air(generated)
    step = it.program(generated.Model(DOMAIN), strict=True)
    step(air, 1)
    facts = {"seconds": time.perf_counter() - start}
    np.save(output, [quantity.data for quantity in vars(air).values()])
    if stencil:
        from isotach.ir import visit

        code = getattr(generated, stencil).__code__
        lines = {line for _, _, line in code.co_lines()}
        lowering = step.lower(air, 1).compilation.lowering()
        places = [[lowering.origin(stmt.loc) for stmt in visit.statements(k.body)] for k in lowering.kernels]
        facts["kernels"] = len(places)
        facts["holders"] = sum(any(place and place.line in lines for place in held) for held in places)
    return facts
