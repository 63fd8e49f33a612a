/* Complex numbers lie in pairs in memory. In registers they are a vector of each part, whose type is T. */

typedef struct { vdouble re, im; } vcomplex128;
typedef struct { vfloat re, im; } vcomplex64;
#define PAIR_OF(T) PICK(T, vcomplex128, vcomplex64, )

#define LANE_PART(n, part) 2 * n + part
#define LANE_ZIPPED(n, half) n % 2 * LANES + (half * LANES + n) / 2
#define LANE_RE_AT(n, pointer, offsets) pointer[offsets[n]].re
#define LANE_IM_AT(n, pointer, offsets) pointer[offsets[n]].im

#define BROADCAST_COMPLEX(T, z) (PAIR_OF(T)){BROADCAST(T, z.re), BROADCAST(T, z.im)}
#define BLEND_COMPLEX(T, mask, a, b) {BLEND(T, mask, a.re, b.re), BLEND(T, mask, a.im, b.im)}
#define GATHER_COMPLEX(T, pointer, offsets) \
  {{EACH(LANE_RE_AT, pointer, offsets)}, {EACH(LANE_IM_AT, pointer, offsets)}}
#define SCATTER_COMPLEX(T, z, pointer, offsets, mask, whole) \
  EACH_SET(n, mask) pointer[offsets[n]].re = z.re[n], pointer[offsets[n]].im = z.im[n]

/* The numbers in that half of the pairs which belong to the lanes of `mask`. */
#define HALF_MASK(T, mask, half) ({                                                       \
  BITS(T) none = {0}, all = none - 1, flags = BLEND(BITS(T), mask, all, none);            \
  flags = SHUFFLE(flags, flags, LANE_ZIPPED, half);                                       \
  COMPARE(BITS(T), NE, flags, none); })
#define HALF(pointer, half) (&(pointer)->re + half * LANES)
#define LOAD_HALF(T, pointer, mask, whole, half) LOAD(T, HALF(pointer, half), HALF_MASK(T, mask, half), whole)
#define LOAD_COMPLEX(T, pointer, mask, whole) ({                                                      \
  T low = LOAD_HALF(T, pointer, mask, whole, 0), high = LOAD_HALF(T, pointer, mask, whole, 1);        \
  (PAIR_OF(T)){SHUFFLE(low, high, LANE_PART, 0), SHUFFLE(low, high, LANE_PART, 1)}; })
#define STORE_HALF(T, pointer, z, mask, whole, half) {           \
  T pairs = SHUFFLE(z.re, z.im, LANE_ZIPPED, half);              \
  STORE(T, HALF(pointer, half), pairs, HALF_MASK(T, mask, half), whole); }
#define STORE_COMPLEX(T, pointer, z, mask, whole) \
  STORE_HALF(T, pointer, z, mask, whole, 0) STORE_HALF(T, pointer, z, mask, whole, 1)
