"""Long runs of statements that keep to their own points become single stages, with values in variables.

Their branches stay as they are, so that vectors can skip a side that no lane takes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from isotach.analysis.cost import WORTH_BRANCHING, cost
from isotach.analysis.dependence import same_or_apart, same_point, writes_by_buffer
from isotach.analysis.stages import Access, Stage
from isotach.ir import Assign, Block, Expr, If, Names, Stmt, Store, build, visit
from isotach.ir.types import REALS

# In vector additions: the least work of a run that has no costly branch, and the most of any run.
_LONG_RUN = 400.0
_LONGEST_RUN = 8000.0


def is_straight(stage: Stage) -> bool:
    """Whether it holds only stores, and branches of which both sides could run at every point."""
    return not (stage.can_fail or stage.has_loops) and all(
        (isinstance(stmt, Store) and stmt.value.dtype in REALS) or (isinstance(stmt, If) and stmt.eager)
        for stmt in stage.statements
    )


def is_whole_run(stage: Stage) -> bool:
    """Whether it has the form that `replace_scalars` gives, and enough work to be kept so."""
    branches = [stmt for stmt in stage.statements if isinstance(stmt, If)]
    is_costly = cost(stage.nodes) >= (WORTH_BRANCHING if branches else _LONG_RUN)
    return bool(stage.results) and is_costly and all(branch.eager for branch in branches)


class Run:
    """Statements, each as a stage, in which an element that is written is a variable of one point."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self._work, self._branches = 0.0, False
        self._written: dict[str, dict[Access, None]] = {}
        self._touched: dict[str, dict[Access, None]] = {}

    def take(self, stage: Stage) -> bool:
        work = cost(stage.nodes)
        if not is_straight(stage) or (self.stages and self._work + work > _LONGEST_RUN):
            return False
        own = writes_by_buffer(stage)
        pairs = [(a, b) for a in stage.writes for b in self._touched.get(a.buffer, ())]
        pairs += [
            (a, b) for b in stage.accesses for known in (self._written, own) for a in known.get(b.buffer, ())
        ]
        if not all(
            same_or_apart(a, b, stage.local_names) and (a != b or same_point(stage, a, b)) for a, b in pairs
        ):
            return False
        for known, accesses in ((self._written, stage.writes), (self._touched, stage.accesses)):
            for access in accesses:
                known.setdefault(access.buffer, {})[access] = None
        self.stages.append(stage)
        self._work += work
        self._branches |= stage.store is None and work >= WORTH_BRANCHING
        return True

    @property
    def is_worth_joining(self) -> bool:
        return self._branches or (self._work >= _LONG_RUN and len(self.stages) > 1)


def count_uses(block: Iterable[Stmt]) -> Counter[str]:
    """For each buffer, how many statements store in it, and how many load from it."""
    uses: Counter[str] = Counter()
    for stmt in visit.statements(block):
        uses.update({load.value for load in visit.loads(visit.own_exprs(stmt))})
        if isinstance(stmt, Store):
            uses[stmt.buffer] += 1
    return uses


def replace_scalars(
    body: Sequence[Stmt], uses: Mapping[str, int], loops: Collection[str], names: Names
) -> list[Block]:
    """The statements of a run on variables, and then the stores of those that anything else may read.

    `uses` counts the uses of the kernel's own temporaries, and `loops` are the variables of those around it.
    """
    own = count_uses(body)
    stores = (stmt for stmt in visit.statements(body) if isinstance(stmt, Store))
    elements = dict.fromkeys(build.load(s.buffer, s.value.dtype, s.indices) for s in stores)
    variables = {element: build.var(names.fresh("point"), element.dtype) for element in elements}
    per_buffer = Counter(element.value for element in elements)
    # Other elements of a buffer may be those that an earlier iteration has stored.
    per_buffer.update(
        load.value
        for load in visit.loads(e for s in visit.statements(body) for e in visit.own_exprs(s))
        if load not in variables
    )
    statements = visit.redirect(
        tuple(body), {(load.value, load.args): var for load, var in variables.items()}
    )
    certain: set[str] = set()
    exposed = visit.read_before_assigned(statements, certain)
    firsts: dict[str, Expr] = {}
    results: list[Store] = []
    lasts = {name: stmt for stmt in statements for name in visit.assigned((stmt,))}
    for element, var in variables.items():
        is_private = own[element.value] == uses.get(element.value) and per_buffer[element.value] == 1
        is_fresh = all(any(name in index.free for index in element.args) for name in loops)
        if not is_private or (var.value in exposed and not is_fresh):
            last = lasts[var.value]
            value = last.value if isinstance(last, Assign) and last.value.op == "const" else var
            results.append(Store(element.value, element.args, value, loc=last.loc))
            if var.value in exposed or var.value not in certain:
                firsts[var.value] = element
        elif var.value in exposed:
            firsts[var.value] = build.const(0, var.dtype)
    # A constant is a stage of its own, which can be inlined where it is read.
    main = (*_with_firsts(statements, firsts), *(store for store in results if store.value.op == "var"))
    return [main, *((store,) for store in results if store.value.op == "const")]


def _with_firsts(statements: Block, firsts: dict[str, Expr]) -> Iterator[Stmt]:
    """Each variable gets its first value just before it is first named."""
    for stmt in statements:
        inside = list(visit.statements((stmt,)))
        named = {name for inner in inside for expr in visit.own_exprs(inner) for name in expr.free}
        named.update(inner.name for inner in inside if isinstance(inner, Assign))
        yield from (Assign(name, firsts.pop(name), loc=stmt.loc) for name in sorted(named & firsts.keys()))
        yield stmt
