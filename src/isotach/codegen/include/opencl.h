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
#define THREADS() (long)get_local_size(0)
#define BLOCK_X() (long)get_group_id(0)
#define BLOCK_Y() ((long)get_group_id(2) * (long)get_num_groups(1) + (long)get_group_id(1))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define STATUS(statuses, ticket) ((volatile __global int *)statuses)[(ticket) & 1]
#define REPORT(statuses, ticket, failure) atomic_min(statuses + (ticket & 1), (int)(ticket >> 1) + failure)
#define HAS_FAILED(statuses, ticket) (STATUS(statuses, ticket) != 0x7FFFFFFF)
#define FOLLOWS_FAILURE(statuses, ticket) \
  (ticket && HAS_FAILED(statuses, ~ticket) && (STATUS(statuses, ticket) = STATUS(statuses, ~ticket), 1))
#define CLAIM(element, number) atom_max(element, number)
#define BYTES_AFTER(pointer, bytes) (pointer + bytes)
#define PREFETCH(element)
#define BITCAST(To, From, x) ((union { From from; To to; }){x}).to

typedef struct { float re, im; } complex64;
