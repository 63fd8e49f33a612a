"""Seeded random Python over objects: descriptors, inheritance, metaclasses, proxies, aliases and mutation."""

import random
import textwrap

PRELUDE = """\
import enum, functools, types, typing, weakref
import numpy as np
import isotach as it

GAIN, ALIVE = 1.5, []

class Kept:
    def __set_name__(self, owner, name):
        self.key = "_" + name
    def __get__(self, instance, owner):
        return 0.75 if instance is None else getattr(instance, self.key, 1.25)
    def __set__(self, instance, value):
        setattr(instance, self.key, value * 0.5)

class Derived:
    def __get__(self, instance, owner):
        return 0.375 if instance is None else instance.base * 2.0

class Wrapper:
    def __init__(self, inner):
        object.__setattr__(self, "inner", inner)
    def __getattr__(self, name):
        return getattr(self.inner, name)
    def __setattr__(self, name, value):
        setattr(self.inner, name, value)
    def __add__(self, x):
        return self.inner + x
    @property
    def __class__(self):
        return type(self.inner)

class Twin:
    def __init__(self, other):
        self.__dict__ = other.__dict__
    w = g = 0.125
    def mix(self, a):
        return a
    def __add__(self, x):
        return self

class Species(enum.Enum):
    RAIN = 1
    SNOW = 2

class Settings(types.ModuleType):
    @property
    def g(self):
        return self.w + 1.0
    def __setattr__(self, name, value):
        super().__setattr__(name, value * 0.5)

class Slotted:
    __slots__ = ("w", "p", "base")
    g = Derived()
    def mix(self, a):
        return a - self.base

@typing.runtime_checkable
class Weighted(typing.Protocol):
    def extra(self): ...

class Labelled(np.ndarray):
    pass

settings = Settings("settings")
settings.w, Species.RAIN.w, Species.SNOW.w = 3.0, 0.25, 0.625

def halved(self, other):
    self.p *= 0.5
    return self

def other_mix(self, a):
    return a + self.base
"""
NUMBERS = ["w", "g"]
# Ways for a class to define an attribute that holds a number.
DEFINITIONS = [
    "{0} = {1}",
    "{0} = Kept()",
    "{0} = Derived()",
    "@property\ndef {0}(self):\n    return self.base + {1}\n@{0}.setter\ndef {0}(self, x):\n    pass",
    "@property\ndef {0}(self):\n    return self.base\n@{0}.setter\ndef {0}(self, x):\n    self.base = x / 2",
    "@functools.cached_property\ndef {0}(self):\n    return self.base * {1}",
] * 3 + [
    "@property\ndef {0}(self):\n    return self.absent",
    "@property\ndef {0}(self):\n    return super().{0}",
]
MEMBERS = [
    "def mix(self, a):\n    return a * self.base",
    "def mix(self, a):\n    return super().mix(a) - {0}",
    "@classmethod\ndef mix(cls, a):\n    return a * cls.level",
    "@staticmethod\ndef mix(a):\n    return a - {0}",
    "level = {0}",
    "def __add__(self, x):\n    return make(type(self), self.p + x)",
    "def __iadd__(self, x):\n    self.p += x\n    return self",
    "def __rmul__(self, x):\n    return self.base * x",
    "def __call__(self, a):\n    return a * {0}",
    "@staticmethod\ndef __call__(a):\n    return a + {0}",
    "def __getitem__(self, i):\n    return self.p[i]",
    "def __len__(self):\n    return 0",
    "def __bool__(self):\n    return bool(self.base > 1.0)",
    "def __eq__(self, other):\n    return self.base == other.base",
    "def __getattr__(self, name):\n    if name in 'wg':\n        return {0}\n    raise AttributeError",
    "def __getattr__(self, name):\n    if name != 'g':\n        raise AttributeError(name)\n"
    "    self.g = self.base + {0}\n    return self.base",
    "def __setattr__(self, name, x):\n    super().__setattr__(name, x + {0} if name == 'w' else x)",
    "def __getattribute__(self, name):\n    x = super().__getattribute__(name)\n"
    "    return x * {0} if name == 'g' else x",
]
META_MEMBERS = [
    "@property\ndef level(cls):\n    return {0}",
    "def __getattr__(cls, name):\n    if name in 'wg':\n        return {0}\n    raise AttributeError",
    "def __instancecheck__(cls, x):\n    return hasattr(x, 'extra')",
    "def __call__(cls):\n    made = super().__call__()\n    made.extra = {0}\n    return made",
]
SETUP = """
def make(cls, p):
    made = cls()
    made.base, made.p = 1.25, p
    return made

def arguments():
    a = np.arange(6.0).reshape(2, 3).copy({order!r})
    x = make({x}, a + 1.0)
    y = {y}
    ALIVE.append(x)
    return types.SimpleNamespace(x=x, y=y, via={via}, kind=Species.RAIN, total=0.0), {a}, 2
"""
CLASSES = ["Base", "Left", "Right", "Leaf"]
OBJECTS = ["s.x", "s.x", "s.y", "s.via"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.callbacks = []

    def literal(self):
        return self.pick(["0.5", "0.125", "1.75", "3.0"])

    def define(self, head, members):
        return f"class {head}:\n" + textwrap.indent("\n".join(members or ["pass"]), "    ")

    def members(self, choices, most):
        return [
            text.format(self.literal()) for text in self.random.sample(choices, self.random.randint(0, most))
        ]

    def classes(self):
        yield self.define("Meta(type)", self.members(META_MEMBERS, 2))
        heads = [
            f"Base({self.pick(['', 'metaclass=Meta'])})",
            "Left(Base)",
            "Right(Base)",
            "Leaf(Left, Right)",
        ]
        for head in heads:
            is_root = head.startswith("Base")
            members = ["level = 2.0", "w = g = 0.875", *(MEMBERS[n].format(0.5) for n in (0, 5))] * is_root
            for name in NUMBERS:
                if self.random.random() < 0.3:
                    members.append(self.pick(DEFINITIONS).format(name, self.literal()))
            members += self.members(MEMBERS, 3)
            yield self.define(head, [each for each in members if not (is_root and "super().mix" in each)])

    def fill(self, text):
        """Each `{kind}` of the text becomes a random piece of that kind."""
        writer = self

        class Pieces(dict):
            def __missing__(self, kind):
                return getattr(writer, kind)()

        return text.format_map(Pieces())

    def obj(self):
        return self.pick(OBJECTS)

    def cls(self):
        return self.pick(CLASSES)

    def name(self):
        return self.pick(NUMBERS)

    def holder(self):
        return self.pick([*OBJECTS * 2, "s.kind", "Species.RAIN", "settings", self.cls()])

    def number(self):
        forms = ["{obj}.{name}"] * 5 + [
            "{literal}",
            "{holder}.w",
            "{obj}.base",
            "GAIN",
            "s.total",
            "{cls}.level",
        ]
        forms += ["getattr({holder}, '{name}', 0.25)", "vars({obj}).get('{name}', 2.5)", "globals()['GAIN']"]
        forms += ["type(s.x).level", "settings.g", "({number} * 0.5 + {number})", "float({obj}.p[0, 1])"]
        forms += ["min({number}, a.max())", "max(0, {obj}.p[1, 0] - {number})"]
        return self.fill(self.pick(forms))

    def array(self):
        forms = [
            "a",
            "a",
            "{obj}.p",
            "{obj}.p",
            "{obj}.mix({array})",
            "({array} * {number})",
            "({obj} + 0.5).p",
        ]
        forms += [
            "np.zeros_like({array})",
            "({array} + a.max())",
            "{array}[::-1]",
            "make({cls}, {array}).mix(a)",
            "({obj}(a) if callable({obj}) else a)",
        ]
        return self.fill(self.pick(forms))

    def test(self):
        forms = [
            "isinstance({obj}, {cls})",
            "isinstance({obj}, Weighted)",
            "hasattr({obj}, 'extra')",
            "{obj}",
        ]
        forms += ["{obj} is {obj}", "{obj} == {obj}", "{number} > 1.0", "s.kind is Species.RAIN"]
        forms += ["type({obj}) is {cls}", "'{name}' in vars({obj})", "issubclass({obj}.__class__, {cls})"]
        return self.fill(self.pick(forms))

    def change(self):
        """A statement that changes configuration."""
        forms = ["{obj}.extra = 1.0", "vars({obj}).pop('{name}', None)", "s.x, s.y = s.y, s.x", "s.y = s.x"]
        forms += ["{cls}.{name} = {literal}", "{cls}.level = {literal}", "{cls}.{name} = Derived()"]
        forms += [
            "{cls}.mix = other_mix",
            "{cls}.__iadd__ = halved",
            "s.y.__class__ = {cls}",
            "s.x.p = s.y.p",
        ]
        forms += ["s.kind = Species.SNOW", "s.y.mix = np.negative", "s.y = make({cls}, a + 2.0)", "del s.y.g"]
        forms += [
            "{obj}.p = {obj}.p.astype(np.float32)",
            "exec('{obj}.{name} = 2')",
            "{cls}.{name} = property(lambda self: 4.0)",
        ]
        return self.fill(self.pick(forms))

    def store(self):
        forms = ["{holder}.{name} = {number}", "{obj}.{name} = {number}", "{obj}.base = {number} * 0.5"] * 2
        forms += [
            "{holder}.w += {literal}",
            "vars({obj})['{name}'] = {number}",
            "globals()['GAIN'] = {number}",
        ]
        forms += [
            "setattr({obj}, '{name}', {number})",
            "{obj}.p += {literal}",
            "{obj}.p = {array}",
            "s.x += 0.5",
        ]
        return self.fill(self.pick(forms))

    def block(self, depth):
        lines = [self.statement(depth) for _ in range(self.random.randint(1, 2) + 3 * (depth == 0))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth):
        kind = self.random.randrange(16 if depth < 2 else 12)
        if kind < 6:
            return self.fill(self.pick(["s.total += {number}", "a[...] = {array} * 0.5 + {number}"]))
        if kind < 10:
            return self.store()
        if kind == 10:
            return self.change()
        if kind == 11:
            name = f"meddle{len(self.callbacks)}"
            self.callbacks.append(
                f"@it.callback\ndef {name}(s, a):\n    {self.pick([self.store, self.change])()}"
            )
            return f"{name}(s, a)"
        if kind == 12:
            return f"for _ in range(n):\n{self.block(depth + 1)}"
        if kind == 13:
            return f"try:\n{self.block(depth + 1)}\nexcept AttributeError:\n    s.total -= 1.0"
        return f"if {self.test()}:\n{self.block(depth + 1)}\nelse:\n{self.block(depth + 1)}"

    def module(self):
        """`main` is the program. The functions in `BETWEEN` change its world from one call to the next."""
        others = [f"make({name}, a * 0.5)" for name in [*CLASSES * 3, "Slotted"]]
        setup = SETUP.format(
            order=self.pick("CCF"),
            x=self.cls(),
            y=self.pick([*others, "x", "x", f"make({self.cls()}, x.p)"]),
            via=self.pick(["x", "weakref.proxy(x)", "Wrapper(x)", "Twin(x)", "Wrapper(y)"]),
            a=self.pick(["a"] * 6 + ["x.p", "a.view(Labelled)"]),
        )
        main = f"def main(s, a, n):\n{self.block(0)}\n    return {self.array()}, {self.number()}"
        between = [f"def between{n}(s, a):\n    {self.pick([self.store, self.change])()}" for n in range(3)]
        ending = "BETWEEN = between0, between1, between2\n"
        return "\n\n".join([PRELUDE, *self.classes(), setup, *self.callbacks, main, *between, ending])
