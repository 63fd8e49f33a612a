/* Vectors of LANES numbers, none of them wider than WIDEST bytes, in the extensions of gcc and clang.
   Operands are names or literals. Each operation has a portable form, which a processor's header may replace. */

#if defined(__AVX512DQ__) && defined(__AVX512VL__) && defined(__AVX512BW__) && !defined(__clang__) && \
    (!defined(MOST_VECTOR_BITS) || MOST_VECTOR_BITS >= 512)
#define VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__) && MOST_VECTOR_BITS != 128
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define LANES (VECTOR_BYTES / WIDEST)

#define VECTOR(T, name) \
  typedef T name __attribute__((vector_size(LANES * sizeof(T)))); \
  typedef name name##_in_memory __attribute__((aligned(1)));
VECTOR(double, vdouble) VECTOR(long, vlong) VECTOR(unsigned long, vulong)
VECTOR(float, vfloat) VECTOR(int, vint) VECTOR(unsigned, vuint)

/* PICK(T, a, b, c) is `a` for a type of 8 bytes, `b` for one of 4, and `c` for a mask. */
#define PICK(T, ...) PICK_##T(__VA_ARGS__)
#define PICK_vdouble(a, b, c) a
#define PICK_vlong(a, b, c) a
#define PICK_vulong(a, b, c) a
#define PICK_vfloat(a, b, c) b
#define PICK_vint(a, b, c) b
#define PICK_vuint(a, b, c) b
#define PICK_vmask(a, b, c) c
/* KIND(T, a, b, c) is `a` for floats, `b` for signed integers, and `c` for unsigned ones. */
#define KIND(T, ...) KIND_##T(__VA_ARGS__)
#define KIND_vdouble(a, b, c) a
#define KIND_vfloat(a, b, c) a
#define KIND_vlong(a, b, c) b
#define KIND_vint(a, b, c) b
#define KIND_vulong(a, b, c) c
#define KIND_vuint(a, b, c) c
#define BITS(T) PICK(T, vlong, vint, )

/* EACH(f, ...) is f(0, ...), f(1, ...) and so on for each lane. */
#define EACH_2(f, n, ...) f((n), __VA_ARGS__), f((n + 1), __VA_ARGS__)
#define EACH_4(f, n, ...) EACH_2(f, n, __VA_ARGS__), EACH_2(f, n + 2, __VA_ARGS__)
#define EACH_8(f, n, ...) EACH_4(f, n, __VA_ARGS__), EACH_4(f, n + 4, __VA_ARGS__)
#if LANES == 16
#define EACH(f, ...) EACH_8(f, 0, __VA_ARGS__), EACH_8(f, 8, __VA_ARGS__)
#elif LANES == 8
#define EACH(f, ...) EACH_8(f, 0, __VA_ARGS__)
#elif LANES == 4
#define EACH(f, ...) EACH_4(f, 0, __VA_ARGS__)
#else
#define EACH(f, ...) EACH_2(f, 0, __VA_ARGS__)
#endif
#define LANE_NUMBER(n, unused) n
#define LANE_SAME(n, x) x
#define LANE_PAIRED(n, distance) (n ^ distance) % LANES
#define LANE_OF(n, v) v[n]
#define LANE_AT(n, pointer, offsets) pointer[offsets[n]]
#define LANE_CALL(n, f, a) f(a[n])
#define LANE_FMA(n, f, a, b, c) f(a[n], b[n], c[n])

#define BROADCAST(T, x) PICK(T, BROADCAST_NUMBER, BROADCAST_NUMBER, MASK_OF)(T, x)
#define BROADCAST_NUMBER(T, x) (x - (T){0})
#define COUNT_FROM(first) ((vlong){EACH(LANE_NUMBER, )} + first)
#define GATHER(T, pointer, offsets) PICK(T, GATHER_NUMBERS, GATHER_NUMBERS, GATHER_MASK)(T, pointer, offsets)
#define GATHER_NUMBERS(T, pointer, offsets) (T){EACH(LANE_AT, pointer, offsets)}
#define GATHER_MASK(T, pointer, offsets) \
  ({ vint flags = GATHER_NUMBERS(vint, pointer, offsets); COMPARE(vint, NE, flags, (vint){0}); })
