"""Random legal stencils, as the text of a module that defines the function `s` and its `OPTIONS`.

Each stencil draws its own small set of features, so that rare combinations come up undiluted.
"""

import itertools
import random
from contextlib import contextmanager

from tests.fuzz.expressions import Expressions
from tests.fuzz.rules import COLUMN, LEVELS, Block, Name, Step

# The share of stencils that have each feature.
FEATURES = {
    "offsets": 0.85,
    "sweeps": 0.55,
    "if": 0.5,
    "ternary": 0.4,
    "regions": 0.35,
    "functions": 0.3,
    "while": 0.2,
    "for": 0.2,
    "variable K": 0.2,
    "absolute K": 0.15,
    "K": 0.3,
    "K writes": 0.25,
    "run-time intervals": 0.15,
    "planes": 0.35,
    "data": 0.2,
    "field index": 0.5,
    "integers": 0.35,
    "booleans": 0.25,
    "builtins": 0.3,
    "externals": 0.3,
    "inexact": 0.15,
    "wild": 0.2,
    "unwritten": 0.35,
    "split": 0.4,
    "extensions": 1.0,
    "narrow planes": 1.0,
}
# What each GT4Py backend lacks, or does otherwise than docs/porting.md says that Isotach does.
_NOT_IN_GT4PY = ("for", "wild", "unwritten", "split", "extensions")
LEFT_OUT = {
    "isotach": (),
    "numpy": (*_NOT_IN_GT4PY, "while", "absolute K", "K", "run-time intervals", "field index"),
    "debug": (*_NOT_IN_GT4PY, "ternary", "narrow planes"),
}
PARTITIONS = (
    *([0, 1, None], [0, 1, None], [0, -1, None], [0, 1, -1, None], [0, 2, None], [0, 1, 2, -1, None]),
    *([0, -2, None], [1, -1], [1, None], [0, -1], [0, 3], [2, -2, -1], [-3, -1, None], [0, 1], [-1, None]),
)


def features_of(seed):
    chooser = random.Random(f"features {seed}")
    return [name for name, share in FEATURES.items() if chooser.random() < share]


def generate(seed, dialect="isotach"):
    chooser, features = random.Random(f"stencil {seed}"), features_of(seed)
    if dialect == "debug" and "sweeps" in features and "offsets" in features:
        # That backend finishes a column before it starts the next, which is wrong where the two meet.
        features.remove(chooser.choice(["sweeps", "offsets"]))
    return Generator(chooser, [name for name in features if name not in LEFT_OUT[dialect]]).module()


def indented(lines):
    return [f"    {line}" for line in lines]


def _parameters(chooser, features):
    floats = chooser.choice([["float64"], ["float64"], ["float32"], ["float64", "float32"]])
    dtypes = {"float": floats, "int": ["int8", "int16", "int32", "int64", "int64"], "bool": ["bool_"]}
    rows = [(text, "float", "input", "IJK", (), 1.0) for text in "abc"]
    rows += [(text, "float", "output", "IJK", (), 0.7) for text in "xyz"[: chooser.randint(1, 3)]]
    rows += [("w", "float", "scalar", "", (), 0.3), ("count", "int", "scalar", "", (), 0.3)]
    rows += [(text, "int", "input", "IJK", (), 1.0) for text in "mn"]
    if "integers" in features:
        rows += [("total", "int", "output", "IJK", (), 0.5)]
    if "booleans" in features:
        rows += [("mask", "bool", "input", "IJK", (), 1.0), ("on", "bool", "scalar", "", (), 0.5)]
        rows += [("found", "bool", "output", "IJK", (), 0.5)]
    if "planes" in features:
        rows += [("top", "float", "output", "IJ", (), 1.0), ("ground", "float", "input", "IJ", (), 0.6)]
        rows += [
            (f"along_{axes}", "float", "input", axes, (), 0.2) for axes in ("K", "K", "I", "J", "IK", "JK")
        ]
    if "data" in features:
        rows += [("u", "float", "input", "IJK", (2,), 1.0), ("v", "float", "output", "IJK", (2,), 1.0)]
        rows += [("turn", "float", "input", "IJK", (2, 2), 0.5), ("table", "float", "input", "", (2, 2), 0.7)]
    names = {}
    for text, kind, role, axes, dims, weight in rows:
        element = f"np.{chooser.choice(dtypes[kind])}"
        # The debug backend reads fields that lack an axis as Python's floats.
        if role != "scalar" and axes != "IJK" and "narrow planes" not in features:
            element = "np.float64"
        element = f"({element}, {dims})" if dims else element
        annotation = f"Field[{axes}, {element}]" if axes else f"GlobalTable[{element}]" if dims else element
        names[text] = Name(text, kind, role, axes, dims, annotation, weight, pinned=role == "output")
    return list(names.values())


