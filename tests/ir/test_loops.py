"""The verifier and the printer of the loop IR."""

import pytest

from isotach.errors import InternalError
from isotach.ir.loops import Function, format_function, pointer_to, verify
from isotach.schedule.lowering.builder import Builder


class Sample(Builder):
    def __init__(self):
        super().__init__()
        self.array, self.n = self.parameter(pointer_to("float64"), "array"), self.parameter("int64", "n")
        with self.block("for", self.number(0), self.n, self.number(1), detail="simd") as self.counter:
            self.element = self.emit("load", self.array, self.counter, dtype="float64")
            with self.block("if", self.operation("lt", self.element, self.number(0, "float64"))) as branch:
                self.emit("store", self.array, self.counter, self.operation("neg", self.element))
            branch.blocks[1].append(Builder().emit("break"))
        self.vector = self.broadcast(self.n)

    def function(self):
        return Function("sample", (self.array, self.n), self.scopes[0].body)


def test_a_function_is_printed_with_its_types_and_blocks():
    verify(Sample().function())
    assert format_function(Sample().function()).splitlines() == [
        "function sample(%0: float64*global, %1: int64):",
        "  %2: int64 = for simd(0, %1, 1)",
        "    %3: float64 = load(%0, %2)",
        "    %4: bool = lt(%3, 0.0)",
        "    if(%4)",
        "      %5: float64 = neg(%3)",
        "      store(%0, %2, %5)",
        "    else",
        "      break()",
        "  %6: <int64> = broadcast(%1)",
    ]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda s: s.emit("return", s.element), "return uses a load that is out of scope"),
        (lambda s: s.emit("return", s.counter), "return uses a for that is out of scope"),
        (lambda s: s.emit("return", s.parameter("int64", "m")), "uses a parameter that is out of scope"),
        (lambda s: s.emit("add", s.n, s.vector, dtype="int64"), "int64 add(int64, <int64>)"),
        (lambda s: s.emit("store", s.array, s.n, s.n), "store(float64*global, int64, int64)"),
        (lambda s: s.emit("load", s.array, s.n, dtype="float64", varying=True), "<float64> load("),
        (lambda s: s.emit("set", s.n, s.n), "set(int64, int64)"),
        (lambda s: s.emit("if", s.number(1, "bool")), "if(bool)"),
        (lambda s: s.emit("frobnicate"), "frobnicate()"),
    ],
)
def test_faults_are_named(fault, message):
    sample = Sample()
    fault(sample)
    with pytest.raises(InternalError) as caught:
        verify(sample.function())
    assert message in str(caught.value)
