"""Where buffers die."""

from isotach.analysis.liveness import Liveness
from isotach.ir import Allocate, Assign, If, While, build

FLAG = build.var("flag", "bool")


def make(name, size=build.ONE):
    return Allocate(name, (size,))


def use(name):
    return Assign("x", build.load(name, "float64", [0]))


def deaths(liveness, block):
    return {position: dead for position, (_, dead) in enumerate(liveness.statements(block)) if dead}


def test_only_what_each_iteration_makes_afresh_dies_in_a_loop():
    inner = make("local"), use("local"), If(FLAG, (make("carried"),)), use("carried"), use("outer")
    body = make("early"), use("early"), make("outer"), While(FLAG, inner), use("argument")
    names = ["early", "outer", "local", "carried"]
    liveness = Liveness(body, names)
    assert deaths(liveness, body) == {1: ["early"], 3: ["outer", "carried"]}
    assert deaths(liveness, inner) == {1: ["local"]}
    keeping = Liveness(body, names, reused=["local"])
    assert deaths(keeping, body) == {1: ["early"], 3: ["outer", "local", "carried"]}
    assert deaths(keeping, inner) == {}


def test_a_size_is_a_use_unless_it_outlives_the_memory():
    body = make("a"), use("a"), Assign("n", build.size("a", 0))
    assert deaths(Liveness(body, ["a"]), body) == {2: ["a"]}
    assert deaths(Liveness(body, ["a"], sizes_count=False), body) == {1: ["a"]}


def test_a_buffer_that_is_sized_by_its_former_self_is_carried():
    inner = make("a", build.size("a", 0) + 1), use("a")
    body = (While(FLAG, inner),)
    liveness = Liveness(body, ["a"])
    assert (deaths(liveness, inner), deaths(liveness, body)) == ({}, {0: ["a"]})


def test_a_statement_or_block_that_stands_twice_counts_twice():
    reading = (use("a"),)
    body = make("a"), *reading, If(FLAG, reading), If(FLAG, reading), use("b")
    liveness = Liveness(body, ["a"])
    assert (deaths(liveness, reading), deaths(liveness, body)) == ({}, {3: ["a"]})
