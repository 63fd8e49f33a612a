"""Subscripts on fields: offsets, variable and absolute levels, and data indices."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

from isotach.analysis.boxes import DOMAIN
from isotach.frontend.gtscript import limits
from isotach.frontend.gtscript.definitions import MISSING, dotted_name
from isotach.frontend.gtscript.language import AXES, Axis, ShiftedAxis
from isotach.frontend.gtscript.nodes import Access, Level, Number, Operation, Value, Variable
from isotach.frontend.gtscript.scope import Frame, is_integer
from isotach.ir.types import INDEX

if TYPE_CHECKING:
    from isotach.frontend.gtscript.expressions import ExpressionReader

_AT_HINT = "write field.at(K=level) or field.at(K=level, ddim=[index])"


def read_subscript(reader: ExpressionReader, node: ast.Subscript, frame: Frame) -> Access | None:
    """`a[offsets]`, `a[offsets][index]` or `a.A[index]`; None if what is indexed is no variable."""
    inner = node.value
    if variable := frame.variable(inner):
        return _shifted(reader, variable, node, frame)
    if isinstance(inner, ast.Subscript) and (variable := frame.variable(inner.value)):
        access = _shifted(reader, variable, inner, frame)
    elif isinstance(inner, ast.Attribute) and inner.attr == "A" and (variable := frame.variable(inner.value)):
        access = Access(variable, variable.dtype, node, frame, reader.guarded)
    else:
        return None
    access.node = node
    access.index = _data_index(reader, variable, _entries(node, frame), node, frame)
    return access


def is_at_call(node: ast.Call, frame: Frame) -> bool:
    method = node.func
    return isinstance(method, ast.Attribute) and method.attr == "at" and frame.lookup(method) is MISSING


def read_at(reader: ExpressionReader, node: ast.Call, frame: Frame) -> Access:
    assert isinstance(node.func, ast.Attribute)
    variable = frame.variable(node.func.value)
    if variable is None or "K" not in variable.axes:
        raise frame.error(".at() needs the name of a field that has a K axis", node, _AT_HINT)
    keywords = {keyword.arg: keyword.value for keyword in node.keywords}
    if node.args or "K" not in keywords or not keywords.keys() <= {"K", "ddim"}:
        raise frame.error(".at() takes the keywords K and, optionally, ddim", node, _AT_HINT)
    level = reader.integer(keywords["K"], frame, "a level")
    if isinstance(level, Level):
        raise frame.error(".at(K=K) is the current level", node, f"write just '{variable.name}'")
    reader.checks += 1
    access = Access(variable, variable.dtype, node, frame, reader.guarded, level=level, absolute=True)
    if (index := keywords.get("ddim")) is not None:
        if not isinstance(index, ast.List | ast.Tuple):
            raise frame.error("ddim must be a list", index, _AT_HINT)
        access.index = _data_index(reader, variable, index.elts, node, frame)
    return access


def _entries(node: ast.Subscript, frame: Frame) -> list[ast.expr]:
    entries = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    for entry in entries:
        if isinstance(entry, ast.Slice) or (isinstance(entry, ast.Constant) and entry.value is ...):
            raise frame.error("a field cannot be sliced", node, "write its bare name for the current point")
    return entries


def _shifted(reader: ExpressionReader, variable: Variable, node: ast.Subscript, frame: Frame) -> Access:
    access = Access(variable, variable.dtype, node, frame, reader.guarded)
    entries = _entries(node, frame)
    if variable.kind == "scalar":
        return access
    if not variable.axes:
        raise frame.error(
            f"the table '{variable.name}' has no offsets", node, f"write {variable.name}.A[...]"
        )
    _refuse_loop_indices(variable, entries, frame)
    if any(_starts_with_axis(entry, frame) for entry in entries):
        offsets = _axis_offsets(variable, entries, frame)
    else:
        offsets = _plain_offsets(reader, access, entries)
    access.offset = di, dj, dk = offsets.get("I", 0), offsets.get("J", 0), offsets.get("K", 0)
    if max(abs(di), abs(dj), abs(dk)) > limits.OFFSET:
        raise frame.error(
            f"an offset cannot exceed {limits.OFFSET:,}", node, "move the field's origin instead"
        )
    if dk and reader.has_runtime_bounds:
        access.offset, access.level = (di, dj, 0), Number(dk, INDEX)
    reader.checks += access.level is not None
    return access


def _refuse_loop_indices(variable: Variable, entries: list[ast.expr], frame: Frame) -> None:
    """`a[i + 1, j, k]` is how loops in Fortran and NumPy say it."""
    for entry in entries:
        while isinstance(entry, ast.BinOp):
            entry = entry.left
        if isinstance(entry, ast.Name) and entry.id in ("i", "j", "k") and frame.is_undefined(entry.id):
            name, ahead = variable.name, ", ".join("1" + "0" * (len(variable.axes) - 1))
            raise frame.error(
                f"'{entry.id}' is not defined: a stencil has no loop indices, only offsets from its point",
                entry,
                f"write {name}[{ahead}] or {name}[{variable.axes[0]} + 1] for the next point along "
                f"{variable.axes[0]}, and just {name} for the current one",
            )


def _plain_offsets(reader: ExpressionReader, access: Access, entries: list[ast.expr]) -> dict[str, int]:
    variable, frame = access.variable, access.frame
    if len(entries) != len(variable.axes):
        message = f"'{variable.name}' has the axes {', '.join(variable.axes)}, but {len(entries)} offset(s)"
        hint = f"write {variable.name}[{', '.join('0' * len(variable.axes))}]"
        hint += "[...] to choose a component" if variable.data_dims else ", with one entry for each axis"
        raise frame.error(message, access.node, hint)
    offsets = {}
    for axis, entry in zip(variable.axes, entries, strict=True):
        if isinstance(entry, ast.Constant) and type(entry.value) is int:
            offsets[axis] = entry.value
            continue
        value = frame.constant(entry)
        if axis == "K" and not (is_integer(value) and _is_fixed_offset(reader, entry, int(value), frame)):
            access.level = _variable_offset(reader, entry, frame)
        else:
            offsets[axis] = _whole_number(value, axis, entry, frame)
    return offsets


def _is_fixed_offset(reader: ExpressionReader, entry: ast.expr, value: int, frame: Frame) -> bool:
    """A computed K offset asks for no halo, so it counts as fixed only where it stays in the domain."""
    return _is_plain_constant(entry, frame) or DOMAIN.contains(reader.levels.shifted(value), 0)


def _is_plain_constant(entry: ast.expr, frame: Frame) -> bool:
    if isinstance(entry, ast.UnaryOp):
        entry = entry.operand
    path = dotted_name(entry)
    return isinstance(entry, ast.Constant) or (path is not None and path[0] not in frame.names)


def _variable_offset(reader: ExpressionReader, entry: ast.expr, frame: Frame) -> Value:
    offset = reader.integer(entry, frame, "an offset")
    pending = [offset]
    while pending:
        part = pending.pop()
        if isinstance(part, Level):
            hint = "write field[K + 1] for a fixed offset, or field.at(K=...) for an absolute level"
            raise frame.error("K cannot be part of an offset, which is already relative to it", entry, hint)
        if isinstance(part, Operation) and part.op in ("add", "sub", "neg", "cast"):
            pending += part.args
    return offset


def _whole_number(value: Any, axis: str, entry: ast.expr, frame: Frame) -> int:
    if value is MISSING:
        hint = "use a number, an external or a global constant; only the K offset may vary"
        raise frame.error(f"an offset along {axis} must be a constant integer", entry, hint)
    if not is_integer(value):
        message = f"an offset must be an integer, but this is the {type(value).__name__} {value!r}"
        raise frame.error(message, entry, "use a whole number, such as 1")
    return int(value)


def _starts_with_axis(entry: ast.expr, frame: Frame) -> bool:
    if isinstance(entry, ast.Constant):
        return False
    while isinstance(entry, ast.BinOp):
        entry = entry.left
    return isinstance(frame.lookup(entry), Axis | ShiftedAxis)


def _axis_offsets(variable: Variable, entries: list[ast.expr], frame: Frame) -> dict[str, int]:
    offsets: dict[str, int] = {}
    last = ""
    for entry in entries:
        value = frame.constant(entry)
        if not isinstance(value, Axis | ShiftedAxis):
            hint = "write a[I + 1, K - 1] or a[1, 0, -1]; a variable offset needs the second form"
            raise frame.error("each entry here must be an axis, shifted by a constant", entry, hint)
        if value.name <= last:
            message = f"the axis {value.name} is {'repeated' if value.name in offsets else 'out of order'}"
            raise frame.error(message, entry, "name each axis once, in the order I, J, K")
        last = value.name
        if last in variable.axes:
            offsets[last] = value.shift if isinstance(value, ShiftedAxis) else 0
        elif any(isinstance(part, ast.Name) and part.id in AXES for part in ast.walk(entry)):
            raise frame.error(f"'{variable.name}' has no axis {last}", entry, "leave this entry out")
    return offsets


def _data_index(
    reader: ExpressionReader, variable: Variable, entries: list[ast.expr], node: ast.expr, frame: Frame
) -> tuple[int | Value, ...]:
    name, sizes = variable.name, variable.data_dims
    if len(entries) != len(sizes) or not sizes:
        message = f"'{name}' has {len(sizes)} data dimension(s), but {len(entries)} data index(es)"
        hint = "give one index for each" if sizes else "declare them, as in Field[IJK, (np.float64, (3,))]"
        raise frame.error(message, node, hint)
    index: list[int | Value] = []
    for entry, size in zip(entries, sizes, strict=True):
        value = frame.constant(entry)
        if is_integer(value) and 0 <= value < size:
            index.append(int(value))
        elif is_integer(value) and (_is_plain_constant(entry, frame) or not reader.guarded):
            message = f"the data index {value} is out of range for '{name}'"
            raise frame.error(message, entry, f"it must be from 0 to {size - 1}")
        else:
            index.append(reader.integer(entry, frame, "a data index"))
            reader.checks += 1
    return tuple(index)
