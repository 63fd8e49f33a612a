/* What surrounds a kernel for the CPU. The kernel defines `work` and, if threads can share that in PHASES
   phases, `estimate`. It defines WIDEST if it has vectors, and SIGNALS_SLOT if it looks for Ctrl-C. */

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define SELDOM(condition) __builtin_expect(condition, 0)
#define BITCAST(To, From, x) ((union { From from; To to; }){x}).to
#define RETURN_UNLESS_ZERO(call) do { long failure = call; if (SELDOM(failure)) return failure; } while (0)
#define SIMD _Pragma("omp simd")
#if defined(__clang__) || __GNUC__ >= 8
#define UNROLL _Pragma("GCC unroll 16")
#else
#define UNROLL
#endif

#if defined(__FMA__) || defined(__aarch64__)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

typedef struct { float re, im; } complex64;
typedef struct { double re, im; } complex128;

typedef union { long i; double f; void *p; } Argument;
typedef void *(*Allocator)(long);
typedef struct Team Team;
typedef long (*Share)(const Argument *, Allocator, char **, Team *, long, long, long);
struct Team {
  long takes_jobs;
  long (*run)(Team *, Share, const Argument *, long phases, double work, long most_threads);
  void (*meet)(Team *);
  void (*convene)(void (*)(void *, long, long), void *);
};
typedef struct Signals Signals;
struct Signals {
  long (*poll)(Signals *), (*finish)(Signals *, long thread, long threads, long phase);
};

/* One thread in one phase. */
typedef const struct {
  const Argument *arguments;
  Allocator scratch;
  char **common;
  Team *team;
  long thread, threads, phase;
} *Worker;

#define ADDRESS(worker, slot) worker->arguments[slot].p
#define WHOLE(worker, slot) worker->arguments[slot].i
#define REAL(worker, slot) worker->arguments[slot].f
#define THREAD(worker) worker->thread
#define THREADS(worker) worker->threads
#define PHASE(worker) worker->phase
#define COMMON_SCRATCH(worker) *worker->common
#define BYTES_AFTER(pointer, bytes) (pointer + bytes)
#define IS_NULL(pointer) !pointer
#define PREFETCH(pointer, index) __builtin_prefetch(pointer + index)
#define take_scratch(worker, bytes) worker->scratch(bytes)

/* The first thread's arena also holds what all share, and so it asks for that only once. */
static inline char *take_common_scratch(Worker worker, long own, long common) {
  if (!worker->phase) {
    if (!worker->thread) *worker->common = worker->scratch(own + common);
    if (worker->team) {
      worker->team->meet(worker->team);
    } else if (worker->threads > 1) {
#pragma omp barrier
    }
  }
  if (!*worker->common) return 0;
  return worker->thread ? worker->scratch(own) : *worker->common + common;
}

static inline void prefetch_run(const void *start, long bytes) {
  for (long n = 0; n < bytes; n += 64) {
    __builtin_prefetch((const char *)start + n, 0, 2);
    __asm__ volatile("");
  }
}

#ifdef WIDEST
#include "isotach_vectors.h"
#include "isotach_complex.h"
#else
#define END_STREAMS(streaming)
#endif
#ifdef TRANSPOSES
#include "isotach_transpose.h"
#endif

static long work(Worker);

/* An exported library sets each thread's floating-point state here. */
#ifndef BEGIN_SHARE
#define BEGIN_SHARE(thread)
#define END_SHARE(thread)
#endif

#ifdef SIGNALS_SLOT
OUTLINE __attribute__((cold)) _Bool is_interrupted(Worker worker) {
  Signals *signals = ADDRESS(worker, SIGNALS_SLOT);
  return signals && signals->poll(signals);
}
#endif

OUTLINE long share(const Argument *arguments, Allocator scratch, char **common, Team *team, long thread,
                   long threads, long phase) {
  BEGIN_SHARE(thread);
  long failure = work(&(__typeof__(*(Worker)0)){arguments, scratch, common, team, thread, threads, phase});
  END_SHARE(thread);
#ifdef __AVX__
  __builtin_ia32_vzeroupper();
#endif
#ifdef SIGNALS_SLOT
  Signals *signals = arguments[SIGNALS_SLOT].p;
  long interrupted = signals && threads > 1 ? signals->finish(signals, thread, threads, phase) : 0;
  if (interrupted) return interrupted;
#endif
  return failure;
}

#if defined(PHASES) && defined(_OPENMP)
/* Below this much work, waking the other threads takes longer than it saves. */
#define WORTH_THREADS 1e5

int omp_get_max_threads(void), omp_get_num_threads(void), omp_get_thread_num(void);
static double estimate(Worker);

static void convene(void (*member)(void *, long, long), void *data) {
#pragma omp parallel
  member(data, omp_get_thread_num(), omp_get_num_threads());
}

typedef struct { const Argument *arguments; Allocator scratch; char *common; long failure; } Fork;

static void take_part(void *data, long thread, long threads) {
  Fork *fork = data;
  for (long phase = 0; phase < PHASES; phase++) {
    if (phase) {
#pragma omp barrier
    }
    long mine = share(fork->arguments, fork->scratch, &fork->common, 0, thread, threads, phase);
    if (mine) {
#pragma omp critical(isotach_failure)
      if (!fork->failure || mine < fork->failure) fork->failure = mine;
    }
  }
}
#endif

long isotach_kernel(const Argument *arguments, Allocator scratch, Team *team) {
#ifdef WORTH_THREADS
  double amount = estimate(&(__typeof__(*(Worker)0)){arguments});
  if (team && team->takes_jobs) return team->run(team, share, arguments, PHASES, amount, omp_get_max_threads());
  if (amount >= WORTH_THREADS && omp_get_max_threads() > 1) {
    Fork fork = {arguments, scratch};
    if (team) team->convene = convene;
    convene(take_part, &fork);
    return fork.failure;
  }
#endif
  char *common = 0;
  return share(arguments, scratch, &common, 0, 0, 1, 0);
}
