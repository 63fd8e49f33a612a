import ast
import importlib.util
import linecache
import subprocess
import sys

import pytest

from isotach.errors import CompileError
from isotach.frontend.source import closure_of, remember_file, source_of


def load(path, text):
    path.write_bytes(text.encode())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def returned(function):
    return ast.unparse(source_of(function).node.body[-1].value)


def test_a_method_with_tabs_crlf_and_a_dedented_string(tmp_path):
    text = "class A:\r\n\t@staticmethod\r\n\tdef f(x):\r\n"
    text += '\t\t"""\r\ntext\r\n"""\r\n# note\r\n\t\treturn x + 1\r\n'
    function = load(tmp_path / "m.py", text).A.f
    assert returned(function) == "x + 1"
    assert source_of(function).node.body[-1].lineno == 8


def test_columns_count_characters(tmp_path):
    source = source_of(load(tmp_path / "m.py", "def f(θ, x):\n    return θ * θ + x\n").f)
    place = source.location(source.node.body[0].value.right)
    assert place.text[place.column : place.end_column] == "x"


def test_lambdas_on_one_line_are_told_apart():
    first, second = (lambda x: x + 1), (lambda x: lambda y: x * y)
    bodies = [ast.unparse(source_of(f).node.body) for f in (first, second, second(1))]
    assert bodies == ["x + 1", "lambda y: x * y", "x * y"]


def test_a_file_edited_since_import_is_refused(tmp_path):
    module = load(tmp_path / "m.py", "def f(x):\n    return x + 1\n")
    (tmp_path / "m.py").write_text("def f(x):\n    return x - 1\n")
    with pytest.raises(CompileError, match="changed since"):
        source_of(module.f)


def test_each_function_keeps_the_text_it_was_made_from(tmp_path):
    old = load(tmp_path / "m.py", "def f(x):\n    return x + 1\n")
    remember_file(old.f)
    new = load(tmp_path / "m.py", "def f(x):\n    return x + 22\n")
    assert (returned(new.f), returned(old.f)) == ("x + 22", "x + 1")


def test_a_notebook_cell(monkeypatch):
    text = "def f(x):\n    return 2 * x\n"
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(text), None, text.splitlines(True), "<cell-1>"))
    namespace = {}
    exec(compile(text, "<cell-1>", "exec"), namespace)
    assert returned(namespace["f"]) == "2 * x"


def test_a_command_line_program():
    program = "from isotach.frontend.source import source_of\ndef f(): return 7\nprint(source_of(f).text)"
    assert "return 7" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_missing_source_says_what_to_do():
    namespace = {}
    exec(compile("def f(): pass", "<lost>", "exec"), namespace)
    with pytest.raises(CompileError, match="define it in a file"):
        source_of(namespace["f"])


def test_closure_leaves_out_unbound_names():
    early = 1

    def f():
        return early + late

    assert closure_of(f) == {"early": 1}
    late = 2
