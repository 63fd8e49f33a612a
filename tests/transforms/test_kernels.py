"""Where kernels begin and end, and what crosses their edges."""

from dataclasses import replace

from isotach.ir import Allocate, Assign, Call, For, Kernel, Parallel, Require, build, serial
from isotach.transforms import outline
from isotach.transforms.functions import outline_functions
from isotach.transforms.loop_outlining import outline_loops
from isotach.transforms.merge import merge_kernels
from isotach.transforms.partition import partition
from tests.ir.shorthand import (
    COLUMNS,
    INNER,
    LEVELS,
    a,
    b,
    c,
    each,
    find,
    i,
    j,
    k,
    kernel,
    n,
    out,
    program,
    put,
    t,
    table,
    u,
)

CHECKED = a[build.checked(table[i], n, "a")]


def alone(*body):
    return Kernel("test", tuple(map(each, body)))


def kernel_count(code):
    return len(find(Kernel, code.body))


def test_neighbours_merge_unless_an_error_would_find_the_later_one_begun():
    first = alone(put(b[i], a[i]))
    assert kernel_count(merge_kernels(program(first, alone(put(out[i], b[i]))))) == 1
    assert kernel_count(merge_kernels(program(first, alone(put(out[i], CHECKED))))) == 2


def test_an_assignment_moves_ahead_of_a_kernel_only_if_that_cannot_tell():
    first, last = alone(put(b[i], a[i])), alone(put(out[i], b[i]))
    between = Assign("m", n + 1), Assign("n", n - 1), Assign("x", b[0])
    assert [kernel_count(merge_kernels(program(first, stmt, last))) for stmt in between] == [1, 2, 2]


def test_a_temporary_moves_into_its_kernel_unless_threads_need_all_of_it():
    def parts(read):
        body = (each(store, over=(INNER, COLUMNS)) for store in (put(t[i, j], a[i, j]), put(out[i, j], read)))
        return partition(kernel(*body)).body

    (whole,) = parts(t[i, j])
    assert isinstance(whole.body[0], Allocate)
    assert [type(stmt) for stmt in parts(t[table[i], table[j]])] == [Allocate, Kernel, Kernel]


def test_a_scatter_shares_no_kernel_with_the_check_of_its_indices():
    check = each(Require(build.compare("lt", table[i], n), "IndexError", "it is out of bounds"))
    scatter = For(LEVELS, (each(put(out[i, table[k]], a[i, k])),))
    assert kernel_count(partition(kernel(check, scatter))) == 2


def test_a_loop_over_elements_becomes_parallel_unless_it_carries_a_value():
    def outlined(value):
        (only,) = outline_loops(
            program(For(LEVELS, (Kernel("test", (each(put(out[k], value), over=()),)),)))
        ).body
        return only.body[0]

    assert outlined(a[k - 1]) == Parallel((LEVELS,), (put(out[k], a[k - 1]),))
    assert isinstance(outlined(out[k - 1]), For)


def test_a_time_loop_stays_outside_its_kernel():
    steps = program(For(LEVELS, (alone(put(out[i], out[i] + a[i])),)))
    assert outline_loops(steps) == steps


def test_kernels_that_differ_in_names_alone_are_one_program_with_their_own_errors():
    def cut(source, target):
        code = kernel(each(put(target[i], source[build.checked(table[i], n, source.name)])))
        return outline(code.body[0], code.buffer_table())

    one, other = cut(a, out), cut(c, b)
    assert one.program == other.program
    assert [each.failures[0].message for each in (one, other)] == [
        f"an index into '{x}' is out of range" for x in "ac"
    ]


def stencil(source, temporary, target):
    return Allocate(temporary.name, (n,)), alone(put(temporary[i], source[i]), put(target[i], temporary[i]))


def functions(*body):
    return [stmt.function for stmt in outline_functions(program(*body)).body if isinstance(stmt, Call)]


# It reads memory, and so keeps stencils apart.
BETWEEN = Assign("x", b[0])


def test_calls_of_a_stencil_on_other_arrays_have_one_signature():
    one, other = functions(*stencil(a, t, b), BETWEEN, *stencil(c, u, out))
    (digest, names), (same, others) = serial.signature(one), serial.signature(other)
    assert digest == same
    assert dict(zip(names, others, strict=True)) == {"t": "u", "a": "c", "b": "out", "n": "n"}


def test_a_signature_sees_layouts_and_shared_memory():
    function, in_place = functions(*stencil(a, t, b), BETWEEN, *stencil(c, u, c))
    variants = [function, in_place]
    for change in ({"dense": False}, {"overlap": 1}):
        buffers = (
            replace(buffer, **change) if buffer.kind == "argument" else buffer for buffer in function.buffers
        )
        variants.append(replace(function, buffers=tuple(buffers)))
    assert len({serial.signature(variant)[0] for variant in variants}) == 4


def test_a_stencil_whose_temporary_is_read_outside_it_is_no_function():
    (only,) = functions(*stencil(a, t, b), Assign("x", t[0]), *stencil(c, u, out))
    assert set(only.buffer_table()) == {"c", "u", "out"}
