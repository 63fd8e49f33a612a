#define INLINE static __device__ __forceinline__
#define SHARED __shared__
#define SELDOM(condition) condition
#define SIMD
#define UNROLL
#define THREAD() (long long)threadIdx.x
#define BLOCK_X() (long long)blockIdx.x
#define BLOCK_Y() ((long long)blockIdx.z * gridDim.y + blockIdx.y)
#define BARRIER() __syncthreads()
#define REPORT(status, failure) atomicMin(status, failure)
#define HAS_FAILED(status) (*(volatile int *)status != 0x7FFFFFFF)
#define CLAIM(element, number) atomicMax(element, number)
#define BYTES_AFTER(pointer, bytes) (pointer + bytes)
#define BITCAST(To, From, x) bitcast<To, From>(x)

typedef struct { float re, im; } complex64;
typedef struct { double re, im; } complex128;

template <class To, class From> INLINE To bitcast(From x) {
  union { From from; To to; } both = {x};
  return both.to;
}

typedef struct { long long at[22]; } isotach_0_words;
extern "C" __global__ void __launch_bounds__(256) isotach_0(unsigned char *__restrict__ b0_memory, unsigned char *__restrict__ b1_memory, isotach_0_words given) {
#define WORD(n) given.at[n]
  long long origin_q_0_1 = WORD(3LL);
  long long origin_q_1_2 = WORD(4LL);
  long long origin_q_2_3 = WORD(5LL);
  long long t4 = WORD(6LL);
  double nu_5 = BITCAST(double, long long, t4);
  long long t6 = WORD(7LL);
  double *q_7 = (double *)BYTES_AFTER(b0_memory, t6);
  long long q_stride1_8 = WORD(9LL);
  long long q_stride2_9 = WORD(10LL);
  long long t10 = WORD(11LL);
  double *out_11 = (double *)BYTES_AFTER(b1_memory, t10);
  long long out_stride1_12 = WORD(13LL);
  long long out_stride2_13 = WORD(14LL);
  long long t14 = WORD(15LL);
  long long t15 = WORD(16LL);
  long long t16 = WORD(17LL);
  long long t17 = WORD(18LL);
  long long t18 = WORD(19LL);
  long long t19 = WORD(20LL);
  long long t20 = WORD(21LL);
  long long t21 = BLOCK_X();
  long long t22 = BLOCK_Y();
  long long t23 = THREAD();
  long long t24 = 256LL >> t20;
  long long t25 = t23 >> t20;
  long long t26 = (unsigned long long)t21 - (unsigned long long)t25;
  long long t27 = (unsigned long long)t26 << (unsigned long long)t20;
  long long t28 = (unsigned long long)t27 + (unsigned long long)t23;
  long long t29 = (unsigned long long)t22 * (unsigned long long)t24;
  long long t30 = (unsigned long long)t29 + (unsigned long long)t25;
  unsigned long long t31 = (unsigned long long)t30;
  unsigned long long t32 = (unsigned long long)t17;
  unsigned long long t33 = t31 / t32;
  long long t34 = (long long)t33;
  long long t35 = (unsigned long long)t34 * (unsigned long long)t17;
  long long t36 = (unsigned long long)t30 - (unsigned long long)t35;
  bool t37 = t28 >= t15;
  bool t38 = t34 >= t19;
  bool t39 = t37 | t38;
  if (t39) {
    return;
  }
  long long t40 = (unsigned long long)t14 + (unsigned long long)t28;
  long long t41 = (unsigned long long)t16 + (unsigned long long)t36;
  long long t42 = (unsigned long long)t18 + (unsigned long long)t34;
  long long t43 = (unsigned long long)t41 * (unsigned long long)q_stride1_8;
  long long t44 = (unsigned long long)origin_q_1_2 * (unsigned long long)q_stride1_8;
  long long t45 = (unsigned long long)t42 * (unsigned long long)q_stride2_9;
  long long t46 = (unsigned long long)origin_q_2_3 * (unsigned long long)q_stride2_9;
  double *q_47 = q_7 + t40;
  double *q_48 = q_47 + origin_q_0_1;
  double *q_49 = q_48 + t43;
  double *q_50 = q_49 + t44;
  double *q_51 = q_50 + t45;
  double *q_52 = q_51 + t46;
  double t53 = q_52[1LL];
  double t54 = q_52[(-1LL)];
  double t55 = t53 + t54;
  double t56 = q_52[0LL];
  double t57 = 2.0 * t56;
  double t58 = t55 - t57;
  double t59 = nu_5 * t58;
  double t60 = t56 + t59;
  long long t61 = (unsigned long long)t41 * (unsigned long long)out_stride1_12;
  long long t62 = (unsigned long long)origin_q_1_2 * (unsigned long long)out_stride1_12;
  long long t63 = (unsigned long long)t42 * (unsigned long long)out_stride2_13;
  long long t64 = (unsigned long long)origin_q_2_3 * (unsigned long long)out_stride2_13;
  double *out_65 = out_11 + t40;
  double *out_66 = out_65 + origin_q_0_1;
  double *out_67 = out_66 + t61;
  double *out_68 = out_67 + t62;
  double *out_69 = out_68 + t63;
  double *out_70 = out_69 + t64;
  out_70[0LL] = t60;
#undef WORD
}
