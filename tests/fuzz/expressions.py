"""Random expressions, as text."""

from tests.fuzz.rules import Name, Rules

SIDEWAYS = [(1, 0), (-1, 0), (0, 1), (0, -1)] * 3 + [
    (1, 1),
    (-1, 1),
    (1, -1),
    (2, 0),
    (0, -2),
    (-3, 0),
    (-1, 2),
]
ROUNDINGS = ("floor", "ceil", "trunc", "round", "round_away_from_zero")
COMPARISONS = ("<", ">", "<=", ">=", "<", ">", "==", "!=")
# These are not bit for bit (docs/numerics.md), so they feed only outputs that are compared to a tolerance.
INEXACT = (
    *("exp", "log", "exp", "log", "log10", "cbrt", "gamma", "erf", "erfc", "sin", "cos", "tan", "asin"),
    *("acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
HELPERS = {
    "mix": "@function\ndef mix(p, q, *, share=0.25):\n    return p * share + q * (1.0 - share)\n",
    "limit": (
        "@function\ndef limit(p, q):\n    r = p * 0.5\n    if r > q:\n        r = r - q\n    p = p + r\n"
        "    return p\n"
    ),
}
# Parameters whose values `inputs.py` keeps in range. `dk` leads from each level to another in the domain.
INDICES = {
    "dk": "Field[np.int32]",
    "level": "Field[IJ, np.int64]",
    "stop": "Field[IJ, np.int32]",
    "slot": "Field[np.int64]",
    "nk": "np.int64",
    "middle": "np.int64",
    "pick": "np.int32",
}


class Expressions(Rules):
    def __init__(self, random, features, names):
        super().__init__(features)
        self.random = random
        self.names = names
        # The annotation of each parameter, the value of each external, and the text of each function.
        self.parameters, self.externals, self.functions = {}, {}, {}
        # For each function being written: its parameter for each of the caller's names, and its own names.
        self.scopes = []
        self.may_call = True

    def chance(self, probability, feature=None):
        return (feature is None or feature in self.features) and self.random.random() < probability

    def one_of(self, options):
        """Call one of (weight, feature, function), among those whose feature is on."""
        options = [option for option in options if option[1] is None or option[1] in self.features]
        return self.random.choices(options, [option[0] for option in options])[0][2]()

    def spell(self, name):
        """What the current function calls a name. It gains a parameter for each that it lacks."""
        if name.annotation:
            self.parameters[name.text] = name.annotation
        text = name.text
        owner = next((at for at, (_, own) in enumerate(self.scopes) if name in own), -1)
        for parameters, _ in self.scopes[owner + 1 :]:
            text = parameters.setdefault(text, f"{text}_")
        return text

    def index(self, text):
        return self.spell(Name(text, "int", "input", annotation=INDICES[text]))

    def external(self, value):
        if self.scopes or not self.chance(0.3, "externals"):
            return value
        name = f"E{len(self.externals)}"
        self.externals[name] = value
        return name

    def literal(self, kind):
        if kind == "bool":
            return self.external(self.random.choice(["True", "False"]))
        if kind == "int":
            return self.external(str(self.random.choice([1, 2, 3, 5, 7, -2, 100])))
        if self.chance(0.15, "wild"):
            return self.random.choice(["0.0", "-0.0", "1.0", "-1.0", "1e30", "1e-40", "math.pi"])
        value = self.random.choice(["0.5", "0.1", "0.3", "2.0", "1.25", "-0.7", "1.0"])
        return self.external(value)

    def visible(self, kind):
        unfilled = self.chance(0.3, "unwritten")
        return [
            name
            for name in self.names
            if name.kind == kind and self.may_touch(name) and (unfilled or self.is_filled(name))
        ]

    def leaf(self, kind):
        names = self.visible(kind)
        if kind == "int" and self.chance(0.2, "K"):
            return "K"
        if not names or self.chance(0.08):
            return self.literal(kind)
        weights = [name.weight * (6 if name.unread else 1) for name in names]
        return self.access(self.random.choices(names, weights)[0])

    def access(self, name):
        di = dj = dk = 0
        eagerness = 0.55 if name.role == "temporary" else 0.3
        if self.chance(eagerness, "offsets") and self.may_read_sideways(name):
            di, dj = self.random.choice(SIDEWAYS)
            di, dj = di * ("I" in name.axes), dj * ("J" in name.axes)
        if self.chance(0.3) and (text := self.at_computed_level(name, di, dj)):
            return text
        if self.chance(0.25):
            dk = self.random.choice([-1, 1, -1, 1, -2, 2])
            if not (self.may_read_vertically(name, dk) and self.has_values(name, dk)):
                dk = 0
        self.note_read(name, bool(di or dj), bool(dk))
        return self.subscripted(name, di, dj, dk)

    def has_values(self, name, dk):
        return self.is_filled(name, dk) or self.chance(0.5, "unwritten")

    def subscripted(self, name, di, dj, dk, *, is_target=False):
        text = self.spell(name)
        offsets = {axis: shift for axis, shift in zip("IJK", (di, dj, dk), strict=True) if axis in name.axes}
        is_plain = not any(offsets.values())
        if name.dims:
            if not name.axes or (is_plain and not is_target and self.chance(0.3)):
                return f"{text}.A[{self.components(name)}]"
            return f"{text}[{', '.join(map(str, offsets.values()))}][{self.components(name)}]"
        if is_plain:
            return text
        if not is_target and not isinstance(dk, str) and self.chance(0.15):
            return f"{text}[{', '.join(f'{axis}{shift:+}' for axis, shift in offsets.items() if shift)}]"
        return f"{text}[{', '.join(map(str, offsets.values()))}]"

    def components(self, name):
        options = [
            (4, None, lambda: self.random.choice("01")),
            (1, None, lambda: self.index("pick")),
            (1, "field index", lambda: self.index("slot")),
        ]
        return ", ".join(self.one_of(options) for _ in name.dims)

    def at_computed_level(self, name, di, dj):
        if not (self.may_read_vertically(name, None) and self.has_values(name, None)):
            return None
        if name.axes != "IJK" and "extensions" not in self.features:
            return None
        if self.chance(0.5, "absolute K"):
            self.note_read(name, vertically=True)
            components = f", ddim=[{self.components(name)}]" if name.dims else ""
            return f"{self.spell(name)}.at(K={self.absolute_level()}{components})"
        if "variable K" not in self.features:
            return None
        if "extensions" not in self.features:
            di = dj = 0
        self.note_read(name, bool(di or dj), True)
        if name.dims or not self.chance(0.3, "extensions"):
            return self.subscripted(name, di, dj, self.index("dk"))
        # Where this leaves the domain, the read is not taken.
        shift = f"{self.index('dk')} * {self.random.choice([2, -1, 1000000])}"
        inside = f"0 <= K + {shift} < {self.index('nk')}"
        return f"({self.subscripted(name, di, dj, shift)} if {inside} else {self.literal(name.kind)})"

    def absolute_level(self):
        return self.one_of(
            [
                (1, None, lambda: "0"),
                (2, None, lambda: self.index("level")),
                (1, None, lambda: self.index("middle")),
                (1, None, lambda: f"{self.index('nk')} - 1 - K"),
                (1, None, lambda: f"min(max({self.plain('int', 0)}, 0), {self.index('nk')} - 1)"),
            ]
        )

    def plain(self, kind, depth):
        """An expression that calls no function."""
        outer, self.may_call = self.may_call, False
        text = self.expression(kind, depth)
        self.may_call = outer
        return text

    def condition(self, depth=1):
        return (self.expression if "extensions" in self.features else self.plain)("bool", depth)

    def expression(self, kind, depth):
        if depth <= 0 or self.chance(0.12):
            return self.leaf(kind) if kind != "bool" or self.chance(0.3) else self.comparison(0)
        return {"float": self.real, "int": self.integer, "bool": self.truth}[kind](depth - 1)

    def ternary(self, kind, depth):
        return (
            f"({self.expression(kind, depth)} if {self.condition(depth)} else {self.expression(kind, depth)})"
        )

    def real(self, depth):
        choice = self.random.choice

        def x():
            return self.expression("float", depth)

        def n():
            return self.expression("int", depth)

        return self.one_of(
            [
                (12, None, lambda: f"({x()} {choice('+-+-*')} {x()})"),
                (2, None, lambda: f"({self.literal('float')} * {x()})"),
                (1.5, None, lambda: f"({x()} / (abs({x()}) + 0.5))"),
                (1.5, None, lambda: f"{choice(['min', 'max'])}({x()}, {x()})"),
                (1.5, "ternary", lambda: self.ternary("float", depth)),
                (2, "integers", lambda: f"({x()} {choice('+-*')} {n()})"),
                (1, "booleans", lambda: f"({self.expression('bool', depth)} * {x()})"),
                (1, "builtins", lambda: f"(-{x()})"),
                (1, "builtins", lambda: f"sqrt(abs({x()}))"),
                (1, "builtins", lambda: f"({x()}) ** 2"),
                (1, "builtins", lambda: f"{choice(ROUNDINGS)}({x()} * 4.0)"),
                (0.5, "builtins", lambda: choice(["({} % 0.75)", "mod({}, -1.5)"]).format(x())),
                (1, "builtins", lambda: f"{choice(['float', 'float32', 'float64'])}({choice([x, n])()})"),
                (2, "functions", lambda: self.helper_call(depth)),
                (1, "wild", lambda: f"({x()} {choice(['/', '/', '%', '//'])} {x()})"),
                (0.5, "wild", lambda: f"sqrt({choice([x, n])()})"),
                (0.5, "wild", lambda: f"({n()} / {n()})"),
                (0.5, "wild", lambda: f"({x()}) ** {choice(['3', '-2', '0', '0.5', self.index('pick')])}"),
            ]
        )

    def helper_call(self, depth):
        if not self.may_call:
            return self.leaf("float")
        helper = self.random.choice(list(HELPERS))
        self.functions.setdefault(helper, HELPERS[helper])
        share = ", share=0.6" if helper == "mix" and self.chance(0.3) else ""
        return f"{helper}({self.expression('float', depth)}, {self.expression('float', depth)}{share})"

    def integer(self, depth):
        choice = self.random.choice

        def n():
            return self.expression("int", depth)

        def bounded():
            return f"min(max({self.expression('float', depth)} * 4.0, -50.0), 50.0)"

        casts = ["int", "int32", "int64"]
        return self.one_of(
            [
                (6, None, lambda: f"({n()} {choice('+-*')} {n()})"),
                (1, None, lambda: f"{choice(['min', 'max'])}({n()}, {n()})"),
                (1, None, lambda: f"({n()} % {choice(['3', '4', '-5'])})"),
                (1, None, lambda: choice(["abs({})", "(-{})", "({}) ** 2"]).format(n())),
                (2, None, lambda: f"{choice(casts)}({bounded()})"),
                (1, "ternary", lambda: self.ternary("int", depth)),
                (2, "wild", lambda: f"({n()} {choice(['//', '%'])} {n()})"),
                (1, "wild", lambda: f"{choice(casts)}({self.expression(choice(['float', 'bool']), depth)})"),
            ]
        )

    def comparison(self, depth):
        kind = "int" if self.chance(0.3, "integers") else "float"
        operators = COMPARISONS if kind == "int" or self.chance(0.3, "wild") else COMPARISONS[:4]
        text = self.expression(kind, depth)
        for _ in range(1 + self.chance(0.1, "extensions")):
            right = self.expression(kind, depth) if self.chance(0.6) else "0" if kind == "int" else "0.1"
            text += f" {self.random.choice(operators)} {right}"
        return f"({text})"

    def truth(self, depth):
        choice = self.random.choice

        def b():
            return self.expression("bool", depth)

        return self.one_of(
            [
                (5, None, lambda: self.comparison(depth)),
                (2, None, lambda: f"({b()} {choice(['and', 'or'])} {b()})"),
                (0.7, None, lambda: f"(not {b()})"),
                (0.3, "ternary", lambda: self.ternary("bool", depth)),
                (1, "builtins", lambda: f"{choice(['isnan', 'isinf', 'isfinite'])}({self.real(0)})"),
            ]
        )

    def inexact(self, dtype):
        argument = f"{dtype}({self.expression('float', 1)})"
        if self.chance(0.2):
            exponent = self.random.choice(["1.5", "0.286", "-2.5", self.leaf("float")])
            return f"abs({argument}) ** {dtype}({exponent})"
        return f"{self.random.choice(INEXACT)}({argument})"
