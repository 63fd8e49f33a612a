"""One kernel as a C file with OpenMP. It includes no header, so that it compiles quickly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from isotach.backends.c import C, Printer
from isotach.backends.c.values import Memory
from isotach.backends.cpu import snippets
from isotach.backends.cpu.long_rows import RowFunctionWriter, hosts
from isotach.backends.cpu.rows import PREFETCHING, STREAMING
from isotach.ir import Expr, For, Parallel, Program, While, build, visit
from isotach.ir.types import FLOATS
from isotach.schedule.choices import Choices
from isotach.schedule.cpu import Schedule, schedule
from isotach.schedule.scratch import Dimension, Scratch, strides
from isotach.schedule.tiles import PHASE, THREAD, THREADS

# Below this much work, waking the other threads takes longer than it saves.
_WORTH_THREADS = 1e5
# A kernel that moves this many bytes has pushed its first results out of cache before anything reads them.
_WORTH_STREAMING = 64e6
_WORTH_PREFETCHING = 16e6

# A `while` looks for Ctrl-C after so many iterations, or so many if it holds loops.
_POLL_EVERY, _POLL_NEST_EVERY = 1024, 8

_HEAD = """\
typedef union { long i; double f; void *p; } argument;
typedef void *(*allocator)(long);
typedef struct Team Team;
typedef long (*Share)(const argument *, allocator, char **, Team *, long, long, long);
struct Team {
  long takes_jobs;
  long (*run)(Team *, Share, const argument *, long phases, double work, long most_threads);
  void (*meet)(Team *);
  void (*convene)(void (*)(void *, long, long), void *);
};
"""
_SHARE = (
    "static long {name}(const argument *arguments, allocator scratch, char **common, Team *team,\n"
    "                  long thread, long threads, long phase)"
)
_SIGNALS = """\
typedef struct Signals Signals;
struct Signals {
  long (*poll)(Signals *), (*finish)(Signals *, long thread, long threads, long phase);
};
__attribute__((cold, noinline)) static long poll_signals(Signals *signals) {
  return signals ? signals->poll(signals) : 0;
}
"""
_POLLING_SHARE = """\
{header} {{
  Signals *signals = arguments[{slot}].p;
  long failure = work(arguments, scratch, common, team, thread, threads, phase);
  long interrupted = signals && threads > 1 ? signals->finish(signals, thread, threads, phase) : 0;
  return interrupted ? interrupted : failure;
}}"""
# The first thread's arena also holds what all share, and so it asks for that only once.
_SHARED_SCRATCH = """\
if (!phase && !thread) *common = scratch({first_size});
  if (!phase && team) team->meet(team);
  else if (!phase && threads > 1) {{
    #pragma omp barrier
  }}
  if (!*common) return -1;
  char *arena = thread ? scratch({size}) : *common + {common};"""
_ENTRY = "long isotach_kernel(const argument *arguments, allocator scratch, Team *team)"
_OPENMP = """\
#ifdef _OPENMP
int omp_get_max_threads(void), omp_get_num_threads(void), omp_get_thread_num(void);
static inline void convene(void (*member)(void *, long, long), void *data) {
  #pragma omp parallel
  member(data, omp_get_thread_num(), omp_get_num_threads());
}
#endif
"""
_TEAM = """\
#ifdef _OPENMP
  if (team && team->takes_jobs)
    return team->run(team, share, arguments, {phases}, {work}, omp_get_max_threads());
  if ({work} >= {least} && omp_get_max_threads() > 1) {{
    if (team) team->convene = convene;
    long failure = 0;
    #pragma omp parallel
    for (long phase = 0; phase < {phases}; phase++) {{
      if (phase) {{
        #pragma omp barrier
      }}
      long mine = share(arguments, scratch, &common, 0, omp_get_thread_num(), omp_get_num_threads(), phase);
      if (mine) {{
        #pragma omp critical(isotach_failure)
        if (!failure || mine < failure) failure = mine;
      }}
    }}
    return failure;
  }}
#endif"""


def generate(program: Program, choices: Choices) -> str:
    """The source of an outlined kernel. docs/architecture.md gives its calling convention."""
    plan = schedule(program, choices)
    printer = Printer(C)
    writer = _Writer(program, plan, printer, choices)
    share, entry = (
        _share(writer, plan, choices),
        _entry(_Writer(program, plan, printer, choices), plan, choices),
    )
    head = _HEAD + _OPENMP + _SIGNALS * writer.polls
    return "\n".join((head, *writer.snippets, printer.prelude(), *writer.functions, *share, "", *entry, ""))


