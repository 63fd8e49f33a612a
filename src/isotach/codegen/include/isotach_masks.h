/* Processors on which a mask is a vector, with all bits or none set in each lane. */

#if WIDEST == 8
typedef vlong vmask;
#define TO_MASK(T, bits) PICK(T, (vmask)(bits), WIDEN(vlong, (vint)(bits)), )
#define FROM_MASK(T, mask) PICK(T, (mask), CONVERT(vint, (mask)), )
#else
typedef vint vmask;
#define TO_MASK(T, bits) (vmask)(bits)
#define FROM_MASK(T, mask) (mask)
#endif

#define TEST_EQ ==
#define TEST_NE !=
#define TEST_LT <
#define TEST_LE <=
#define TEST_GT >
#define TEST_GE >=
#define COMPARE(T, test, a, b) TO_MASK(T, a TEST_##test b)
#define MASK_OF(T, x) (vmask){EACH(LANE_SAME, -x)}
#define FIRST_LANES(count) (vmask)((vmask){EACH(LANE_NUMBER, )} < (vmask){EACH(LANE_SAME, count)})

#if VECTOR_BYTES == 32
#if WIDEST == 8
#define X86(T, name) PICK(T, __builtin_ia32_##name##pd256, __builtin_ia32_##name##ps, )
typedef long long vquads __attribute__((vector_size(32)));
#define LANE_BITS(mask) __builtin_ia32_movmskpd256((vdouble)mask)
#else
#define X86(T, name) __builtin_ia32_##name##ps256
#define LANE_BITS(mask) __builtin_ia32_movmskps256((vfloat)mask)
#endif
#define FLOATS(T) PICK(T, vdouble, vfloat, )
#define LEAST_FLOAT(T, a, b) X86(T, min)(a, b)
#define MOST_FLOAT(T, a, b) X86(T, max)(a, b)
/* All bits set is a NaN, and more units can do logic than can blend. 3 asks whether a pair is unordered. */
#define NAN_WITH(T, x, a, b) (T)((BITS(T))x | (BITS(T))X86(T, cmp)(a, b, 3))
#define X86_MASK(T, mask) PICK(T, (vquads)mask, FROM_MASK(vint, mask), )
#define LOAD_SOME(T, pointer, mask) (T)X86(T, maskload)((const FLOATS(T) *)pointer, X86_MASK(T, mask))
#define STORE_SOME(T, pointer, x, mask) X86(T, maskstore)((FLOATS(T) *)pointer, X86_MASK(T, mask), (FLOATS(T))x)
#else
#define LANE_BITS(mask) \
  ({ int set = 0; UNROLL for (int lane = 0; lane < LANES; lane++) set |= mask[lane] & 1 << lane; set; })
#define LEAST_FLOAT(T, a, b) CHOOSE(T, LT, a, b)
#define MOST_FLOAT(T, a, b) CHOOSE(T, GT, a, b)
#define NAN_WITH(T, x, a, b) (x - (T)(a != a) - (T)(b != b))
#define LOAD_SOME LOAD_BY_LANE
#define STORE_SOME STORE_BY_LANE
#endif

#define ALL(mask) (LANE_BITS(mask) == (1 << LANES) - 1)
#define ANY(mask) (LANE_BITS(mask) != 0)

/* These move the elements of the lanes that are set, and touch no other. */
#define LOAD_BY_LANE(T, pointer, mask) ({ T some = {0}; EACH_SET(n, mask) some[n] = pointer[n]; some; })
#define STORE_BY_LANE(T, pointer, x, mask) { T some = x; EACH_SET(n, mask) pointer[n] = some[n]; }

VECTOR(unsigned char, vbytes)
#define LOAD_MASK(T, pointer, mask, whole) ({                                                     \
  vbytes bytes = __builtin_expect(whole, 1) ? *(vbytes_in_memory *)pointer : LOAD_BY_LANE(vbytes, pointer, mask); \
  (vmask)(WIDEN_BYTES(bytes) != 0); })
#define STORE_MASK(T, pointer, x, mask, whole) {                         \
  vbytes bytes = BYTES_OF(x);                                            \
  if (__builtin_expect(whole, 1)) *(vbytes_in_memory *)pointer = bytes;  \
  else STORE_BY_LANE(vbytes, pointer, bytes, mask) }

#if VECTOR_BYTES == 32 && !defined(__clang__)
typedef char vsixteen __attribute__((vector_size(16)));
typedef long vpair __attribute__((vector_size(16)));
#if WIDEST == 8
#define WIDEN_BYTES(bytes) (vmask)__builtin_ia32_pmovzxbq256((vsixteen)(vpair){(unsigned)bytes})
/* gcc would narrow lane by lane. A product puts a copy of the bits in each byte, which keeps its own. */
#define BYTES_OF(mask) (vbytes)(LANE_BITS(mask) * 0x00204081u & 0x01010101u)
#else
#define WIDEN_BYTES(bytes) (vmask)__builtin_ia32_pmovzxbd256((vsixteen)(vpair){(long)bytes})
#define BYTE_ONES 0x0101010101010101ul
#define BYTES_OF(mask) \
  (vbytes)(((LANE_BITS(mask) * BYTE_ONES & 0x8040201008040201ul) + 0x7f * BYTE_ONES) >> 7 & BYTE_ONES)
#endif
#define WIDEN(T, x) (T)KIND(T, __builtin_ia32_cvtps2pd256(x), __builtin_ia32_pmovsxdq256(x), )
#define BLEND(T, mask, a, b) (T)X86(T, blendv)((FLOATS(T))b, (FLOATS(T))a, (FLOATS(T))FROM_MASK(T, mask))
#define SQRT(T, x) X86(T, sqrt)(x)
#define FMA(T, a, b, c) X86(T, vfmadd)(a, b, c)
#define RINT(T, x) X86(T, round)(x, 8)
#define FLOOR(T, x) X86(T, round)(x, 9)
#define CEIL(T, x) X86(T, round)(x, 10)
#define TRUNC(T, x) X86(T, round)(x, 11)
#define STREAM_ALL(T, pointer, x) X86(T, movnt)((PICK(T, double, float, ) *)pointer, (FLOATS(T))x)
#else
/* The compiler finds the vector instructions for these. */
#define WIDEN CONVERT
#define WIDEN_BYTES(bytes) CONVERT(vmask, bytes)
#define BYTES_OF(mask) CONVERT(vbytes, -mask)
#define BLEND(T, mask, a, b) \
  ({ BITS(T) set = FROM_MASK(T, mask); (T)((set & (BITS(T))a) | (~set & (BITS(T))b)); })
#define LIBRARY(T, name) PICK(T, __builtin_##name, __builtin_##name##f, )
#define SQRT(T, x) (T){EACH(LANE_CALL, LIBRARY(T, sqrt), x)}
#define FMA(T, a, b, c) (T){EACH(LANE_FMA, LIBRARY(T, fma), a, b, c)}
#define RINT(T, x) (T){EACH(LANE_CALL, LIBRARY(T, rint), x)}
#define FLOOR(T, x) (T){EACH(LANE_CALL, LIBRARY(T, floor), x)}
#define CEIL(T, x) (T){EACH(LANE_CALL, LIBRARY(T, ceil), x)}
#define TRUNC(T, x) (T){EACH(LANE_CALL, LIBRARY(T, trunc), x)}
#if VECTOR_BYTES == 32
#define STREAM_ALL(T, pointer, x) __builtin_nontemporal_store(x, (T *)pointer)
#endif
#endif
