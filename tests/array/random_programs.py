"""Seeded random NumPy programs. Each line is tried on real arrays as it is drawn, and kept if it runs.

They use only operations whose every bit is defined, and dwell on views, overlap, broadcasting and promotion.
"""

import random
import warnings

import numpy as np

DTYPES = ("float64", "float64", "float32", "int64", "int32", "int8", "uint8", "uint16", "bool", "complex128")
NUMBERS = (
    "2",
    "-1",
    "3",
    "0.5",
    "-1.25",
    "k",
    "x",
    "True",
    "np.float32(1.5)",
    "np.int16(3)",
    "np.float64(2)",
)
BOUNDS = ("", "", "", "1", "-1", "2", "-2", "k", "-k", "40", "-40")
_MOST_ELEMENTS = 3000


def arguments(seed, n=4, m=6, layout="C"):
    """Arrays in the layout "C", "F", "strided", or "shared", where several are views of one."""
    rng = np.random.default_rng(seed)
    dtypes = random.Random(seed).choices(DTYPES, k=3)

    def array(shape, dtype):
        values = rng.uniform(-6, 6, shape)
        values = {"b": values > 0, "u": abs(values), "c": values + 1j * rng.random(shape)}.get(
            np.dtype(dtype).kind, values
        )
        if layout != "strided":
            return values.astype(dtype, order="F" if layout == "F" else "C")
        spaced = np.zeros([2 * length for length in shape], dtype)[(slice(None, None, -2),) * len(shape)]
        spaced[...] = values
        return spaced

    given = {
        "a": array((n, m), float),
        "b": array((n, m), float),
        "c": array((n, m), dtypes[0]),
        "d": array((3, n, m), dtypes[1]),
        "e": array((n, n), dtypes[2]),
        "v": array((m,), float),
    }
    if layout == "shared":
        whole = array((n + 1, m), float)
        given |= {"a": whole[1:], "b": whole[:-1, ::-1], "v": whole[1]}
    return given | {"j": rng.integers(-3, 3, 4), "k": 2, "x": 0.75}


