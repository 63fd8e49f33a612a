"""IR as canonical JSON, and its fingerprint.

Expressions go in one flat table, operands first, each as `[op, dtype, payload, *operands]`; everything else
names them by their place there. A statement is `[kind, *fields]`. Floats are saved by their bits, and
locations are not saved.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any, TypeVar

from isotach.errors import InternalError
from isotach.ir import build, nodes
from isotach.ir.expr import Expr, walk
from isotach.ir.nodes import Axis, Block, Buffer, BufferRef, ObjectRef, Operand, Program, Stmt, axis_name
from isotach.ir.types import BOOL, FLOATS, INTEGERS, DType
from isotach.ir.verify import verify, well_typed

FORMAT = "isotach-ir"
VERSION = 1

_T = TypeVar("_T")
_DOUBLE = struct.Struct(">d")

# For each field of each statement, the method of Encoder and Decoder that handles it.
_FIELDS: dict[type[Stmt], str] = {
    nodes.Assign: "variable expr",
    nodes.Store: "buffer_name exprs expr",
    nodes.Accumulate: "buffer_name exprs expr text",
    nodes.Require: "expr text text",
    nodes.If: "expr block block flag",
    nodes.While: "expr block",
    nodes.For: "axis block flag",
    nodes.Break: "",
    nodes.Continue: "",
    nodes.Parallel: "axes block",
    nodes.Allocate: "buffer_name exprs",
    nodes.Kernel: "kernel_name block",
    nodes.Rebind: "buffer_names buffer_names",
    nodes.HostCall: "text number text operands operands buffer_names remark",
    nodes.Fetch: "number buffer_names exprs texts",
    nodes.Return: "operand",
}
_LAYOUT = {
    kind: tuple(zip([field.name for field in fields(kind) if field.compare], methods.split(), strict=True))
    for kind, methods in _FIELDS.items()
}
_KINDS = {kind.__name__: kind for kind in _FIELDS}


def dumps(program: Program) -> str:
    """The canonical text of a program: equal programs give equal bytes."""
    return _compact(to_data(program))


def loads(text: str | bytes) -> Program:
    """The program that `dumps` saved. Nothing in it is executed; damage raises ValueError."""
    try:
        return from_data(json.loads(text))
    except RecursionError:
        raise _damaged("it is nested too deeply") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise _damaged(f"it is not JSON ({error})") from None


def to_data(program: Program) -> dict[str, Any]:
    """What `dumps` writes, as lists and dicts, to embed in other JSON."""
    encoder = Encoder()
    return {"format": FORMAT, "version": VERSION, **encoder.program(program), "nodes": encoder.nodes}


def from_data(data: Any) -> Program:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError("this is not a saved Isotach program")
    if type(data.get("version")) is not int or data["version"] != VERSION:
        raise ValueError(f"the saved program has version {data.get('version')!r}; only {VERSION} can be read")
    return Decoder(data.get("nodes")).program(data)


def fingerprint(program: Program) -> str:
    """A digest of what a program computes.

    It ignores locations, the reasons of callbacks, and what the program, its kernels, its temporaries and
    its generated variables are called. The names that a binding or an error message can mention count.
    """
    encoder = _CanonicalEncoder(program)
    return hashlib.sha256(_compact(encoder.digestible()).encode()).hexdigest()


def signature(function: Program) -> tuple[str, list[str]]:
    """A digest that also ignores the names of arguments and scalars, and all the names that it ignores."""
    encoder = _AnonymousEncoder(function)
    return hashlib.sha256(_compact(encoder.digestible()).encode()).hexdigest(), list(encoder.names)


def _compact(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"), check_circular=False)


def _same(value: _T) -> _T:
    return value


class Encoder:
    """Turns IR into JSON data. Save `nodes` beside all that one encoder gave, once it is done."""

    text = flag = number = staticmethod(_same)

    def __init__(self) -> None:
        self.nodes: list[list[Any]] = []
        self._places: dict[Expr, int] = {}

    def variable(self, name: str) -> Any:
        return name

    def buffer_name(self, name: str) -> Any:
        return name

    def kernel_name(self, name: str) -> Any:
        return name

    def remark(self, text: str) -> str:
        return text

    def texts(self, texts: Iterable[str]) -> list[str]:
        return list(texts)

    def buffer_names(self, names: Iterable[str]) -> list[Any]:
        return list(map(self.buffer_name, names))

    def expr(self, root: Expr) -> int:
        places, table = self._places, self.nodes
        if root not in places:
            for node in walk((root,), places.__contains__):
                places[node] = len(table)
                payload = None if node.value is None else self._payload(node)
                table.append([node.op, node.dtype, payload, *map(places.__getitem__, node.args)])
        return places[root]

    def _payload(self, node: Expr) -> Any:
        value = node.value
        match node.op:
            case "load":
                return self.buffer_name(value)
            case "var":
                return self.variable(value)
            case "size":
                return [self.buffer_name(value[0]), value[1]]
            case "reduce":
                return [value.op, self.variable(value.var), value.lanes]
        return _DOUBLE.pack(value).hex() if type(value) is float else value

    def exprs(self, roots: Iterable[Expr]) -> list[int]:
        return list(map(self.expr, roots))

    def axis(self, axis: Axis) -> list[Any]:
        return [self.variable(axis.name), self.expr(axis.start), self.expr(axis.stop)]

    def axes(self, axes: Iterable[Axis]) -> list[Any]:
        return list(map(self.axis, axes))

    def operand(self, operand: Operand | None) -> Any:
        if isinstance(operand, BufferRef):
            return ["buffer", self.buffer_name(operand.buffer)]
        if isinstance(operand, ObjectRef):
            return ["object", operand.object]
        return None if operand is None else self.expr(operand)

    def operands(self, operands: Iterable[Operand]) -> list[Any]:
        return list(map(self.operand, operands))

    def statement(self, stmt: Stmt) -> list[Any]:
        kind = type(stmt)
        return [kind.__name__, *[getattr(self, how)(getattr(stmt, name)) for name, how in _LAYOUT[kind]]]

    def block(self, block: Iterable[Stmt]) -> list[Any]:
        return list(map(self.statement, block))

    def buffer(self, buffer: Buffer) -> list[Any]:
        order = None if buffer.order is None else list(buffer.order)
        layout = [order, buffer.dense, buffer.epoch, buffer.overlap]
        return [self.buffer_name(buffer.name), buffer.dtype, buffer.rank, buffer.kind, *layout]

    def program(self, program: Program) -> dict[str, Any]:
        return {
            "name": program.name,
            "buffers": list(map(self.buffer, program.buffers)),
            "scalars": self.exprs(program.scalars),
            "objects": list(program.objects),
            "body": self.block(program.body),
        }


class _CanonicalEncoder(Encoder):
    """Gives a number, in order of first use, in place of each name that means nothing."""

    # The passes read meaning into these.
    _AXES = frozenset(map(axis_name, range(64)))

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program
        self._table = program.buffer_table()
        self._variables: dict[str, int] = {}
        self._temporaries: dict[str, int] = {}
        self._kernels: dict[str, int] = {}
        self._bound = [scalar.value for scalar in program.scalars]

    def variable(self, name: str) -> Any:
        if not name.startswith("%") or name in self._AXES:
            return name
        return self._variables.setdefault(name, len(self._variables))

    def buffer_name(self, name: str) -> Any:
        if self._table[name].kind != "temporary":
            return name
        return self._temporaries.setdefault(name, len(self._temporaries))

    def kernel_name(self, name: str) -> Any:
        # Which kernels share a name guides fusion.
        return self._kernels.setdefault(name, len(self._kernels))

    def remark(self, text: str) -> str:
        return ""

    def statement(self, stmt: Stmt) -> list[Any]:
        if type(stmt) is nodes.Fetch:
            self._bound += [scalar.value for scalar in stmt.scalars]
        return super().statement(stmt)

    def digestible(self) -> list[Any]:
        program = self._program
        inputs = [self.exprs(program.scalars), program.objects]
        body = self.block(program.body)
        buffers = [buffer for buffer in program.buffers if buffer.kind != "temporary"]
        buffers += [self._table[name] for name in self._temporaries]
        return [VERSION, list(map(self.buffer, buffers)), inputs, self._bound, body, self.nodes]


class _AnonymousEncoder(_CanonicalEncoder):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.names: dict[str, int] = {}

    def variable(self, name: str) -> Any:
        return name if name in self._AXES else self.buffer_name(name)

    def buffer_name(self, name: str) -> Any:
        return self.names.setdefault(name, len(self.names))

    def digestible(self) -> list[Any]:
        body, epochs, groups = self.block(self._program.body), {0: 0}, {0: 0}
        buffers = [
            replace(
                b,
                epoch=b.epoch if b.epoch < 0 else epochs.setdefault(b.epoch, len(epochs)),
                overlap=groups.setdefault(b.overlap, len(groups)),
            )
            for b in self._program.buffers
        ]
        return [VERSION, list(map(self.buffer, buffers)), body, self.nodes]


def _damaged(why: str) -> ValueError:
    return ValueError(f"the saved program is damaged: {why}")


def _of_type(kind: type[_T]) -> Callable[[Any], _T]:
    def check(data: Any) -> _T:
        if type(data) is not kind:
            raise _damaged(f"expected {kind.__name__}, found {type(data).__name__}")
        return data

    return check


_text, _number, _flag, _list = _of_type(str), _of_type(int), _of_type(bool), _of_type(list)


def _each(decode: Callable[[Any], _T], data: Any) -> tuple[_T, ...]:
    return tuple(map(decode, _list(data)))


def _record(data: Any, *decoders: Callable[[Any], Any]) -> list[Any]:
    if len(_list(data)) != len(decoders):
        raise _damaged(f"expected {len(decoders)} items, found {len(data)}")
    return [decode(item) for decode, item in zip(decoders, data, strict=True)]


def _constant(dtype: DType, payload: Any) -> Expr:
    if dtype in FLOATS:
        try:
            node = build.const(_DOUBLE.unpack(bytes.fromhex(_text(payload)))[0], dtype)
        except (ValueError, struct.error):
            raise _damaged("a float is not 16 hexadecimal digits") from None
        saved = _DOUBLE.pack(node.value).hex()
    elif dtype in (BOOL, *INTEGERS):
        node = build.const(_flag(payload) if dtype == BOOL else _number(payload), dtype)
        saved = node.value
    else:
        raise _damaged(f"a constant has the dtype {dtype!r}")
    if saved != payload:
        raise _damaged(f"a constant does not fit {dtype}")
    return node


class Decoder:
    """Undoes an Encoder, given its `nodes`. Every method raises ValueError for data of the wrong form."""

    text = remark = variable = buffer_name = kernel_name = staticmethod(_text)
    flag = staticmethod(_flag)
    number = staticmethod(_number)

    def __init__(self, table: Any) -> None:
        self._nodes: list[Expr] = []
        for row in _list(table):
            self._nodes.append(self._node(row))

    def _node(self, row: Any) -> Expr:
        op, dtype, payload = _record(_list(row)[:3], _text, _text, _same)
        args = self.exprs(row[3:])
        if op == "const" and not args:
            return _constant(dtype, payload)
        if op in ("var", "load", "checked"):
            _text(payload)
        elif op == "size":
            payload = tuple(_record(payload, _text, _number))
        elif op == "reduce":
            payload = build.Reduction(*_record(payload, _text, _text, _number))
        elif payload is not None:
            raise _damaged(f"{op!r} takes no payload")
        node = Expr(op, dtype, args, payload)
        if not well_typed(node):
            raise _damaged(f"node {len(self._nodes)} is no well-typed {op!r}")
        return node

    def texts(self, data: Any) -> tuple[str, ...]:
        return _each(_text, data)

    buffer_names = texts

    def expr(self, data: Any) -> Expr:
        if not 0 <= _number(data) < len(self._nodes):
            raise _damaged(f"there is no node {data}")
        return self._nodes[data]  # type: ignore[no-any-return]

    def exprs(self, data: Any) -> tuple[Expr, ...]:
        return _each(self.expr, data)

    def axis(self, data: Any) -> Axis:
        return Axis(*_record(data, _text, self.expr, self.expr))

    def axes(self, data: Any) -> tuple[Axis, ...]:
        return _each(self.axis, data)

    def operand(self, data: Any) -> Operand | None:
        return None if data is None else self._present_operand(data)

    def _present_operand(self, data: Any) -> Operand:
        if not isinstance(data, list):
            return self.expr(data)
        kind, name = _record(data, _text, _text)
        if kind not in ("buffer", "object"):
            raise _damaged(f"{kind!r} is no kind of operand")
        return BufferRef(name) if kind == "buffer" else ObjectRef(name)

    def operands(self, data: Any) -> tuple[Operand, ...]:
        return _each(self._present_operand, data)

    def statement(self, data: Any) -> Stmt:
        (name,) = _record(_list(data)[:1], _text)
        if name not in _KINDS:
            raise _damaged(f"{name!r} is no kind of statement")
        kind = _KINDS[name]
        return kind(*_record(data[1:], *[getattr(self, how) for _, how in _LAYOUT[kind]]))

    def block(self, data: Any) -> Block:
        return _each(self.statement, data)

    def buffer(self, data: Any) -> Buffer:
        def order(item: Any) -> tuple[int, ...] | None:
            return None if item is None else _each(_number, item)

        return Buffer(*_record(data, _text, _text, _number, _text, order, _flag, _number, _number))

    def program(self, data: Any) -> Program:
        """A program that has passed `verify`."""
        part = _of_type(dict)(data).get
        try:
            inputs = _each(self.buffer, part("buffers")), self.exprs(part("scalars"))
            program = Program(
                _text(part("name")), *inputs, self.block(part("body")), self.texts(part("objects"))
            )
            verify(program)
        except InternalError as error:
            raise _damaged(str(error)) from None
        except RecursionError:
            raise _damaged("it is nested too deeply") from None
        return program