#define EACH_SET(n, mask) for (int bits = LANE_BITS(mask), n; bits && (n = __builtin_ctz(bits), 1); bits &= bits - 1)
#define LANE_TO(n, pointer, offsets, x) pointer[offsets[n]] = x[n]
#define SCATTER(T, x, pointer, offsets, mask, whole)                  \
  if (__builtin_expect(whole, 1)) EACH(LANE_TO, pointer, offsets, x); \
  else EACH_SET(n, mask) LANE_TO(n, pointer, offsets, x)
#define PREFETCH_GATHER(pointer, offsets) \
  UNROLL for (int n = 0; n < LANES; n += 4) __builtin_prefetch(pointer + offsets[n])
#define FIRST_SET(mask) __builtin_ctz(LANE_BITS(mask))
#define FIRST_OF(x, mask) x[FIRST_SET(mask)]
/* Compilers would take a vector of offsets apart in registers, which is slower than loading each. */
#define SPILL(T, array, offsets, mask, whole) {                  \
  *(T##_in_memory *)array = offsets;                             \
  if (!__builtin_expect(whole, 1)) {                             \
    T other = (T){0} + array[FIRST_SET(mask)];                   \
    *(T##_in_memory *)array = BLEND(T, mask, offsets, other);    \
  }                                                              \
  __asm__("" : "+m"(array)); }
#define TABLE_OR_SPILL(T, table, index, array, offsets, mask, whole) \
  (__builtin_expect(whole, 1) ? table + index : ({ SPILL(T, array, offsets, mask, 0); &*array; }))

#if defined(__clang__) || __GNUC__ >= 9
#define CONVERT(T, x) __builtin_convertvector(x, T)
#else
#define CONVERT(T, x) ({ __auto_type from = x; (T){EACH(LANE_OF, from)}; })
#endif

/* Lane n is element f(n, x) of `a` followed by `b`. */
#ifdef __clang__
#define SHUFFLE(a, b, f, x) __builtin_shufflevector(a, b, EACH(f, x))
#else
#define SHUFFLE(a, b, f, x) \
  __builtin_shuffle(a, b, __builtin_choose_expr(sizeof a[0] == 8, (vlong){EACH(f, x)}, (vint){EACH(f, x)}))
#endif

#define SIGN_BITS(T) (BITS(T))-(T){0}
#define ABS(T, x) (T)((BITS(T))x & ~SIGN_BITS(T))
#define COPYSIGN(T, x, y) (T)(((BITS(T))x & ~SIGN_BITS(T)) | ((BITS(T))y & SIGN_BITS(T)))

/* An iteration takes LANES points, but the first takes `head` unless that is 0, and the last what is left.
   If points may be done twice, the last moves back to be whole: masks are dear before AVX-512. */
#define MOVES_BACK(first, start, stop, repeats) \
  (repeats && VECTOR_BYTES < 64 && stop - start >= LANES && (first = stop - LANES, 1))
#define EACH_VECTOR(first, start, stop, head, repeats, ...)                                            \
  for (long first = start, step = head ? head : LANES; first < stop; first += step, step = LANES) {    \
    if (first > stop - LANES) (void)MOVES_BACK(first, start, stop, repeats);                           \
    long first##_points = stop - first < step ? stop - first : step;                                   \
    _Bool first##_is_whole = first##_points == LANES;                                                  \
    __VA_ARGS__                                                                                        \
  }
/* The same for a short body, which is worth compiling a second time for whole vectors alone. */
#define EACH_VECTOR_TWICE(first, start, stop, head, repeats, ...)                                      \
  for (long first = start, step = head ? head : LANES; first < stop; first += step, step = LANES) {    \
    if (step == LANES) {                                                                               \
      for (const long first##_points = LANES, first##_is_whole = 1;                                    \
           first <= stop - LANES || (first < stop && MOVES_BACK(first, start, stop, repeats)); first += LANES) \
        __VA_ARGS__                                                                                    \
      if (first >= stop) break;                                                                        \
    }                                                                                                  \
    const long first##_points = stop - first < step ? stop - first : step, first##_is_whole = 0;       \
    __VA_ARGS__                                                                                        \
  }
#define POINTS(first) first##_points
#define IS_WHOLE(first) first##_is_whole
/* In a long row, one more iteration is a small price for aligned stores. */
#define UNALIGNED_HEAD(pointer, points) \
  (points > 16 * LANES ? -((unsigned long)pointer / sizeof *pointer) % LANES : 0)

/* The 16 accumulators of a reduction. With constant indices, they stay in registers. */
#define QUEUED (16 / LANES)
#define QUEUE(T, name) typedef struct { T at[QUEUED]; } queue_##name;
QUEUE(vdouble, float64) QUEUE(vfloat, float32)
#define QUEUE_OF(T, x) {{[0 ... QUEUED - 1] = x}}
#define OLDEST(queue) queue.at[0]
#define ADVANCE(n, queue, x) \
  ({ if (n < QUEUED) queue.at[n % QUEUED] = n + 1 < QUEUED ? queue.at[(n + 1) % QUEUED] : x; })
#define ENQUEUE(T, queue, x) EACH_8(ADVANCE, 0, queue, x)
/* Puts the first accumulator at the front again. */
#define REWIND(queue, terms)                                                                \
  for (unsigned long turns = (terms + LANES - 1) / (unsigned long)LANES; turns % QUEUED; turns++) { \
    __auto_type oldest = OLDEST(queue);                                                     \
    ENQUEUE(, queue, oldest);                                                               \
  }
/* One step of their tree joins the first `width` to the next `width`, in parts of one vector each. */
#define LOWER(queue, n) queue.at[n % QUEUED]
#define UPPER(queue, n, width) \
  (width < LANES ? SHUFFLE(queue.at[0], queue.at[0], LANE_PAIRED, width) : LOWER(queue, (n + width / LANES)))
#define SET_LOWER(T, queue, n, width, x) if (n * LANES < width) LOWER(queue, n) = x
#define TOTAL(queue) queue.at[0][0]

/* The results of a routine on several vectors. */
#define BUNDLES(n) \
  typedef struct { vdouble at[n]; } bundle##n##_float64; typedef struct { vfloat at[n]; } bundle##n##_float32;
BUNDLES(2) BUNDLES(3) BUNDLES(4)
#define BUNDLE(...) {{__VA_ARGS__}}
#define PART(bundle, n) bundle.at[n]

/* `whole` says that all lanes of `mask` are set. */
#define LOAD(T, pointer, mask, whole) PICK(T, LOAD_NUMBERS, LOAD_NUMBERS, LOAD_MASK)(T, (pointer), mask, whole)
#define STORE(T, pointer, x, mask, whole) \
  PICK(T, STORE_NUMBERS, STORE_NUMBERS, STORE_MASK)(T, (pointer), x, mask, whole)
/* Some processors neither prefetch for masked accesses nor forward their values. */
#define LOAD_NUMBERS(T, pointer, mask, whole) \
  (__builtin_expect(whole, 1) ? (T)*(T##_in_memory *)pointer : LOAD_SOME(T, pointer, mask))
#define STORE_NUMBERS(T, pointer, x, mask, whole) \
  if (__builtin_expect(whole, 1)) *(T##_in_memory *)pointer = x; else STORE_SOME(T, pointer, x, mask)

#if VECTOR_BYTES == 64
#include "isotach_avx512.h"
#else
#include "isotach_masks.h"
#endif

#define LEAST(T, a, b) KIND(T, LEAST_FLOAT(T, a, b), CHOOSE(T, LT, a, b), CHOOSE(T, LT, a, b))
#define MOST(T, a, b) KIND(T, MOST_FLOAT(T, a, b), CHOOSE(T, GT, a, b), CHOOSE(T, GT, a, b))
#define CHOOSE(T, test, a, b) BLEND(T, COMPARE(T, test, a, b), a, b)

/* A line that is streamed only in part stalls for longer than dozens of whole lines gain. */
#define SUITS_STREAMING(pointer, points) \
  (((unsigned long)pointer | points * sizeof *pointer) % 64 == 0 || points * sizeof *pointer >= 16384)
#ifdef STREAM_ALL
#define STREAM(T, pointer, x, mask, whole, streaming)                                              \
  if (sizeof x == VECTOR_BYTES && streaming && whole && !((unsigned long)(pointer) % VECTOR_BYTES)) \
    STREAM_ALL(T, (pointer), x);                                                                   \
  else STORE(T, pointer, x, mask, whole)
#define END_STREAMS(streaming) if (streaming) __builtin_ia32_sfence()
#else
#define STREAM(T, pointer, x, mask, whole, streaming) STORE(T, pointer, x, mask, whole)
#define END_STREAMS(streaming)
#endif
