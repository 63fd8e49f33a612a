"""Classes that the program defines. Like its other objects, they stay in the trace until Python needs one."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Sequence
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python import analysis, expressions, instances, names
from isotach.frontend.python.signals import Unknown
from isotach.frontend.python.state import Trace
from isotach.frontend.python.values import (
    ClassDefinition,
    Closure,
    Keywords,
    LocalClass,
    Made,
    Value,
    is_constant,
)

# With any of these, making the class or an instance is more than filling in a namespace.
_HOOKS = frozenset({"__new__", "__del__", "__slots__", "__class__", "__dict__", "__class_getitem__"})
# For each real class that a program has made, the mark of the statement that made it.
_marks: weakref.WeakKeyDictionary[type, object] = weakref.WeakKeyDictionary()


def define(t: Trace, stmt: ast.ClassDef) -> None:
    if stmt.bases or stmt.keywords or stmt.decorator_list or not _is_simple(stmt):
        raise Unsupported("this class statement has no compiled form")
    members = dict(
        _member(t, inner) for inner in stmt.body if isinstance(inner, ast.FunctionDef | ast.Assign)
    )
    members |= {
        "__module__": t.frame.globals.sample.get("__name__"),
        "__doc__": ast.get_docstring(stmt, clean=False),
    }
    # The tracer asks a class only whether an entry is a function, so any function will do for each method.
    entries = {name: (lambda: None) if isinstance(v, Closure) else v for name, v in members.items()}
    template = LocalClass(stmt.name, (), entries)
    qualified = f"{t.frame.code.qualified_name}.<locals>.{stmt.name}"
    made = Made(type, (t.site, type), template)
    template._isotach_ = ClassDefinition(made, members, qualified, object())
    t.state.slots[made] = members
    names.store(t, stmt.name, made)


def _is_simple(stmt: ast.ClassDef) -> bool:
    """Whether it holds only methods and constants, none of which depends on the scope of the class."""
    own = analysis.assigned(stmt.body)
    eager: list[ast.AST] = []
    for inner in stmt.body:
        if isinstance(inner, ast.FunctionDef):
            eager += [*inner.decorator_list, inner.args]
        elif isinstance(inner, ast.Assign) and [type(target) for target in inner.targets] == [ast.Name]:
            eager.append(inner.value)
        elif not analysis.does_nothing(inner):
            return False
    return (
        _HOOKS.isdisjoint(own)
        and {"super", "__class__"}.isdisjoint(analysis.mentioned(stmt.body))
        and set(own).isdisjoint(analysis.mentioned(eager))
        and next(analysis.private_names(stmt), None) is None
    )


def _member(t: Trace, stmt: ast.FunctionDef | ast.Assign) -> tuple[str, Value]:
    if isinstance(stmt, ast.FunctionDef):
        name, value = stmt.name, expressions.decorated(t, stmt)
    else:
        name, value = ast.unparse(stmt.targets[0]), expressions.evaluate(t, stmt.value)
    if not isinstance(value, Closure) and (not is_constant(value) or hasattr(type(value), "__get__")):
        raise Unsupported(f"'{name}' of a class that the program defines has no compiled form")
    return name, value


def value_of(cls: type) -> Value:
    """The traced value for the class of an instance."""
    return cls._isotach_.value if isinstance(cls, LocalClass) else cls


def member(t: Trace, cls: LocalClass, name: str) -> Value:
    """What the class holds under this name. Once Python has seen it, only its methods are taken to stay."""
    made, members, *_ = cls._isotach_
    if name not in members:
        raise Unsupported(f"'{name}' of a class that the program defines has no compiled form")
    if t.resolve(made) is not made and (t.memory.is_volatile(name) or not isinstance(members[name], Closure)):
        raise Unknown
    return members[name]


def construct(t: Trace, made: Made, args: Sequence[Value], kwargs: Keywords) -> Value:
    assert made.template is not None
    return instances.initialised(t, made.template, args, kwargs)


def builder(template: LocalClass) -> Any:
    """The function that makes the real class from the names and values of its members."""
    name, (*_, qualified, mark) = template.__name__, template._isotach_

    def build(keys: tuple[str, ...], *values: Any) -> type:
        cls = type(name, (), {**dict(zip(keys, values, strict=True)), "__qualname__": qualified})
        _marks[cls] = mark
        return cls

    return build


def recogniser(template: LocalClass) -> Any:
    """The test for instances of the real classes, of which each run of the statement makes another."""
    mark = template._isotach_.mark
    return lambda instance: _marks.get(type(instance)) is mark