class _Writer(RowFunctionWriter):
    def __init__(self, program: Program, plan: Schedule, printer: Printer, choices: Choices) -> None:
        super().__init__(printer, program.buffer_table(), plan, choices)
        self.variables |= {
            var.value: var.value[1:] for var in (THREAD, THREADS, PHASE, STREAMING, PREFETCHING)
        }
        self._program = program
        self.polls = any(isinstance(stmt, While) for stmt in visit.statements(program.body))
        arguments = (buffer for buffer in program.buffers if buffer.kind == "argument")
        self.signals_slot = sum(1 + buffer.rank for buffer in arguments) + len(program.scalars)

    def poll(self, loop: While) -> list[str]:
        if not self.polls:
            return []  # The schedule's own searches end.
        is_nest = any(isinstance(stmt, While | For | Parallel) for stmt in visit.statements(loop.body))
        is_nest |= any(node.op == "reduce" for node in visit.nodes((loop,)))
        period, left = _POLL_NEST_EVERY if is_nest else _POLL_EVERY, self.fresh("left")
        self._types["signals"] = "Signals *"
        self.line(f"int {left} = {period};")
        return [
            f"if (__builtin_expect(!--{left}, 0)) {{",
            f"  {left} = {period};",
            "  if (poll_signals(signals)) return -2;",
            "}",
        ]

    def unpack(self, buffers: bool) -> None:
        slot = 0
        for buffer in self._program.buffers:
            if buffer.kind != "argument":
                continue
            steps = [build.var(f"{buffer.name}_{dim}") for dim in range(buffer.rank)]
            if buffer.dense and buffer.order:
                steps[buffer.order[-1]] = build.ONE
            if buffers:
                self.line(f"{self.printer.storage_type(buffer.dtype)} *{buffer.name} = arguments[{slot}].p;")
                self.memory[buffer.name] = Memory(buffer.name, buffer.dtype, steps)
                for dim, step in enumerate(steps):
                    self._scalar(step, slot + 1 + dim)
            slot += 1 + buffer.rank
        for number, scalar in enumerate(self._program.scalars):
            self._scalar(scalar, slot + number)

    def _scalar(self, var: Expr, slot: int) -> None:
        if var.op == "var":
            self.variables[var.value] = var.value
            field = "f" if var.dtype in FLOATS else "i"
            self.line(f"{self.printer.type(var.dtype)} {var.value} = arguments[{slot}].{field};")

    def take_scratch(self, plan: Schedule) -> None:
        if not plan.scratch:
            return
        guests = hosts(plan.body, plan.scratch, plan.short_lived)
        owners = [scratch for scratch in plan.scratch if scratch.buffer.name not in guests]
        own, common = _Arena("arena"), _Arena("*common")
        places = [(common if any(d.shared for d in item.dimensions) else own).take(item) for item in owners]
        size, first_size = self.value(own.size), self.value(own.size + common.size)
        if common.size is build.ZERO:
            self.line(f"char *arena = scratch({size});")
        else:
            self.line(
                _SHARED_SCRATCH.format(size=size, first_size=first_size, common=self.value(common.size))
            )
        self.line("if (!arena) return -1;")
        for (buffer, dimensions), (arena, start, steps) in zip(owners, places, strict=True):
            kind = self.printer.storage_type(buffer.dtype)
            self.line(f"{kind} *{buffer.name} = ({kind} *)({arena} + {self.value(start)});")
            self.memory[buffer.name] = Memory(
                buffer.name, buffer.dtype, steps, partial(_localise, dimensions)
            )
        self.memory |= {guest: self.memory[host] for guest, host in guests.items()}

    def function(self, header: str) -> list[str]:
        return [
            f"{header} {{",
            *(line if line.startswith("#") else f"  {line}" for line in self.scopes[0].lines),
            "}",
        ]


@dataclass
class _Arena:
    pointer: str
    size: Expr = build.ZERO

    def take(self, scratch: Scratch) -> tuple[str, Expr, list[Expr]]:
        """Where a temporary starts, and its strides."""
        steps, size = strides(scratch)
        start, self.size = self.size, self.size + size
        return self.pointer, start, steps


def _localise(dimensions: Sequence[Dimension], indices: Sequence[Expr]) -> list[Expr]:
    return list(map(Dimension.place, dimensions, indices))


def _share(writer: _Writer, plan: Schedule, choices: Choices) -> list[str]:
    """One thread's part of one phase."""
    writer.unpack(buffers=True)
    if writer.polls:
        writer.line(f"Signals *signals = arguments[{writer.signals_slot}].p;")
    writer.declare(plan.before + plan.body)
    writer.block(plan.before)
    writer.take_scratch(plan)
    if plan.bytes:
        for name, least in (
            ("streaming", 0.0 if choices.streaming else _WORTH_STREAMING),
            ("prefetching", 0.0 if choices.prefetch else _WORTH_PREFETCHING),
        ):
            pays = build.op("ge", plan.bytes, build.const(least, "float64"))
            writer.line(f"_Bool {name} = {writer.value(pays)};")
    writer.block(plan.body)
    if snippets.STREAMS in writer.snippets:
        writer.line("if (streaming) STREAMS_DONE;")
    writer.line("return 0;")
    lines = writer.function(
        "__attribute__((noinline)) " + _SHARE.format(name="work" if writer.polls else "share")
    )
    if writer.polls:
        lines.append(_POLLING_SHARE.format(header=_SHARE.format(name="share"), slot=writer.signals_slot))
    return lines


def _entry(writer: _Writer, plan: Schedule, choices: Choices) -> list[str]:
    writer.line("char *common = 0;")
    if plan.work is not None and choices.threaded is not False:
        writer.unpack(buffers=False)
        work = writer.value(build.const(math.inf, "float64") if choices.threaded else plan.work)
        writer.line(_TEAM.format(work=work, least=_WORTH_THREADS, phases=plan.phases))
    writer.line("return share(arguments, scratch, &common, 0, 0, 1, 0);")
    return writer.function(_ENTRY)
