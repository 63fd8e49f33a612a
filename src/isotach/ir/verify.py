"""Checks that a program is well formed: types, ranks, scopes, and where each statement may stand."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import get_args

from isotach.errors import InternalError
from isotach.ir import visit
from isotach.ir.expr import Expr, walk
from isotach.ir.nodes import (
    Accumulate,
    Allocate,
    Assign,
    Axis,
    Block,
    Break,
    Buffer,
    BufferKind,
    BufferRef,
    Call,
    Continue,
    Fetch,
    For,
    HostCall,
    HostKind,
    If,
    Kernel,
    ObjectRef,
    Operand,
    Parallel,
    Program,
    Rebind,
    Require,
    Return,
    Stmt,
    Store,
    While,
)
from isotach.ir.ops import ELEMENTWISE, REDUCTIONS
from isotach.ir.types import BOOL, COMPLEX_PART, DTYPES, INDEX, INTEGERS, REALS, DType

_ANYWHERE = (Assign, Require, If, While, For, Break, Continue)
_ALLOWED: dict[str, tuple[type, ...]] = {
    "outside a kernel": (*_ANYWHERE, Kernel, Call, Allocate, Rebind, HostCall, Fetch, Return),
    "in a kernel": (*_ANYWHERE, Store, Parallel, Allocate),
    "in a Parallel": (*_ANYWHERE, Store),
}


def verify(program: Program) -> None:
    """Raise an InternalError that names the first fault in `program`, if it has one."""
    verifier = _Verifier(program)
    try:
        verifier.run()
    except _Fault as fault:
        stmt = verifier.current
        place = "" if stmt is None else f" in {type(stmt).__name__}" + (f" at {stmt.loc}" if stmt.loc else "")
        raise InternalError(f"ill-formed IR{place}: {fault}") from None


def well_typed(node: Expr) -> bool:
    """Whether a node's type follows from its operands' types."""
    dtype, types = node.dtype, tuple([arg.dtype for arg in node.args])
    if node.op in ELEMENTWISE:
        operation = ELEMENTWISE[node.op]
        if len(types) != operation.arity or types[0] not in operation.operands:
            return False
        agree = types[-1] in INTEGERS if node.op == "powi" else types[-1] == types[0]
        return agree and dtype == (BOOL if operation.gives_bool else types[0])
    match node.op:
        case "const" | "var":
            return not types and dtype in REALS
        case "size":
            return not types and dtype == INDEX
        case "load":
            return dtype in DTYPES and all(index == INDEX for index in types)
        case "checked":
            return dtype == INDEX and types == (INDEX, INDEX)
        case "cast":
            return dtype in REALS and len(types) == 1 and types[0] in REALS
        case "select" | "blend":
            return dtype in REALS and types == (BOOL, dtype, dtype)
        case "real" | "imag":
            return len(types) == 1 and COMPLEX_PART.get(types[0]) == dtype
        case "complex":
            return types == (COMPLEX_PART.get(dtype),) * 2
        case "reduce":
            combine, _, lanes = node.value
            known = combine in REDUCTIONS and dtype in ELEMENTWISE[combine].operands
            return known and types == (INDEX, INDEX, BOOL, dtype) and lanes > 0 and not lanes & (lanes - 1)
    return False


class _Fault(Exception):
    pass


def _expect(holds: object, fault: str) -> None:
    if not holds:
        raise _Fault(fault)


@dataclass
class _Scope:
    place: str
    # The variables that some earlier statement assigns.
    types: dict[str, DType]
    # The buffers that some earlier statement gives memory.
    buffers: set[str]
    loop_variables: tuple[str, ...] = ()
    in_loop: bool = False
    # The body of the Parallel around.
    nest: Block = ()
    checked: set[Expr] = field(default_factory=set)

    def inside(self, place: str, body: Block) -> _Scope:
        """The scope of a Kernel or Parallel: what it assigns is its own."""
        private = {stmt.name for stmt in visit.statements(body) if isinstance(stmt, Assign)}
        types = {name: dtype for name, dtype in self.types.items() if name not in private}
        return _Scope(place, types, set(self.buffers), self.loop_variables)


class _Verifier:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._table: Mapping[str, Buffer] = program.buffer_table()
        self._objects = set(program.objects)
        self.current: Stmt | None = None

    def run(self) -> None:
        buffers = self._program.buffers
        _expect(len(self._table) == len(buffers), "two buffers have one name")
        for buffer in buffers:
            _check_declaration(buffer)
        scope = _Scope("outside a kernel", {}, {b.name for b in buffers if b.kind == "argument"})
        self._bind(self._program.scalars, scope)
        self._block(self._program.body, scope)

    def _block(self, block: Block, scope: _Scope) -> None:
        for stmt in block:
            self.current = stmt
            _expect(isinstance(stmt, _ALLOWED[scope.place]), f"it cannot stand {scope.place}")
            self._expressions(visit.own_exprs(stmt), scope)
            self._statement(stmt, scope)

    def _statement(self, stmt: Stmt, scope: _Scope) -> None:
        if isinstance(stmt, If | While | Require):
            _expect(stmt.condition.dtype == BOOL, f"the condition is {stmt.condition.dtype}")
        match stmt:
            case Assign():
                self._assign(stmt.name, stmt.value.dtype, scope)
            case Store():
                self._access(stmt.buffer, stmt.value.dtype, stmt.indices, scope)
                if isinstance(stmt, Accumulate):
                    _check_accumulation(stmt, scope.nest)
            case Require():
                kind = getattr(builtins, stmt.error, None)
                is_exception = isinstance(kind, type) and issubclass(kind, BaseException)
                _expect(is_exception, f"{stmt.error!r} is no built-in exception")
            case If():
                self._block(stmt.then, scope)
                self._block(stmt.orelse, scope)
            case While():
                self._block(stmt.body, replace(scope, in_loop=True))
            case For():
                self._over((stmt.axis,), stmt.body, replace(scope, in_loop=True))
            case Parallel():
                inside = replace(scope.inside("in a Parallel", stmt.body), nest=stmt.body)
                self._over(stmt.axes, stmt.body, inside)
            case Kernel():
                self._block(stmt.body, scope.inside("in a kernel", stmt.body))
            case Break() | Continue():
                _expect(scope.in_loop, "it is in no loop")
            case Allocate():
                buffer = self._declared(stmt.buffer)
                _expect(buffer.kind != "argument", f"'{buffer.name}' is an argument")
                scope.buffers.add(buffer.name)
                self._access(buffer.name, buffer.dtype, stmt.shape, scope)
            case Rebind():
                self._rebind(stmt, scope)
            case HostCall():
                self._host_call(stmt, scope)
            case Fetch():
                for name in stmt.buffers:
                    _expect(self._declared(name).kind == "argument", f"'{name}' is no argument")
                self._bind(stmt.scalars, scope)
                self._objects.update(stmt.objects)
            case Return() if stmt.value is not None:
                self._operand(stmt.value, scope, reaches_python=True)

    def _expressions(self, roots: tuple[Expr, ...], scope: _Scope) -> None:
        for node in walk(roots, scope.checked.__contains__):
            scope.checked.add(node)
            if not well_typed(node):
                raise _Fault(f"{node.op} of {[arg.dtype for arg in node.args]} cannot give {node.dtype}")
            if node.op == "var":
                dtype = scope.types.get(node.value, node.dtype)
                _expect(dtype == node.dtype, f"'{node.value}' is {dtype}, but is read as {node.dtype}")
            elif node.op == "load":
                self._access(node.value, node.dtype, node.args, scope)
            elif node.op == "size":
                name, dim = node.value
                _expect(0 <= dim < self._available(name, scope).rank, f"'{name}' has no dimension {dim}")
            elif node.op == "blend":
                _expect(not (node.args[1].can_fail or node.args[2].can_fail), "a blend holds a check")
        unassigned = [name for root in roots for name in root.free if name not in scope.types]
        if unassigned:
            raise _Fault(f"'{min(unassigned)}' is read before it is assigned")

    def _declared(self, name: str) -> Buffer:
        _expect(name in self._table, f"the buffer '{name}' is not declared")
        return self._table[name]

    def _available(self, name: str, scope: _Scope) -> Buffer:
        buffer = self._declared(name)
        _expect(name in scope.buffers, f"the buffer '{name}' is used before it is allocated")
        return buffer

    def _access(self, name: str, dtype: DType, indices: tuple[Expr, ...], scope: _Scope) -> None:
        buffer = self._available(name, scope)
        _expect(buffer.dtype == dtype, f"'{name}' holds {buffer.dtype}, not {dtype}")
        _expect(buffer.rank == len(indices), f"'{name}' has rank {buffer.rank}, not {len(indices)}")
        _expect(all(index.dtype == INDEX for index in indices), f"an index of '{name}' is not {INDEX}")

    def _assign(self, name: str, dtype: DType, scope: _Scope) -> None:
        _expect(name not in scope.loop_variables, f"'{name}' is a loop's variable")
        _expect(dtype in REALS, f"the variable '{name}' cannot be {dtype}")
        known = scope.types.setdefault(name, dtype)
        _expect(known == dtype, f"'{name}' is {known}, but is assigned {dtype}")

    def _bind(self, variables: Iterable[Expr], scope: _Scope) -> None:
        for variable in variables:
            _expect(variable.op == "var", f"only variables can be bound, not {variable.op}")
            self._assign(variable.value, variable.dtype, scope)

    def _over(self, axes: tuple[Axis, ...], body: Block, scope: _Scope) -> None:
        for name, start, stop in axes:
            _expect(start.dtype == stop.dtype == INDEX, f"a bound of '{name}' is not {INDEX}")
            _expect(name not in scope.types, f"the axis '{name}' has the name of another variable")
            scope.types[name] = INDEX
        names = tuple(axis.name for axis in axes)
        self._block(body, replace(scope, loop_variables=scope.loop_variables + names))
        for name in names:
            del scope.types[name]

    def _rebind(self, stmt: Rebind, scope: _Scope) -> None:
        distinct = len(set(stmt.targets)) == len(stmt.targets)
        _expect(distinct and sorted(stmt.targets) == sorted(stmt.sources), "it is no permutation")
        for names in zip(stmt.targets, stmt.sources, strict=True):
            target, source = map(self._declared, names)
            alike = (target.dtype, target.rank) == (source.dtype, source.rank)
            _expect(alike, f"'{target.name}' and '{source.name}' differ in dtype or rank")
        scope.buffers.update(stmt.targets)

    def _host_call(self, stmt: HostCall, scope: _Scope) -> None:
        _expect(stmt.kind in get_args(HostKind), f"{stmt.kind!r} is no kind of host call")
        _expect(stmt.function >= 0, "the function's number is negative")
        for arg in stmt.args:
            self._operand(arg, scope, reaches_python=stmt.kind == "callback")
        for name in stmt.writes:
            _expect(BufferRef(name) in stmt.args, f"it writes '{name}', which is not among its operands")
        self._bind((result for result in stmt.results if isinstance(result, Expr)), scope)
        self._objects.update(result.object for result in stmt.results if isinstance(result, ObjectRef))

    def _operand(self, operand: Operand, scope: _Scope, reaches_python: bool) -> None:
        if isinstance(operand, BufferRef):
            temporary = self._available(operand.buffer, scope).kind == "temporary"
            _expect(not (temporary and reaches_python), f"the temporary '{operand.buffer}' reaches Python")
        elif isinstance(operand, ObjectRef):
            _expect(operand.object in self._objects, f"the object '{operand.object}' is not bound")


def _check_accumulation(stmt: Accumulate, nest: Block) -> None:
    _expect(stmt.op in REDUCTIONS and stmt.value.dtype in ELEMENTWISE[stmt.op].operands, "it is ill-typed")
    roots = [*stmt.indices, stmt.value]
    if len(nest) == 1 and isinstance(mask := nest[0], If) and not mask.orelse:
        nest, roots = mask.then, [*roots, mask.condition]
    _expect(nest == (stmt,), "it is not all that a Parallel does")
    _expect(all(load.value != stmt.buffer for load in visit.loads(roots)), "it reads its own buffer")


def _check_declaration(buffer: Buffer) -> None:
    name = buffer.name
    _expect(buffer.dtype in DTYPES, f"'{name}' has the unknown dtype {buffer.dtype!r}")
    _expect(buffer.kind in get_args(BufferKind), f"'{name}' is of the unknown kind {buffer.kind!r}")
    _expect(0 <= buffer.rank <= 64, f"'{name}' has rank {buffer.rank}")
    ordered = buffer.order is None or sorted(buffer.order) == list(range(buffer.rank))
    _expect(ordered, f"the order of '{name}' is no permutation of its dimensions")
