from pathlib import Path

from isotach.ir import build as b
from isotach.ir import printer
from tests.ir.samples import doubling, everything


def test_every_statement_is_printed():
    assert printer.format_program(everything()) == Path(__file__).with_name("program.txt").read_text()


def test_lines_carry_locations():
    placed = [line for line in printer.lines(everything(line=7)) if line.location]
    assert {line.location.line for line in placed} == {7}
    assert placed[-1].text.strip().startswith("%t.1[%i] = ")


def test_grouping_shows():
    x, y = b.var("x", "float32"), b.var("y", "float32")
    assert printer.format_expr(x + y + (x + y) * b.const(0.1, "float32")) == "x + y + (x + y) * float32(0.1)"
    assert printer.format_expr(x + (y + x)) == "x + (y + x)"


def test_length_follows_nodes():
    assert len(printer.format_program(doubling(5000))) < 200_000
