#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef struct { double re, im; } complex128;
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif
#ifndef CONTRACT
#pragma OPENCL FP_CONTRACT OFF
#endif
#define INLINE static inline
#define SHARED __local
#define SELDOM(condition) condition
#define SIMD
#define UNROLL
#define THREAD() (long)get_local_id(0)
#define BLOCK_X() (long)get_group_id(0)
#define BLOCK_Y() ((long)get_group_id(2) * (long)get_num_groups(1) + (long)get_group_id(1))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define REPORT(status, failure) atomic_min(status, failure)
#define HAS_FAILED(status) (*(volatile __global int *)status != 0x7FFFFFFF)
#define CLAIM(element, number) atom_max(element, number)
#define BYTES_AFTER(pointer, bytes) (pointer + bytes)
#define BITCAST(To, From, x) ((union { From from; To to; }){x}).to

typedef struct { float re, im; } complex64;
