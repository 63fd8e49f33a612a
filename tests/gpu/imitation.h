// Enough of CUDA to run generated kernels on the host. The threads of a block are coroutines, which take turns
// at barriers, the last one first.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler, contexts[256];
static bool has_ended[256];

static void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }
static void atomicMin(int *at, int n) { *at = n < *at ? n : *at; }
static void atomicMax(long long *at, long long n) { *at = n > *at ? n : *at; }
static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
static float __int_as_float(int bits) { float x; memcpy(&x, &bits, 4); return x; }

template <class... Parameters> static void call(void (*function)(Parameters...), void **arguments) {
  struct InOrder { InOrder(void (*f)(Parameters...), Parameters... values) { f(values...); } };
  InOrder{function, *(Parameters *)*arguments++...};
}

static void (*thread_body)(void **);
static void **thread_arguments;

static void run_thread() {
  thread_body(thread_arguments);
  has_ended[threadIdx.x] = true;
}

// False if some threads ended while others waited at a barrier.
static bool run_block(int threads) {
  static char stacks[256][1 << 16];
  for (int n = 0; n < threads; n++) {
    getcontext(&contexts[n]);
    contexts[n].uc_stack = {stacks[n], 0, sizeof stacks[n]};
    contexts[n].uc_link = &scheduler;
    makecontext(&contexts[n], run_thread, 0);
    has_ended[n] = false;
  }
  for (;;) {
    int ended = 0;
    for (int n = threads; n--; ended += has_ended[n]) {
      threadIdx.x = n;
      swapcontext(&scheduler, &contexts[n]);
    }
    if (ended) return ended == threads;
  }
}

static bool run_grid(void (*body)(void **), void **arguments, const unsigned *grid, int threads, bool waits) {
  blockDim.x = threads, thread_body = body, thread_arguments = arguments, gridDim = {grid[0], grid[1], grid[2]};
  for (blockIdx.z = grid[2]; blockIdx.z--;)
    for (blockIdx.y = grid[1]; blockIdx.y--;)
      for (blockIdx.x = grid[0]; blockIdx.x--;) {
        if (waits && !run_block(threads)) return false;
        for (threadIdx.x = waits ? 0 : threads; threadIdx.x--;) body(arguments);
      }
  return true;
}

#define EXPORT(name) \
  extern "C" bool run_##name(void **arguments, const unsigned *grid, int threads, bool waits) { \
    return run_grid([](void **values) { call(name, values); }, arguments, grid, threads, waits); \
  }
