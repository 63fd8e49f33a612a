"""Edits of a stencil's text: ones that shrink it, and random ones that may well break it."""

import ast
import copy
import random

EXPRESSIONS = """
    0 | 1 | -1 | 2 | -3 | 0.5 | 1e400 | 10**30 | 99999999999999999999 | True | None | ... | 'text' | 1j
    () | (a, b) | [1] | I | J | K | K + 1 | I[0] | J[-1] + 1 | K[0] | I - 1 | PARALLEL | FORWARD | BACKWARD
    region | region[:, :] | Field | a[0] | a[1, 0, 0] | x[0, 0, 1] | x[-1, 0, 0] | a[0, 0, 0][0]
    a[:, 0, 0] | a[K] | a[J + 1, I] | a.T | a.A[0] | a.A | a.at(K=0) | a.at(0) | a.at(K=0.5) | a @ b | ~a
    a << 1 | a is b | not a | -True | 1 / 0 | 1 % 0 | 2 ** -1 | min(a) | max(a, b, c) | abs() | sqrt(x=a)
    int(a) | float32(1) | math.sin(a) | np.pi | np.float32 | np.float32(2) | s | s(a) | missing
    missing(a) | mix | mix(a) | mix(*a) | limit(a, p=b) | range(3) | interval(...) | __INLINED(a)
    lambda: 0 | [p for p in a] | (t1 := 1) | f'{a}' | {1: 2} | a if a else b | IJ | float
    Field[IJ, float] | F
"""
STATEMENTS = (
    *("pass", "return", "return a", "return a, b", "break", "del a", "assert a", "a", "mix(a, b)", "'text'"),
    *(
        "import os",
        "from __externals__ import missing",
        "global g",
        "x = y = a",
        "x, y = y, x",
        "x, *y = a, b",
    ),
    *(
        "t1: float32",
        "t1: Field[IJ, float] = 0",
        "q: Field[K, float] = 0",
        "q: Field[IJK, (float, (2,))] = 1",
    ),
    *(
        "w = 1.0",
        "K = 1",
        "x[1, 0, 0] = a",
        "x[0, 0, 1] = a",
        "x.at = 1",
        "x[0, 0, 0][0] = a",
        "x //= 2",
        "x @= a",
    ),
    *("compile_assert(False)", "compile_assert(a)", "if __INLINED(False):\n x = a", "if True:\n q = a"),
    *(
        "for p in range(2):\n x += p",
        "for p in a:\n pass",
        "while False:\n x = a",
        "try:\n x = a\nfinally:\n pass",
    ),
    *(
        "with interval(0, 1):\n x = a",
        "with horizontal(region[I[0], :]):\n x = a[1, 0, 0]",
        "def g():\n pass",
    ),
    "with computation(FORWARD), interval(1, None):\n x = x[0, 0, -1]",
)
OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult, ast.BitOr)


def _places(tree):
    """(parent, field, position or None, node) for all that is inside a function, outermost first."""
    pending = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    for parent in pending:
        for field, value in ast.iter_fields(parent):
            for at, node in enumerate(value) if isinstance(value, list) else [(None, value)]:
                if isinstance(node, ast.AST) and field != "decorator_list":
                    pending.append(node)
                    yield parent, field, at, node


def _with(tree, place, replacement):
    """The text with one node replaced by a list of nodes."""
    parent, field, at, _ = place
    old = getattr(parent, field)
    setattr(parent, field, replacement[0] if at is None else old[:at] + replacement + old[at + 1 :])
    try:
        return ast.unparse(ast.fix_missing_locations(tree)) + "\n"
    finally:
        setattr(parent, field, old)


def _simpler(parent, field, node):
    if isinstance(node, ast.stmt):
        if len(getattr(parent, field)) > 1 or field == "orelse":
            yield []
        yield from filter(None, (getattr(node, part, None) for part in ("body", "orelse")))
    elif isinstance(node, ast.BinOp | ast.BoolOp | ast.UnaryOp | ast.IfExp | ast.Call | ast.Subscript):
        if not isinstance(parent, ast.arg | ast.withitem) and field != "annotation":
            parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
            yield from (
                [part] for part in parts if isinstance(part, ast.expr) and not isinstance(part, ast.Tuple)
            )


def _without_unused(source):
    tree = ast.parse(source)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {"s"}
    tree.body = [node for node in tree.body if not isinstance(node, ast.FunctionDef) or node.name in used]
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == "s":
            node.args.args = [arg for arg in node.args.args if arg.arg in used]
    return ast.unparse(tree) + "\n"


def shrink(source, still_fails, tries=400):
    """Drop statements, and then parts of expressions, for as long as the fault stays."""
    for kind in (ast.stmt, ast.stmt, ast.expr, ast.stmt):
        done = 0
        while tries > 0:
            tree = ast.parse(source)
            places = [place for place in _places(tree) if isinstance(place[3], kind)]
            places = places[::-1] if kind is ast.stmt else places
            if done >= len(places):
                break
            parent, field, _, node = places[done]
            for replacement in _simpler(parent, field, node):
                tries -= 1
                if still_fails(candidate := _with(tree, places[done], replacement)):
                    source = candidate
                    break
            else:
                done += 1
    tidy = _without_unused(source)
    return tidy if still_fails(tidy) else source


def mutate(source, seed):
    chooser = random.Random(f"mutant {seed}")
    for _ in range(chooser.choice([1, 1, 2])):
        tree = ast.parse(source)
        places = list(_places(tree))
        kind = chooser.choice(
            [ast.stmt, ast.stmt, ast.expr, ast.expr, ast.Name, ast.Name, ast.Constant, ast.operator]
        )
        fitting = [place for place in places if isinstance(place[3], kind)]
        if chooser.random() < 0.9:
            annotations = {id(part) for *_, n in places if isinstance(n, ast.arg) for part in ast.walk(n)}
            fitting = [place for place in fitting if id(place[3]) not in annotations]
        if fitting:
            place = chooser.choice(fitting)
            other = copy.deepcopy(chooser.choice(fitting)[3])
            mutant = _with(tree, place, _replacement(chooser, kind, place[3], other))
            try:
                ast.parse(source := mutant)
            except SyntaxError:
                break
    return source


def _replacement(chooser, kind, node, other):
    if kind is ast.operator:
        return [chooser.choice(OPERATORS)()]
    if kind is ast.Constant:
        return [ast.parse(str(chooser.randint(-3, 4)), mode="eval").body]
    if kind is ast.stmt:
        foreign = ast.parse(chooser.choice(STATEMENTS)).body
        return chooser.choice(
            [[ast.Pass()], [other], [node, other], [other, node], foreign, [node, *foreign]]
        )
    if kind is ast.Name or chooser.random() < 0.3:
        return [other]
    text = chooser.choice(EXPRESSIONS.strip().replace("\n", "|").split("|"))
    return [ast.parse(text.strip(), mode="eval").body]
