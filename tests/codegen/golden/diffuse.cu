#define INLINE static __device__ __forceinline__
#define SHARED __shared__
#define SELDOM(condition) condition
#define SIMD
#define UNROLL
#define THREAD() (long long)threadIdx.x
#define THREADS() (long long)blockDim.x
#define BLOCK_X() (long long)blockIdx.x
#define BLOCK_Y() ((long long)blockIdx.z * gridDim.y + blockIdx.y)
#define BARRIER() __syncthreads()
#define STATUS(statuses, ticket) ((volatile int *)statuses)[(ticket) & 1]
#define REPORT(statuses, ticket, failure) atomicMin(statuses + (ticket & 1), (int)(ticket >> 1) + failure)
#define HAS_FAILED(statuses, ticket) (STATUS(statuses, ticket) != 0x7FFFFFFF)
#define FOLLOWS_FAILURE(statuses, ticket) \
  (ticket && HAS_FAILED(statuses, ~ticket) && (STATUS(statuses, ticket) = STATUS(statuses, ~ticket), 1))
#define CLAIM(element, number) atomicMax(element, number)
#define BYTES_AFTER(pointer, bytes) (pointer + bytes)
/* More threads than this hide the memory's latency by themselves. */
#define PREFETCH(element) \
  if (gridDim.x * gridDim.y * blockDim.x < 65536) asm volatile("prefetch.L2 [%0];" ::"l"(element))
#define BITCAST(To, From, x) bitcast<To, From>(x)

typedef struct { float re, im; } complex64;
typedef struct { double re, im; } complex128;

template <class To, class From> INLINE To bitcast(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}

typedef struct { long long at[23]; } isotach_0_words;
extern "C" __global__ void __launch_bounds__(128) isotach_0(unsigned char *__restrict__ b0_memory, unsigned char *__restrict__ b1_memory, int *status, isotach_0_words given) {
#define WORD(n) given.at[n]
  long long t1 = WORD(0LL);
  bool t2 = FOLLOWS_FAILURE(status, t1);
  if (t2) {
    return;
  }
  long long origin_q_0_3 = WORD(4LL);
  long long origin_q_1_4 = WORD(5LL);
  long long origin_q_2_5 = WORD(6LL);
  long long t6 = WORD(7LL);
  double nu_7 = BITCAST(double, long long, t6);
  long long t8 = WORD(8LL);
  double *q_9 = (double *)BYTES_AFTER(b0_memory, t8);
  long long q_stride1_10 = WORD(10LL);
  long long q_stride2_11 = WORD(11LL);
  long long t12 = WORD(12LL);
  double *out_13 = (double *)BYTES_AFTER(b1_memory, t12);
  long long out_stride1_14 = WORD(14LL);
  long long out_stride2_15 = WORD(15LL);
  long long t16 = WORD(16LL);
  long long t17 = WORD(17LL);
  long long t18 = WORD(18LL);
  long long t19 = WORD(19LL);
  long long t20 = WORD(20LL);
  long long t21 = WORD(21LL);
  long long t22 = WORD(22LL);
  long long t23 = BLOCK_X();
  long long t24 = BLOCK_Y();
  long long t25 = THREAD();
  long long t26 = 128LL >> t22;
  long long t27 = t25 >> t22;
  long long t28 = (unsigned long long)t23 - (unsigned long long)t27;
  long long t29 = (unsigned long long)t28 << (unsigned long long)t22;
  long long t30 = (unsigned long long)t29 + (unsigned long long)t25;
  long long t31 = (unsigned long long)t24 * (unsigned long long)t26;
  long long t32 = (unsigned long long)t31 + (unsigned long long)t27;
  unsigned long long t33 = (unsigned long long)t32;
  unsigned long long t34 = (unsigned long long)t19;
  unsigned long long t35 = t33 / t34;
  long long t36 = (long long)t35;
  long long t37 = (unsigned long long)t36 * (unsigned long long)t19;
  long long t38 = (unsigned long long)t32 - (unsigned long long)t37;
  bool t39 = t30 >= t17;
  bool t40 = t36 >= t21;
  bool t41 = t39 | t40;
  if (t41) {
    return;
  }
  long long t42 = (unsigned long long)t16 + (unsigned long long)t30;
  long long t43 = (unsigned long long)t18 + (unsigned long long)t38;
  long long t44 = (unsigned long long)t20 + (unsigned long long)t36;
  long long t45 = (unsigned long long)t43 * (unsigned long long)q_stride1_10;
  long long t46 = (unsigned long long)origin_q_1_4 * (unsigned long long)q_stride1_10;
  long long t47 = (unsigned long long)t44 * (unsigned long long)q_stride2_11;
  long long t48 = (unsigned long long)origin_q_2_5 * (unsigned long long)q_stride2_11;
  double *q_49 = q_9 + t42;
  double *q_50 = q_49 + origin_q_0_3;
  double *q_51 = q_50 + t45;
  double *q_52 = q_51 + t46;
  double *q_53 = q_52 + t47;
  double *q_54 = q_53 + t48;
  double t55 = q_54[1LL];
  double t56 = q_54[(-1LL)];
  double t57 = t55 + t56;
  double t58 = q_54[0LL];
  double t59 = 2.0 * t58;
  double t60 = t57 - t59;
  double t61 = nu_7 * t60;
  double t62 = t58 + t61;
  long long t63 = (unsigned long long)t43 * (unsigned long long)out_stride1_14;
  long long t64 = (unsigned long long)origin_q_1_4 * (unsigned long long)out_stride1_14;
  long long t65 = (unsigned long long)t44 * (unsigned long long)out_stride2_15;
  long long t66 = (unsigned long long)origin_q_2_5 * (unsigned long long)out_stride2_15;
  double *out_67 = out_13 + t42;
  double *out_68 = out_67 + origin_q_0_3;
  double *out_69 = out_68 + t63;
  double *out_70 = out_69 + t64;
  double *out_71 = out_70 + t65;
  double *out_72 = out_71 + t66;
  out_72[0LL] = t62;
#undef WORD
}
