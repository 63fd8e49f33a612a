/* A host with no Python in it. plan.h holds the bytecode, and the registers of its inputs and its result.
   Usage: host SCENARIO STEPS KERNEL.so... */

#include "core.c"
#include "plan.h"

#include <dlfcn.h>
#include <stdio.h>

#define POINTS 8

static const char *scenario;

/* The number of a HOST instruction is the register of the callback's operand. */
static int print_operand(Host *host, word number, Register *registers) {
    printf("step %ld\n", registers[number].i);
    return strcmp(scenario, "stop") != 0;
}

static int never(Host *host) { return NO; }

static void nothing(Host *host) {}

int main(int count, char **words) {
    Kernel kernels[count];
    for (int n = 3; n < count; n++) kernels[n - 3] = (Kernel)dlsym(dlopen(words[n], RTLD_NOW), "isotach_kernel");
    scenario = words[1];

    double a[POINTS] = {0, 0, 0, 1, 0, 0, 0, 0}, b[POINTS] = {0};
    word length = POINTS, shorter = POINTS - 1, stride = sizeof(double), order = 0;
    View views[] = {{(char *)a, 1, &length, &stride}, {(char *)b, 1, &length, &stride}};
    if (!strcmp(scenario, "overlap")) views[1] = (View){(char *)(a + 1), 1, &shorter, &stride};
    if (!strcmp(scenario, "short")) views[1].shape = &shorter;
    ArraySpec spec = {.rank = 1, .shift = 3, .alignment = 8, .written = YES, .same_as = -1, .dense = YES, &order};
    Span spans[] = {{&views[0], &spec}, {&views[1], &spec}};
    if (!prepare_core() || !arrays_suit(spans, 2, AT_ENTRY)) return puts("refused") < 0;

    Register registers[REGISTERS] = {0};
    describe(&views[0], spec.shift, registers + INPUT_A);
    describe(&views[1], spec.shift, registers + INPUT_B);
    registers[INPUT_STEPS].i = atol(words[2]);
    Host host = {print_operand, never, nothing, kernels};
    Status status = execute(&plan, 0, registers, &host);
    if (status.outcome == RETURNED) printf("returned %g\n", registers[status.number].f);
    if (status.outcome == FAILED) printf("failure %ld\n", status.number);
    if (status.outcome == MISSED || status.outcome == STOPPED) puts(status.outcome == MISSED ? "missed" : "stopped");
    for (int n = 0; n < POINTS; n++) printf("%g ", a[n]);
    return own_memory()->busy_bytes != 0;
}
