"""Annotations of parameters and temporaries, and the variables they declare."""

from __future__ import annotations

import ast
import enum
import inspect
import types
import typing
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np

from isotach.frontend.gtscript import language
from isotach.frontend.gtscript.language import ELEMENT_TYPES, FieldType, adopt, field_type
from isotach.frontend.gtscript.nodes import Variable
from isotach.frontend.gtscript.scope import Build, Frame, is_integer
from isotach.ir.types import FLOATS, DType

CALL_OPTIONS = ("domain", "origin", "validate_args", "exec_info")
_RESERVED = (*CALL_OPTIONS, "_domain_", "_origin_")
_TYPE_HINT = "write a type such as Field[np.float64], Field[IJ, np.float32], float or int"
_BUILT_IN: dict[str, Any] = {
    **language.AXES,
    **language.AXIS_GROUPS,
    **{name: np.dtype(name).type for name in ELEMENT_TYPES if name != "bool"},
    "Field": language.Field,
    "GlobalTable": language.GlobalTable,
    "np": np,
}


def read_parameters(frame: Frame) -> list[Variable]:
    """Declare the stencil's parameters in its frame."""
    arguments = frame.definition.source.node.args
    if node := arguments.vararg or arguments.kwarg:
        raise frame.error("a stencil cannot take *args or **kwargs", node, "name each parameter")
    nodes = {node.arg: node for node in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)}
    variables = []
    for name, parameter in frame.definition.signature.parameters.items():
        if name not in nodes:
            # Python renames `__x` inside a class, so no caller could pass it by keyword.
            message = f"Python has renamed a parameter to '{name}'"
            raise frame.error(message, frame.definition.source.node, "do not start its name with '__'")
        variable = _parameter(frame, parameter, nodes[name])
        frame.bind(name, variable)
        variables.append(variable)
    return variables


def _parameter(frame: Frame, parameter: inspect.Parameter, node: ast.arg) -> Variable:
    name = parameter.name
    if name in _RESERVED:
        raise frame.error(f"'{name}' is an option of every stencil call", node, "rename the parameter")
    if parameter.annotation is parameter.empty:
        raise frame.error(f"the parameter '{name}' has no annotation", node, _TYPE_HINT)
    declared = _resolve(frame, parameter.annotation, node.annotation or node)
    if isinstance(declared, FieldType):
        axes = "".join(axis.name for axis in declared.axes)
        variable = Variable(name, str(declared.dtype), axes, declared.data_dims, "field", frame.locate(node))
    else:
        variable = Variable(name, declared, "", (), "scalar", frame.locate(node))
    default = parameter.default
    if default is not parameter.empty and default is not None:
        if variable.kind == "field":
            raise frame.error(f"the default of the field '{name}' can only be None", node, "remove it")
        if not is_scalar_of(default, variable.dtype):
            message = f"the default of '{name}' is of type {type(default).__name__}, not {variable.dtype}"
            raise frame.error(message, node, f"write np.{variable.dtype}(...) around it")
    return variable


def is_scalar_of(value: object, dtype: DType) -> bool:
    """Whether a value may be passed for a scalar parameter: its exact type, or an integer for a float."""
    if isinstance(value, enum.IntEnum):
        return dtype.startswith("int")
    if dtype in FLOATS and is_integer(value):
        return True
    if isinstance(value, np.generic):
        return bool(value.dtype.name == dtype)
    exact = "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else "float64"
    return isinstance(value, int | float) and dtype == exact


def read_local_type(frame: Frame, node: ast.expr) -> FieldType:
    """The type that an annotation in the body gives a temporary; `int` and `float` follow the literals."""
    build = frame.build
    names = {
        **{name: value for name, value in build.dtypes.items() if isinstance(name, str)},
        **{name: build.externals[name] for name in frame.definition.outline.externals},
        "int": np.dtype(build.int_type).type,
        "float": np.dtype(build.float_type).type,
    }
    declared = _resolve(frame, _evaluate(frame, ast.unparse(node), node, names), node)
    if not isinstance(declared, FieldType):
        return field_type(language.AXIS_GROUPS["IJK"], np.dtype(declared))
    if declared.axes not in (language.AXIS_GROUPS["IJK"], language.AXIS_GROUPS["IJ"]):
        raise frame.error("a temporary must have the axes IJK or IJ", node, "write Field[IJ, ...] or a dtype")
    return declared


def _resolve(frame: Frame, annotation: Any, node: ast.AST) -> FieldType | DType:
    build = frame.build
    # A quoted annotation in a module with postponed annotations is quoted twice.
    for _ in range(3):
        if isinstance(annotation, str):
            known = annotation in build.dtypes
            annotation = build.dtypes[annotation] if known else _evaluate(frame, annotation, node, {})
    try:
        return _declared_type(adopt(_without_none(annotation)), build)
    except (TypeError, ValueError) as error:
        raise frame.error(str(error), node, _TYPE_HINT) from None


def _without_none(annotation: Any) -> Any:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        members = [member for member in typing.get_args(annotation) if member is not type(None)]
        return members[0] if len(members) == 1 else annotation
    return annotation


def _declared_type(annotation: Any, build: Build) -> FieldType | DType:
    if isinstance(annotation, FieldType):
        if not isinstance(annotation.dtype, str):
            return annotation
        if annotation.dtype not in build.dtypes:
            raise ValueError(f"the placeholder '{annotation.dtype}' has no entry in dtypes=")
        element = np.dtype(build.dtypes[annotation.dtype])
        return field_type(annotation.axes, (element, annotation.data_dims))
    if isinstance(annotation, type) and issubclass(annotation, enum.IntEnum):
        return build.int_type
    if isinstance(annotation, type | np.dtype) and np.dtype(annotation).name in ELEMENT_TYPES:
        return np.dtype(annotation).name
    raise TypeError(f"{annotation!r} is not a GTScript type")


def _evaluate(frame: Frame, text: str, node: ast.AST, names: dict[str, Any]) -> Any:
    definition = frame.definition
    module = definition.function.__globals__
    placeholders = {name: value for name, value in frame.build.dtypes.items() if name not in ("int", "float")}
    scopes: list[Any] = [names, definition.closure, *_enclosing_scopes(definition.function), module]
    try:
        return eval(text, module, ChainMap(*scopes, placeholders, _BUILT_IN))
    except Exception as error:
        hint = (
            "define it in the module, or give it in dtypes=" if isinstance(error, NameError) else _TYPE_HINT
        )
        raise frame.error(f"the annotation cannot be evaluated: {error}", node, hint) from None


def _enclosing_scopes(function: types.FunctionType) -> list[Mapping[str, Any]]:
    """The names of the running functions around a definition, and of its class.

    An annotation that Python never evaluates puts nothing in the closure, so this is the only way to them.
    """
    scopes: list[Mapping[str, Any]] = []
    frame = inspect.currentframe() if "." in function.__qualname__ else None
    while frame is not None:
        code = frame.f_code
        if frame.f_globals is function.__globals__ and function.__qualname__.startswith(
            code.co_qualname + "."
        ):
            scopes.append(frame.f_locals)
        frame = frame.f_back
    owner = function.__globals__.get(function.__qualname__.partition(".")[0])
    return [*scopes, vars(owner)] if isinstance(owner, type) else scopes
