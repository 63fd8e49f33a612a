/* The core of the runtime: it checks arrays and runs plans, with their memory and threads. It knows nothing of
   the language that calls it. A host includes this file, calls `prepare_core`, and then for each call checks
   its arrays by `arrays_suit`, puts them into zeroed registers by `describe`, and calls `execute`.

   Everything is static, so that one program may hold several hosts. */

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <time.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

typedef long word;
typedef unsigned long uword;
/* Integers are held widened to 64 bits, and floats as doubles. */
typedef union {
    word i;
    uword u;
    double f;
    void *p;
} Register;
enum Kind { BOOL, SIGNED, UNSIGNED, FLOAT32, FLOAT64, COMPLEX };
/* A buffer's descriptor is a run of registers: these, then its shape, then its strides in elements. */
enum Descriptor { BLOCK, DATA, SHAPE };
enum { NO, YES };

typedef struct Team Team;
typedef word (*Kernel)(const Register *arguments, void *(*scratch)(word), Team *);
typedef struct {
    word calls, nanoseconds;
} Timing;

/* All that a running plan needs from outside. Only the thread that called `execute` calls these functions. */
typedef struct Host Host;
struct Host {
    /* Does what the bytecode's HOST instruction of that number stands for. NO stops the plan. */
    int (*call)(Host *, word number, Register *registers);
    /* Asked every 50 ms or so in loops, also in the midst of a kernel. YES stops the plan. */
    int (*is_interrupted)(Host *);
    /* A kernel is about to start, so the host may drop its locks. */
    void (*before_kernel)(Host *);
    /* `call` may change this table. */
    const Kernel *kernels;
    /* One for each clock of timed bytecode. */
    Timing *timings;
};

#include "arrays.c"
#include "memory.c"
#include "team.c"
#include "signals.c"
#include "machine.c"

static int is_prepared;

static void prepare_once(void) {
    prepare_for_teams();
    is_prepared = !pthread_key_create(&memory_key, vacate);
}

static int prepare_core(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_once);
    return is_prepared;
}