class Generator:
    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.seed, self.lines = seed, []
        self.names = self.replay([])

    def replay(self, lines):
        names = {"np": np, **arguments(self.seed)}
        exec("\n".join(lines), names)
        return names

    def value(self, source):
        return eval(source, self.names)

    def pick(self, *options):
        return self.draw.choice(options)

    def arrays(self):
        return [name for name, value in self.names.items() if isinstance(value, np.ndarray) and name != "j"]

    def slice(self):
        step = self.pick("", "", "", "", ":-1", ":2", ":-2", ":k")
        return f"{self.pick(*BOUNDS)}:{self.pick(*BOUNDS)}{step}"

    def view(self, source):
        rank = np.ndim(self.value(source))
        if self.draw.random() < 0.55:
            items = [
                self.pick(":", self.slice(), self.slice(), self.pick("0", "-1", "k", "None, :"))
                for _ in range(self.draw.randint(1, rank))
            ]
            return f"{source}[{self.pick('', '', '..., ')}{', '.join(items)}]"
        form = self.pick(
            *("{}.T", "{}.T", "np.flip({}, {axis})", "np.swapaxes({}, 0, {axis})", "{}.real", "{}[None]"),
            *("{}.reshape(-1)", "{}.ravel()", "{}.reshape(2, -1)", "{}.reshape(-1, order='F')"),
        )
        return form.format(source, axis=self.draw.randrange(-rank, rank))

    def place(self):
        source = self.pick(*self.arrays())
        for _ in range(self.pick(0, 1, 1, 2)):
            source = self.view(source)
        return source

    def like(self, source, depth):
        """An operand that broadcasts with `source`."""
        shape = np.shape(self.value(source))
        for _ in range(self.pick(0, 8, 8, 8)):
            try:
                other = self.pick(self.expression(depth), f"np.flip({source})", f"np.roll({source}, 1, -1)")
                if np.broadcast_shapes(np.shape(self.value(other)), shape) == shape:
                    return other
            except (ValueError, TypeError, IndexError, OverflowError):
                continue
        return self.pick(*NUMBERS)

    def real(self, source):
        return f"({source}).real" if np.iscomplexobj(self.value(source)) else source

    def expression(self, depth):
        if depth <= 0:
            return self.place()
        first = self.expression(depth - 1)
        # Complex products are left out: whether NumPy fuses their multiplications depends on the processor.
        form = self.pick(
            *(
                "({a} + {b})",
                "({b} - {a})",
                "({ra} * {rb})",
                "({ra} / {rb})",
                "({ra} // {rb})",
                "({rb} % {ra})",
            ),
            *(
                "({ra} > {rb})",
                "({a} == {b})",
                "({a} & {b})",
                "({a} ^ {b})",
                "(-{a})",
                "abs({ra})",
                "({ra} ** 2)",
            ),
            *("np.where({ra} > 0, {a}, {b})", "np.maximum({ra}, {rb})", "np.clip({ra}, -1, {rb})"),
            *("np.roll({a}, {shift}, {axis})", "np.concatenate([{a}, np.flip({a})], {axis})", "{a}.copy()"),
            *("np.stack([{a}, {a} + {b}], {axis})", "np.diff({a}, axis={axis})", "np.cumsum({a}, {axis})"),
            *(
                "{ra}.max({axis}, keepdims=True)",
                "{ra}.min({axis})",
                "({ra} > 0).sum({axis})",
                "{ra}.argmax({axis})",
            ),
            *(
                "{a}[j]",
                "{a}[..., j]",
                "{a}[j, j]",
                "{a}[j[:, None], ..., j]",
                "{a}[{ra} > 0]",
                "np.zeros_like({a})",
            ),
            *(
                "np.outer({ra}, j)",
                "{ra}.astype(np.float32)",
                "({ra} > 1).astype(np.int8)",
                "np.pad({a}, (1, 0))",
            ),
        )
        second = self.like(first, depth - 1) if "b}" in form else "0"
        rank = np.ndim(self.value(first))
        return form.format(
            a=first,
            b=second,
            ra=self.real(first),
            rb=self.real(second),
            axis=self.draw.randrange(-rank, rank),
            shift=self.pick("1", "-1", "k", "9"),
        )

    def statement(self):
        kind, target = self.draw.random(), self.place()
        if kind < 0.4:
            return f"t{len(self.lines)} = {self.expression(self.pick(0, 1, 2))}"
        if kind < 0.5 and self.value(target).ndim:
            mask = f"{self.real(target)} > {self.pick('0', 'x')}"
            other = self.pick(self.pick(*NUMBERS), f"{target}[{mask}] + 1", f"np.flip({target})[{mask}]")
            return f"{target}[{mask}] {self.pick('=', '+=')} {other}"
        target += self.pick("[...]", "[...]", f"[{self.slice()}]", "[1:]", "[j]", "[..., j]", "[k]")
        value = self.like(target, self.pick(0, 1, 2))
        # A float that an integer cannot hold becomes whatever the processor makes of it.
        if not np.can_cast(np.result_type(self.value(value)), self.value(target).dtype, "same_kind"):
            value = f"({self.real(value)} > 0)"
        # NumPy itself overlooks some overlap: when it scatters, and between vectors of unequal strides.
        strides = [np.asarray(self.value(side)).strides for side in (target, value)]
        if "j]" in target or (len(strides[0]) == len(strides[1]) == 1 and strides[0] != strides[1]):
            value = f"np.copy({value})"
        return f"{target} {self.pick('=', '=', '+=', '-=')} {value}"

    def add_line(self):
        try:
            line = self.statement()
            names = self.replay([*self.lines, line])
        except (ValueError, TypeError, IndexError, OverflowError, AttributeError):
            return
        made = [value for name, value in names.items() if name[0] == "t"]
        if all(np.size(value) <= _MOST_ELEMENTS and value.dtype != np.float16 for value in made):
            self.lines.append(line)
            self.names = names


def program(seed, length=8):
    """Statements, and a last line that gives all the variables."""
    generator = Generator(seed)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        while len(generator.lines) < length:
            generator.add_line()
    return "\n".join([*generator.lines, f"[{', '.join(name for name in generator.names if name[0] == 't')}]"])
