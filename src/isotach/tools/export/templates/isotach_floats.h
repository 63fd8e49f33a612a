/* Kernels compute both sides of a choice, and lanes beyond the end of a row. So they run with traps masked,
   and with the rounding and the subnormals that they have under Python. The host gets its own state back,
   flags included. */

#include <fenv.h>

typedef struct {
    int is_whole;
    unsigned control;
    fenv_t whole;
} Floats;

/* The whole state is slow to save, and needed on x86 only if the x87 unit traps. */
static inline void quieten_floats(Floats *saved) {
#ifdef __x86_64__
    unsigned short x87;
    unsigned quiet = 0x1f80;
    __asm__ volatile("fnstcw %0\n\tstmxcsr %1" : "=m"(x87), "=m"(saved->control));
    saved->is_whole = (x87 & 0xc3f) != 0x3f;
    if (!saved->is_whole) {
        __asm__ volatile("ldmxcsr %0" : : "m"(quiet) : "memory");
        return;
    }
#endif
    saved->is_whole = 1;
    fegetenv(&saved->whole);
    fesetenv(FE_DFL_ENV);
#ifdef __x86_64__
    __asm__ volatile("ldmxcsr %0" : : "m"(quiet) : "memory");
#endif
}

static inline void restore_floats(const Floats *saved) {
    if (saved->is_whole) fesetenv(&saved->whole);
#ifdef __x86_64__
    __asm__ volatile("ldmxcsr %0" : : "m"(saved->control) : "memory");
#endif
}

/* For isotach_kernel.h. The calling thread is quiet already. */
#define BEGIN_SHARE(thread) Floats floats; if (thread) quieten_floats(&floats)
#define END_SHARE(thread) if (thread) restore_floats(&floats)