class Generator(Expressions):
    def __init__(self, chooser, features):
        super().__init__(chooser, features, _parameters(chooser, features))
        self.budget = chooser.choice([3, 4, 4, 6, 6, 8, 12])
        self.depth = self.serial = 0
        self.directly_in_region = False

    def module(self):
        declarations = self.declarations()
        count = self.random.choice([1, 1, 2, 2, 3])
        body = [line for at in range(count) for line in self.computation(count, at == count - 1)]
        imports = [f"from __externals__ import {', '.join(self.externals)}"] * bool(self.externals)
        signature = ", ".join(f"{name}: {annotation}" for name, annotation in sorted(self.parameters.items()))
        externals = ", ".join(f"{name!r}: {value}" for name, value in self.externals.items())
        bits = [self.random.choice([64, 64, 32]) for _ in range(2)]
        options = (
            f"externals={{{externals}}}, literal_float_precision={bits[0]}, literal_int_precision={bits[1]}"
        )
        lines = [f"def s({signature}):", *indented(imports + declarations + body)]
        return "\n".join([*self.functions.values(), *lines, f"OPTIONS = dict({options})", ""])

    def declarations(self):
        if not self.chance(0.5, "data"):
            return []
        self.names.append(Name("pair", "float", "temporary", dims=(2,), weight=2, filled=COLUMN))
        self.names[-1].written_outside_regions = True
        return [f"pair: Field[IJK, (np.float64, (2,))] = {self.random.choice('013')}"]

    def computation(self, count, is_last):
        order = self.random.choice(["FORWARD", "BACKWARD"]) if self.chance(0.65, "sweeps") else "PARALLEL"
        size = max(self.budget // count, 1)
        if self.chance(0.5, "run-time intervals"):
            bound, first = self.index(self.random.choice(["stop", "middle"])), self.random.choice([0, 1])
            interval = f"{first}, {bound}" if self.chance(0.6) else f"{bound}, None"
            block = Block(
                order, COLUMN - {0} if interval.startswith("1") else COLUMN, has_runtime_bounds=True
            )
            return [f"with computation({order}), interval({interval}):", *self.body(block, size, is_last)]
        if self.chance(0.65 if order == "PARALLEL" else 0.2):
            header = f"with computation({order}), interval(...)"
            if not is_last and self.chance(0.1, "regions"):
                with self.region(is_header=True) as horizontal:
                    lines = self.body(Block(order, COLUMN), size, is_last)
                # The whole region is one statement, which may have touched an output.
                for name in self.block.written:
                    name.pinned = True
                return [f"{header}, {horizontal}:", *lines]
            return [f"{header}:", *self.body(Block(order, COLUMN), size, is_last)]
        return [f"with computation({order}):", *indented(self.intervals(order, size, is_last))]

    def intervals(self, order, size, is_last):
        bounds = self.random.choice(PARTITIONS)
        spans = list(itertools.pairwise(bounds))[:: -1 if order == "BACKWARD" else 1]
        lines, carried = [], []
        for start, stop in spans:
            block = Block(order, frozenset(range(LEVELS)[start:stop]))
            lines.append(f"with interval({self.external(str(start))}, {stop}):")
            lines += self.body(block, max(size // len(spans), 1), is_last, carried)
        return lines

    def body(self, block, size, is_last, carried=None):
        """`carried` holds the names that every block of the computation assigns, as a solver's do."""
        self.block, lines = block, []
        if carried is not None and not carried:
            lines += self.as_step(lambda: self.start_recurrence(carried), self.chance(0.6))
        elif carried:
            lines += self.as_step(lambda: self.recurrence(carried[0]), not carried[0].pinned)
        for at in range(size):
            lines += self.statement(wide=self.chance(0.85 - 0.6 * at / size))
        if is_last or self.chance(0.4):
            lines += self.as_step(self.collect, wide=False)
        self.end_block()
        return indented(lines)

    def as_step(self, make, wide):
        if self.step is not None:
            return make()
        self.step = Step(wide)
        lines = make()
        self.end_step()
        return lines

    def statement(self, wide=False):
        nests = 0.0 if self.depth > 1 else 1.0 / (1 + self.depth)
        may_be_region = not self.directly_in_region and (not self.in_region or "extensions" in self.features)
        options = [
            (10, None, self.assignment),
            (0.5, None, self.tuple_assignment),
            (3 * nests, "if", self.branch),
            (4 * nests * may_be_region, "regions", self.horizontal),
            (2.5 * nests, "while", self.while_loop),
            (2.5 * nests, "for", self.for_loop),
            (0.7 * nests, "externals", self.inlined),
            (3 * (len(self.scopes) < 2), "functions", self.call),
            (2 * (not self.scopes), "data", self.whole_vector),
            (2 * (not self.scopes), "inexact", self.approximation),
        ]
        return self.as_step(lambda: self.one_of(options), wide)

    def nested(self, before=(), *, is_region=False):
        """A block that may not run."""
        outer = set(self.block.fresh), self.directly_in_region
        self.depth += 1
        self.directly_in_region = is_region
        lines = [line for make in before for line in make()]
        lines += [
            line for _ in range(self.random.choice([1, 1, 2, 3]) - len(before)) for line in self.statement()
        ]
        self.depth -= 1
        self.block.fresh, self.directly_in_region = outer
        return indented(lines)

    def new_name(self, kind, role="temporary", axes="IJK"):
        self.serial += 1
        name = Name(f"{'t' if role == 'temporary' else 'i'}{self.serial}", kind, role, axes, weight=2.0)
        name.home = self.block
        self.step.created.add(name)
        if self.scopes:
            self.scopes[-1][1].append(name)
        return name

    def writable(self, kind=None):
        names = self.scopes[-1][1] if self.scopes else self.names
        return [n for n in names if n in self.names and self.may_write(n) and kind in (None, n.kind)]

    def target(self, kind=None):
        names = self.writable(kind)
        if names and self.chance(0.85 if self.depth else 0.3 if self.step.wide else 0.65):
            return self.random.choices(names, [3 if name.role == "output" else 1 for name in names])[0]
        kinds = (
            ["float"] * 5 + ["int"] * ("integers" in self.features) + ["bool"] * ("booleans" in self.features)
        )
        return self.new_name(kind or self.random.choice(kinds))

    @contextmanager
    def assigning(self, *names, whole=True):
        self.targets = names
        yield
        self.targets = ()
        for name in names:
            self.note_write(name, whole)
            if name not in self.names:
                self.names.append(name)

    def value(self, kind):
        return self.expression(kind, self.random.choice([1, 1, 2, 2, 3]))

    def assignment(self, name=None):
        name = name or self.target()
        if name not in self.names:
            return self.first_assignment(name)
        dk = self.written_level(name)
        is_update = name.kind != "bool" and self.is_filled(name, None if dk else 0) and self.chance(0.35)
        kind = self.random.choice(["float", "int", "bool"]) if self.chance(0.2, "wild") else name.kind
        # A temporary would widen, and then be no index or condition.
        if name.role == "temporary" and name.kind != "float":
            kind = name.kind
        with self.assigning(name, whole=not dk):
            operator = self.random.choice(["+=", "+=", "-=", "*="]) if is_update else "="
            return [f"{self.subscripted(name, 0, 0, dk, is_target=True)} {operator} {self.value(kind)}"]

    def first_assignment(self, name):
        annotation = ""
        if self.scopes:
            pass
        elif name.kind == "float" and self.block.order != "PARALLEL" and self.chance(0.35, "planes"):
            bits = self.random.choice([64, 32]) if "narrow planes" in self.features else 64
            name.axes, annotation = "IJ", f": Field[IJ, np.float{bits}]"
        elif name.kind != "bool" and self.chance(0.1):
            annotation = f": {name.kind}{self.random.choice(['32', '64', ''])}"
        with self.assigning(name):
            return [f"{name.text}{annotation} = {self.value(name.kind)}"]

    def written_level(self, name):
        if self.scopes or self.block.order == "PARALLEL" or "K" not in name.axes:
            return 0
        if not self.chance(0.45, "K writes"):
            return 0
        if self.chance(0.4, "variable K"):
            return self.index("dk")
        dk = self.random.choice([-1, 1, -1, 1, 2])
        return dk if self.stays_inside(name, dk) else 0

    def tuple_assignment(self):
        names = self.plain_targets()
        with self.assigning(*names):
            values = [self.value(name.kind) for name in names]
            if "extensions" in self.features and names[0] in self.names and self.is_filled(names[0]):
                self.note_read(names[0])
                values[-1] += f" - {names[0].text}"
        return [f"{', '.join(name.text for name in names)} = {', '.join(values)}"]

    def plain_targets(self):
        names = dict.fromkeys(self.target("float") for _ in range(2))
        names = [name for name in names if not name.dims] or [self.new_name("float")]
        for name in names:
            self.spell(name)
        return names

    def start_recurrence(self, carried):
        name = self.target("float")
        carried.append(self.new_name("float") if name.dims else name)
        return self.assignment(carried[0])

    def recurrence(self, name):
        dk = self.block.behind if "K" in name.axes else 0
        with self.assigning(name):
            if not (self.stays_inside(name, dk) and self.is_filled(name, dk)):
                return [f"{self.spell(name)} = {self.value('float')}"]
            self.note_read(name, vertically=bool(dk))
            return [f"{self.spell(name)} = {self.value('float')} - 0.6 * {self.subscripted(name, 0, 0, dk)}"]

    def collect(self):
        """Add what nothing has read to an output, so that little of the stencil is dead."""
        outputs = [name for name in self.writable("float") if name.role == "output" and name.axes == "IJK"]
        name = self.random.choice(outputs or [Name("rest", "float", "output", annotation="F", pinned=True)])
        with self.assigning(name):
            unread = [n for n in self.names if n.unread and self.has_values(n, 0)]
            terms = [self.access(n) if n.kind == "float" else f"0.25 * {self.access(n)}" for n in unread]
            place = self.subscripted(name, 0, 0, 0, is_target=True)
            return [f"{place} {self.random.choice(['=', '+='])} {' + '.join(terms) or self.value('float')}"]

    def approximation(self):
        if self.step.wide:
            return self.assignment()
        dtype = self.random.choice(["float64", "float32"])
        name = Name(f"near_{dtype}", "float", "output", annotation=f"Field[np.{dtype}]", pinned=True)
        self.note_write(name)
        return [f"{self.spell(name)} = {self.inexact(dtype)}"]

    def whole_vector(self):
        targets = [name for name in self.writable() if name.dims]
        if not targets:
            return self.assignment()
        target = self.random.choice(targets)
        u, turn = (next(name for name in self.names if name.text == text) for text in ("u", "turn"))
        source = self.random.choice([name for name in self.visible("float") if name.dims == (2,)])
        self.note_read(source)
        with self.assigning(target):
            if self.chance(0.4):
                value = f"{self.spell(turn)}{self.random.choice(['', '.T'])} @ {self.spell(u)}"
            else:
                value = f"{self.spell(source)} * 0.5 + {self.spell(u)}"
        return [f"{self.spell(target)} = {value}"]

    def branch(self):
        lines = [f"if {self.condition()}:"]
        shared = self.target() if self.chance(0.4) else None
        if shared is None or shared.dims:
            lines += self.nested()
            if self.chance(0.2):
                lines += [f"elif {self.condition()}:", *self.nested()]
            return lines + (["else:", *self.nested()] if self.chance(0.4) else [])

        def assign():
            if not self.may_write(shared):
                return self.assignment()
            with self.assigning(shared):
                return [f"{self.spell(shared)} = {self.value(shared.kind)}"]

        lines += [*self.nested([assign]), "else:", *self.nested([assign])]
        if shared in self.block.written:
            self.block.fresh.add(shared)
        return lines

    def inlined(self):
        if self.scopes:
            return self.assignment()
        name = f"E{len(self.externals)}"
        self.externals[name] = "2"
        test = self.random.choice([f"{name} > 1", name, f"not {name} == 3"])
        kept = indented(self.assignment())
        return [f"if __INLINED({test}):", *kept, "else:", *indented([f"compile_assert({name} == 3)"])]

    @contextmanager
    def region(self, is_header=False):
        count = 1 if is_header else self.random.choice([1, 1, 1, 2])
        if count > 1:
            self.begin_loop()
        spans = [(self.span("I"), self.span("J")) for _ in range(count)]
        outer = self.in_region, self.directly_in_region
        self.in_region = self.directly_in_region = True
        filled = {name: name.filled for name in self.names}
        yield f"horizontal({', '.join(f'region[{i}, {j}]' for i, j in spans)})"
        self.in_region, self.directly_in_region = outer
        for name in self.names:
            name.filled = filled.get(name, frozenset())

    def span(self, axis):
        def anchor(end, shifts=(0, 0, 0, 1, -1, 2, -2)):
            shift = self.random.choice(shifts)
            return self.external(
                f"{axis}[{end}] {'+-'[shift < 0]} {abs(shift)}" if shift else f"{axis}[{end}]"
            )

        return self.one_of(
            [
                (6, None, lambda: ":"),
                (5, None, lambda: anchor(self.random.choice([0, -1]))),
                (1.5, None, lambda: f":{anchor(self.random.choice([0, 0, -1]))}"),
                (1.5, None, lambda: f"{anchor(self.random.choice([0, -1, -1]))}:"),
                (1.5, None, lambda: f"{anchor(0)}:{anchor(-1)}"),
                (0.7, None, lambda: f"{anchor(0, (-1, 0))}:{anchor(0, (1, 2, 3))}"),
                (0.7, None, lambda: f"{anchor(-1, (-2, -1))}:{anchor(-1, (0, 1, 2))}"),
                (0.3, None, lambda: anchor(0, (-32767,))),
            ]
        )

    def horizontal(self):
        with self.region() as header:
            return [f"with {header}:", *self.nested(is_region=True)]

    def begin_loop(self):
        self.step.loops = True

    def while_loop(self):
        self.begin_loop()
        counter = self.new_name("int", "counter")
        self.note_write(counter)
        passes = self.random.choice(["2", "3", f"{self.plain('int', 0)} % 4"])
        test = f"{counter.text} < {passes}" + (f" and {self.condition()}" if self.chance(0.4) else "")
        self.names.append(counter)
        body, advance = self.nested(), indented([f"{counter.text} += 1"])
        self.names.remove(counter)
        return [
            f"{counter.text} = 0",
            f"while {test}:",
            *(body + advance if self.chance(0.7) else advance + body),
            *(["else:", *self.nested()] if self.chance(0.2, "extensions") else []),
        ]

    def for_loop(self):
        self.begin_loop()
        counter = self.new_name("int", "counter", axes="")
        bounds = self.one_of(
            [
                (2, None, lambda: self.random.choice(["2", "1, 3", "2, 0, -1", "0", "11", "20, 0, -2"])),
                (2, None, lambda: f"{self.plain('int', 0)} % 4"),
                (1, None, lambda: f"{self.plain('int', 0)} % 5, -1, {self.random.choice([-1, -2])}"),
                (1, None, lambda: f"{self.index('pick')}, {self.plain('int', 0)} % 7, 2"),
            ]
        )
        self.names.append(counter)
        body = self.nested()
        self.names.remove(counter)
        return [f"for {counter.text} in range({bounds}):", *body]

    def call(self):
        """A function that is written for this call. At the top level, each of its statements is a step."""
        self.serial += 1
        function, parameters, own = f"f{self.serial}", {}, []
        is_top, wide = self.depth == 0 and not self.scopes and not self.step.written, self.step.wide
        copy = self.new_name("float")
        with self.assigning(copy):
            argument = f"0.9 * {self.value('float')}"
        if self.scopes:
            self.scopes[-1][1].remove(copy)
        self.scopes.append((parameters, own))
        own.append(copy)
        if is_top:
            self.end_step()
        lines = [line for _ in range(self.random.randint(0, 2)) for line in self.statement(wide)]
        self.step = self.step or Step(wide)
        self.scopes.pop()
        self.names = [name for name in self.names if name not in own]
        targets = self.plain_targets()
        with self.assigning(*targets):
            self.scopes.append((parameters, own))
            self.names += [name for name in own if name.role == "temporary"]
            lines.append(f"return {', '.join(self.value('float') for _ in targets)}")
            self.scopes.pop()
            self.names = [name for name in self.names if name not in own]
        header = f"def {function}({', '.join([copy.text, *parameters.values()])}):"
        self.functions[function] = "\n".join(["@function", header, *indented(lines), ""])
        return [
            f"{', '.join(name.text for name in targets)} = {function}({', '.join([argument, *parameters])})"
        ]
