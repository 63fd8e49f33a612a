"""The fixed pieces of C that rows on the CPU use. A kernel holds only those that it needs."""

from __future__ import annotations

# Only gcc is known to turn a loop of one cache line's length into straight code. That beats its own loop
# where a vector is a whole line, as a plain loop then leaves long remainders. Elsewhere it pays only to pack
# gathers or to stream.
ROWS = """\
#define PLAIN_ROW(T, lane, count, lanes) _Pragma("omp simd") for (long lane = 0; lane < (count); lane++)
#if defined(__GNUC__) && !defined(__clang__) && defined(_OPENMP)
#define BY_VECTORS 1
#define SHORT_ROW(T, lane, count, lanes) for (long lane = 0; lane < (count); lane++)
#define SHORT_PASS __asm__ volatile("");
#else
#define BY_VECTORS 0
#define SHORT_ROW PLAIN_ROW
#define SHORT_PASS
#endif
#if BY_VECTORS && (defined(__AVX512F__) || defined(ISOTACH_BY_LINES))
#define BY_LINES 1
#define REST_ROW SHORT_ROW
#define REST_PASS SHORT_PASS
#define MASKED_ROW(T, lane, count, lanes) \\
  _Pragma("omp simd") for (T lane = 0; lane < lanes; lane++) if (lane < (T)(count))
#else
#define BY_LINES 0
#define REST_ROW PLAIN_ROW
#define REST_PASS
#define MASKED_ROW PLAIN_ROW
#endif
#define MASKED_PASS
"""

STREAMS = """\
#if BY_VECTORS && defined(__AVX512F__)
typedef double piece __attribute__((vector_size(64), may_alias));
#define STREAM_PIECE __builtin_ia32_movntpd512
#elif BY_VECTORS && defined(__AVX__)
typedef double piece __attribute__((vector_size(32), may_alias));
#define STREAM_PIECE __builtin_ia32_movntpd256
#endif
#ifdef STREAM_PIECE
#define STREAM(to, from, bytes) for (unsigned n = 0; n < (bytes) / sizeof(piece); n++) \\
  STREAM_PIECE((double *)((piece *)(to) + n), ((piece *)(from))[n])
#define STREAMS_DONE __builtin_ia32_sfence()
/* Not memcpy, which may move narrower pieces and so force the vector through the stack. */
typedef piece loose_piece __attribute__((aligned(4)));
#define STORE(to, from, bytes) for (unsigned n = 0; n < (bytes) / sizeof(piece); n++) \\
  ((loose_piece *)(to))[n] = ((piece *)(from))[n]
#else
#define STORE __builtin_memcpy
#define STREAM __builtin_memcpy
#define STREAMS_DONE
#endif
"""

PREFETCH_RUN = """\
__attribute__((noinline)) static void prefetch_run(const void *start, long bytes) {
  for (long n = 0; n < bytes; n += 64) {
    __builtin_prefetch((const char *)start + n, 0, 2);
    __asm__ volatile("");
  }
}
"""

_TRANSPOSE = """\
typedef ELEMENT four_SIZE __attribute__((vector_size(4 * SIZE), aligned(SIZE), may_alias));
#if defined(__clang__) || __GNUC__ >= 12
#define MIX_SIZE __builtin_shufflevector
#else
#define MIX_SIZE(a, b, ...) __builtin_shuffle(a, b, (four_SIZE){__VA_ARGS__})
#endif
__attribute__((noinline)) static void transpose_SIZE(
    void *target, long target_step, const void *source, long source_step, long rows, long columns) {
  ELEMENT *to = target;
  const ELEMENT *from = source;
  if (rows < 8 || columns < 4) {
    for (long r = 0; r < rows; r++)
      for (long c = 0; c < columns; c++) {
        __asm__ volatile("");
        to[c * target_step + r] = from[r * source_step + c];
      }
    return;
  }
  /* Eight rows fill a cache line of the target. The last block in each direction overlaps the one before. */
  for (long row = 0; row < rows; row += 8)
    for (long column = 0; column < columns; column += 4) {
      long r = row < rows - 8 ? row : rows - 8, c = column < columns - 4 ? column : columns - 4;
      const ELEMENT *in = from + r * source_step + c;
      ELEMENT *out = to + c * target_step + r;
      _Pragma("GCC unroll 2") for (int half = 0; half < 2; half++, in += 4 * source_step, out += 4) {
        four_SIZE w = *(four_SIZE *)in, x = *(four_SIZE *)(in + source_step);
        four_SIZE y = *(four_SIZE *)(in + 2 * source_step), z = *(four_SIZE *)(in + 3 * source_step);
        four_SIZE even = MIX_SIZE(w, x, 0, 4, 2, 6), odd = MIX_SIZE(w, x, 1, 5, 3, 7);
        four_SIZE next_even = MIX_SIZE(y, z, 0, 4, 2, 6), next_odd = MIX_SIZE(y, z, 1, 5, 3, 7);
        *(four_SIZE *)out = MIX_SIZE(even, next_even, 0, 1, 4, 5);
        *(four_SIZE *)(out + target_step) = MIX_SIZE(odd, next_odd, 0, 1, 4, 5);
        *(four_SIZE *)(out + 2 * target_step) = MIX_SIZE(even, next_even, 2, 3, 6, 7);
        *(four_SIZE *)(out + 3 * target_step) = MIX_SIZE(odd, next_odd, 2, 3, 6, 7);
      }
    }
}
"""


def transpose(size: int) -> str:
    """A function that copies `source[row][column]` to `target[column][row]`, for elements of that size."""
    return _TRANSPOSE.replace("ELEMENT", {4: "int", 8: "long"}[size]).replace("SIZE", str(size))
