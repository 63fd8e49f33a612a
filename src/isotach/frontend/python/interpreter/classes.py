"""The `class` statement."""

from __future__ import annotations

import ast

from isotach.frontend.array import Unsupported
from isotach.frontend.python import syntax
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import ClassDefinition, Closure, LocalClass, Made, Value, is_constant
from isotach.frontend.python.interpreter import expressions
from isotach.frontend.python.memory import write_backs

# With any of these, making the class or an instance is more than filling in a namespace.
_HOOKS = frozenset({"__new__", "__del__", "__slots__", "__class__", "__dict__", "__class_getitem__"})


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
    write_backs.assign(t, stmt.name, made)


def _is_simple(stmt: ast.ClassDef) -> bool:
    """Whether it holds only methods and constants, none of which depends on the scope of the class."""
    own = syntax.assigned(stmt.body)
    eager: list[ast.AST] = []
    for inner in stmt.body:
        if isinstance(inner, ast.FunctionDef):
            eager += [*inner.decorator_list, inner.args]
        elif isinstance(inner, ast.Assign) and [type(target) for target in inner.targets] == [ast.Name]:
            eager.append(inner.value)
        elif not syntax.does_nothing(inner):
            return False
    return (
        _HOOKS.isdisjoint(own)
        and {"super", "__class__"}.isdisjoint(syntax.mentioned(stmt.body))
        and set(own).isdisjoint(syntax.mentioned(eager))
        and next(syntax.private_names(stmt), None) is None
    )


def _member(t: Trace, stmt: ast.FunctionDef | ast.Assign) -> tuple[str, Value]:
    if isinstance(stmt, ast.FunctionDef):
        name, value = stmt.name, expressions.decorated(t, stmt)
    else:
        name, value = ast.unparse(stmt.targets[0]), expressions.evaluate(t, stmt.value)
    if not isinstance(value, Closure) and (not is_constant(value) or hasattr(type(value), "__get__")):
        raise Unsupported(f"'{name}' of a class that the program defines has no compiled form")
    return name, value
