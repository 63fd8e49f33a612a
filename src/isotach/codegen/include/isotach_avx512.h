/* gcc with AVX-512, where a mask has a bit for each lane. Integers are moved as floats of their size. */

#if LANES == 16
typedef unsigned short vmask;
#define WHOLE_BYTES(pointer) (vbytes)__builtin_ia32_loaddqu((char *)pointer)
#define X86(T, wide, narrow, half) PICK(T, __builtin_ia32_##wide, __builtin_ia32_##narrow, )
#define SINGLE(full, half) __builtin_ia32_##full
#else
typedef unsigned char vmask;
typedef long vpair __attribute__((vector_size(16))), unaligned_long __attribute__((aligned(1)));
#define WHOLE_BYTES(pointer) (vbytes)(vpair){*(unaligned_long *)pointer}
#define X86(T, wide, narrow, half) PICK(T, __builtin_ia32_##wide, __builtin_ia32_##half, )
#define SINGLE(full, half) __builtin_ia32_##half
#endif
#define FLOATS(T) PICK(T, vdouble, vfloat, )
#define FLOAT(T) PICK(T, double, float, )
typedef char vbytes __attribute__((vector_size(16)));
typedef long long vquads __attribute__((vector_size(64)));
#define INTEGERS(T) PICK(T, vquads, vint, )

#define MASK_OF(T, x) (vmask)-x
#define FIRST_LANES(count) (vmask)(__builtin_expect(count == LANES, 1) ? -1 : (1u << count) - 1)
#define LANE_BITS(mask) mask
#define ALL(mask) (mask == (vmask)-1)
#define ANY(mask) (mask != 0)
#define BLEND(T, mask, a, b) \
  (T)X86(T, blendmpd_512_mask, blendmps_512_mask, blendmps_256_mask)((FLOATS(T))b, (FLOATS(T))a, mask)

/* The predicates for floats and for integers. */
#define TEST_EQ 0, 0
#define TEST_NE 4, 4
#define TEST_LT 17, 1
#define TEST_LE 18, 2
#define TEST_GT 30, 6
#define TEST_GE 29, 5
#define TEST_ORDERED 7, 7
#define COMPARE(T, test, a, b) COMPARE_BY(T, a, b, TEST_##test)
#define COMPARE_BY(T, a, b, ...) KIND(T, COMPARE_FLOATS, COMPARE_SIGNED, COMPARE_UNSIGNED)(T, a, b, __VA_ARGS__)
#define COMPARE_FLOATS(T, a, b, test, unused) PICK(T, __builtin_ia32_cmppd512_mask(a, b, test, -1, 4), \
  SINGLE(cmpps512_mask(a, b, test, -1, 4), cmpps256_mask(a, b, test, -1)), )
#define COMPARE_SIGNED(T, a, b, unused, test) \
  X86(T, cmpq512_mask, cmpd512_mask, cmpd256_mask)((INTEGERS(T))a, (INTEGERS(T))b, test, -1)
#define COMPARE_UNSIGNED(T, a, b, unused, test) \
  X86(T, ucmpq512_mask, ucmpd512_mask, ucmpd256_mask)((INTEGERS(T))a, (INTEGERS(T))b, test, -1)

#define LOAD_SOME(T, pointer, mask) \
  (T)X86(T, loadupd512_mask, loadups512_mask, loadups256_mask)((const FLOAT(T) *)pointer, (FLOATS(T)){0}, mask)
#define STORE_SOME(T, pointer, x, mask) \
  X86(T, storeupd512_mask, storeups512_mask, storeups256_mask)((FLOAT(T) *)pointer, (FLOATS(T))x, mask)
#define LOAD_MASK(T, pointer, mask, whole) ({                                          \
  vbytes bytes = {0};                                                                  \
  if (__builtin_expect(whole, 1)) bytes = WHOLE_BYTES(pointer);                        \
  else bytes = __builtin_ia32_loaddquqi128_mask((char *)pointer, bytes, mask);         \
  (vmask)__builtin_ia32_cmpb128_mask(bytes, (vbytes){0}, 4, -1); })
#define STORE_MASK(T, pointer, x, mask, whole) {                         \
  vbytes bytes = -__builtin_ia32_cvtmask2b128(x);                        \
  if (__builtin_expect(whole, 1)) __builtin_memcpy(pointer, &bytes, LANES); \
  else __builtin_ia32_storedquqi128_mask((char *)pointer, bytes, mask); }
#define STREAM_ALL(T, pointer, x) X86(T, movntpd512, movntps512, movntps256)((FLOAT(T) *)pointer, (FLOATS(T))x)

#define WIDEN(T, x) (T)KIND(T, __builtin_ia32_cvtps2pd512_mask(x, (T){0}, -1, 4), \
  __builtin_ia32_pmovsxdq512_mask(x, (vquads){0}, -1), )
#define LEAST_FLOAT(T, a, b) \
  PICK(T, __builtin_ia32_minpd512_mask(a, b, a, -1, 4), SINGLE(minps512_mask(a, b, a, -1, 4), minps256(a, b)), )
#define MOST_FLOAT(T, a, b) \
  PICK(T, __builtin_ia32_maxpd512_mask(a, b, a, -1, 4), SINGLE(maxps512_mask(a, b, a, -1, 4), maxps256(a, b)), )
/* This way round, the blend becomes the mask of the instruction that gives `x`. */
#define NAN_WITH(T, x, a, b) BLEND(T, COMPARE(T, ORDERED, a, b), x, ((FLOAT(T))__builtin_nan("") - (T){0}))
#define SQRT(T, x) \
  PICK(T, __builtin_ia32_sqrtpd512_mask(x, x, -1, 4), SINGLE(sqrtps512_mask(x, x, -1, 4), sqrtps256(x)), )
#define FMA(T, a, b, c) PICK(T, __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4), \
  SINGLE(vfmaddps512_mask(a, b, c, -1, 4), vfmaddps256(a, b, c)), )
#define ROUND(T, x, mode) PICK(T, __builtin_ia32_rndscalepd_mask(x, mode, x, -1, 4), \
  SINGLE(rndscaleps_mask(x, mode, x, -1, 4), roundps256(x, mode)), )
#define RINT(T, x) ROUND(T, x, 8)
#define FLOOR(T, x) ROUND(T, x, 9)
#define CEIL(T, x) ROUND(T, x, 10)
#define TRUNC(T, x) ROUND(T, x, 11)
