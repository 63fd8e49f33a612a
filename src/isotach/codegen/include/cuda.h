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
