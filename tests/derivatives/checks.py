"""The dot-product test, differences, and the effects of a call, for any function and its arguments."""

import contextlib
import copy
import inspect
import io
import re

import numpy as np
import pytest

import isotach as it
from isotach import labels
from isotach.ir.verify import verify
from tests.program.harness import snapshot
from tests.program.random_programs import load


class Case:
    """`make()` gives the same keywords afresh. Paths are read as the Python expressions that they are."""

    def __init__(self, function, make, wrt, backend="numpy", plain=None, seed=0, **options):
        self.function, self.make, self.wrt, self.plain = function, make, wrt, plain or function
        self.jvp, self.vjp = (
            it.jvp(function, backend=backend),
            it.vjp(function, wrt, backend=backend, **options),
        )
        self.rng, self.backend, self.has_second = np.random.default_rng(seed), backend, seed % 3 == 1

    def like(self, value):
        if isinstance(value, tuple | list | dict):
            items = {key: self.like(item) for key, item in members(value)}
            return items if isinstance(value, dict) else type(value)(items.values())
        if value is None:
            return None
        value = labels.array_of(value)
        drawn = self.rng.uniform(-1, 1, value.shape) + 1j * self.rng.uniform(-1, 1, value.shape)
        drawn = np.asarray(drawn if value.dtype.kind == "c" else drawn.real, value.dtype)
        return drawn if value.shape else drawn[()]

    def run(self, function, keywords=None, **seeds):
        """The result, what else the function gives, all its effects, and the arguments."""
        keywords, printed = keywords or self.make(), io.StringIO()
        with contextlib.redirect_stdout(printed), np.errstate(all="ignore"):
            found = function(**keywords, **seeds)
        result, more = found if seeds else (found, None)
        return result, more, (printed.getvalue(), snapshot((result, *keywords.values()), {})), keywords

    def check(self, tolerance=1e-11, step=1e-6, same_effects=True):
        """Says whether the outputs were smooth enough for differences to agree."""
        tangents = {path: self.like(find(self.make(), path)) for path in self.wrt}
        expected = self.run(self.plain)[2]
        verify(self.jvp.lower(**self.make(), tangents=tangents).program)
        _, changes, effects, _ = self.run(self.jvp, tangents=tangents)
        assert effects == expected or not same_effects
        if not np.isfinite(product(changes, changes)[0]):
            return False
        cotangents = {path: self.like(change) for path, change in changes.items()}
        verify(self.vjp.lower(**self.make(), cotangents=cotangents).program)
        _, gradients, effects, _ = self.run(self.vjp, cotangents=cotangents)
        assert effects == expected or not same_effects
        (forward, size), (backward, other) = product(changes, cotangents), product(gradients, tangents)
        assert abs(forward - backward) <= tolerance * (size + other), (forward, backward)
        if self.has_second:
            self.check_at_zero(cotangents, gradients, tolerance)
        return step and self.agrees_with_differences(tangents, changes, step)

    def check_at_zero(self, cotangents, gradients, tolerance):
        """The adjoint is linear in its cotangents, so its own derivative by them is the same at zero."""
        if any(isinstance(value, tuple | list | dict) for value in cotangents.values()):
            return
        tangents = {f"cotangents[{path!r}]": value for path, value in cotangents.items()}
        zeros = {path: np.zeros_like(value) for path, value in cotangents.items()}
        with contextlib.suppress(it.CompileError):
            second = it.jvp(self.vjp, backend=self.backend)
            found = self.run(second, tangents=tangents, cotangents=zeros)[1]["return"][1]
            size = np.sqrt(product(gradients, gradients)[1])
            for ours, expected in together(found, gradients):
                np.testing.assert_allclose(ours, expected, atol=100 * tolerance * size)

    def moved(self, tangents, by, paths):
        keywords = self.make()
        for path, tangent in tangents.items():
            if isinstance(value := find(keywords, path), float):
                exec(f"{path} = moved", {"moved": value + by * float(tangent)}, keywords)
            else:
                labels.array_of(value)[...] += by * tangent
        result = self.run(self.plain, keywords)[0]
        return {path: result if path == "return" else find(keywords, path) for path in paths}

    def agrees_with_differences(self, tangents, changes, step):
        low, middle, high = (self.moved(tangents, by, changes) for by in (-step, 0.0, step))
        is_smooth = True
        for change, *values in together(changes, low, middle, high):
            if len({value.shape for value in values}) > 1:
                return False
            with np.errstate(all="ignore"):
                left, right = (values[1] - values[0]) / step, (values[2] - values[1]) / step
                slack = 1e-4 * (abs(left) + abs(right)) + 1e-5 * (1 + abs(values[1]))
                smooth = abs(left - right) < slack
                # Where both sides agree, a kink can still hide: min(x, -x) + abs(x) has two that cancel.
                assert (abs(change - (left + right) / 2) < 10 * slack)[smooth].all(), (change, left, right)
            is_smooth &= bool(smooth.all())
        return is_smooth


def find(keywords, path):
    return eval(path, {}, keywords)


def members(value):
    return value.items() if isinstance(value, dict) else enumerate(value)


def together(first, *others):
    """The arrays at the same places of several nests."""
    if isinstance(first, tuple | list | dict):
        for key, item in members(first):
            inner = (
                other[key] if isinstance(other, tuple | list | dict) else getattr(other, key)
                for other in others
            )
            yield from together(item, *inner)
    elif first is not None:
        yield [np.asarray(labels.array_of(value)) + np.float64(0) for value in (first, *others)]


def product(first, second):
    """The inner product, and that of the magnitudes."""
    pairs = list(together(first, second))
    return sum(np.vdot(a, b).real for a, b in pairs), sum(np.vdot(abs(a), abs(b)) for a, b in pairs)


def check(function, wrt=None, backend="numpy", tolerance=1e-11, **keywords):
    """For a smooth function of copies of these arguments; by default, with respect to all that are floats."""
    wrt = wrt or [name for name, value in keywords.items() if np.asarray(value).dtype.kind in "fc"]
    plain = it.program(function, backend=backend) if inspect.isfunction(function) else function
    assert Case(function, lambda: copy.deepcopy(keywords), wrt, backend, plain).check(tolerance)


def function_of(expression, parameters="a, b"):
    modules = sorted(set(re.findall(r"scipy\.\w+", expression)))
    for module in modules:
        pytest.importorskip(module)
    head = "".join(f"import {module}\n" for module in ("math", "numpy as np", *modules))
    return load(f"{head}def f({parameters}):\n    return {expression}\n", f"<{expression}>")["f"]


def drawn(*shape, seed=0, kind=float):
    parts = np.random.default_rng([seed, *shape]).uniform(0.2, 0.9, (2, *shape))
    return parts[0] + 1j * parts[1] if kind is complex else parts[0]
