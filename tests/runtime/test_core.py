"""The C core, from a C program: host.c runs a compiled plan whose bytecode is printed as constants."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from isotach import runtime
from isotach.backends.cpu import discovery
from isotach.ir import Allocate, Axis, Buffer, For, HostCall, Program, Require, Return, build
from isotach.runtime.native.assembler import WORDS_PER_INSTRUCTION
from isotach.runtime.native.statements import Encoder
from tests.runtime.support import F64, HERE, Fixed, at, by_name, each_point, same_shape

STEPS, STEP = build.var("steps"), build.var("step")


class ForC(Encoder):
    def host_statement(self, stmt, value):
        if isinstance(stmt, Return):
            self.assembler.emit("RETURN", 0, value(stmt.value))
        else:
            operand = value(stmt.args[0])
            self.around_call(stmt, lambda: self.assembler.emit("HOST", 0, operand))

    def host_release(self, name):
        raise AssertionError(f"{name} should be the pool's")


def smoothing(backend):
    """The host call between two kernels keeps their temporary in the plan, and so in the pool."""
    iteration = (
        Allocate("sums", (build.size("a", 0),)),
        each_point("sum", "sums", 1, lambda i: at("a", i - 1) + at("a", i + 1), trim=1),
        HostCall("library", 0, "note", (build.op("mod", STEP, build.const(3)),), loc=HERE),
        each_point("store", "a", 1, lambda i: at("sums", i) + at("b", i), trim=1),
    )
    body = (
        Require(build.op("gt", STEPS, build.ZERO), "ValueError", "no steps", loc=HERE),
        For(Axis("step", build.ZERO, STEPS), iteration),
        Return(build.op("exp", at("a", 3))),
    )
    buffers = Buffer("a", F64, 1), Buffer("b", F64, 1), Buffer("sums", F64, 1, kind="temporary")
    program = Program("smoothing", buffers, (STEPS,), body)
    entry = by_name(program, conditions=same_shape(1, "a", "b"))
    return Fixed(program, backend=backend, entry=entry, functions=[lambda step: print("step", step)])


def header(variant):
    encoder = ForC(variant.plan, variant.plan.program.buffer_table())
    body, pooled, pooled_count = encoder.encode(variant.contract.entry.conditions)
    assert pooled_count == 1
    assembler = encoder.assembler
    instructions = np.reshape(assembler.code, (-1, WORDS_PER_INSTRUCTION)).tolist()

    def braces(items):
        return str(items).replace("[", "{").replace("]", "}")

    return f"""
        enum {{
            INPUT_A = {assembler.descriptor("a").start}, INPUT_B = {assembler.descriptor("b").start},
            INPUT_STEPS = {assembler.variable("steps")}, REGISTERS = {assembler.register_count}
        }};
        static const Instruction code[] = {braces(instructions)};
        static const word tables[] = {braces(assembler.tables)};
        static const Bytecode plan = {{code, tables, REGISTERS, {body}, {pooled}, {pooled_count}}};
    """


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    dispatcher = smoothing("cpu").dispatcher
    variant = dispatcher.variant(dispatcher.bind((), {"a": np.zeros(8), "b": np.zeros(8), "steps": 1}))
    (folder / "plan.h").write_text(header(variant))
    kernels = [binary.path for binary in variant.compilation().build().binaries[: len(variant.plan.units)]]
    asked, source = discovery.current().request, Path(__file__).with_name("host.c")
    includes = [f"-I{folder}", f"-I{Path(runtime.__file__).with_name('core')}"]
    command = [*asked.command, *asked.extra_flags, *includes, source, "-o", folder / "host"]
    subprocess.run([*command, "-pthread", "-lm", "-ldl"], check=True)

    def run(scenario, steps):
        return subprocess.check_output([folder / "host", scenario, str(steps), *kernels], text=True).strip()

    return run


def test_a_plan_gives_in_c_what_the_reference_does(host, capsys):
    a = np.eye(8)[3]
    result = smoothing("numpy")(a=a, b=np.zeros(8), steps=4)
    assert host("plain", 4) == f"{capsys.readouterr().out}returned {result:g}\n" + " ".join(
        f"{x:g}" for x in a
    )


@pytest.mark.parametrize(
    ("scenario", "steps", "outcome"),
    [("short", 4, "missed"), ("plain", 0, "failure 0"), ("stop", 4, "step 0\nstopped")],
)
def test_a_plan_that_ends_early_says_why_and_gives_its_memory_back(host, scenario, steps, outcome):
    assert host(scenario, steps) == f"{outcome}\n0 0 0 1 0 0 0 0"


def test_overlapping_outputs_are_refused(host):
    assert host("overlap", 4) == "refused"
