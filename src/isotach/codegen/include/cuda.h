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
