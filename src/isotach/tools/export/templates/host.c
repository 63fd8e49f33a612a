/* The core's host in an exported library. It checks the caller's arguments, chooses a variant, runs that, and
   brings what the program has replaced or returned into the caller's memory. The including file defines
   `Array`, `Callable`, PARAMETER_COUNT and MOST_RANK. */

#include "isotach_core.h"
#include "isotach_floats.h"

#include <stdio.h>

#define SMALL_FRAME 1024
#define NUMBER (-1)

enum Result { SUCCEEDED, REFUSED, STOPPED_EARLY, NO_MEMORY };
enum Contiguous { FIRST_DIMENSION, LAST_DIMENSION, NO_DIMENSION };

typedef word KernelFunction(const Register *, void *(*)(word), Team *);
typedef struct {
    const char *text;
    enum Result result;
} Message;
typedef struct Parameter Parameter;
typedef struct Call Call;
struct Parameter {
    const char *name;
    /* Its place among the arguments, or -1; its rank, or NUMBER; and then as in `ArraySpec`. */
    word offset, rank, kind, shift, alignment, same_as, group;
    word is_optional, is_read, is_written, is_replaced;
    /* If it is left out: an array's size less a margin, or else what the library holds. */
    const Parameter *follows;
    word dim, margin;
    Register *own_number;
    Array own_array;
};
typedef struct {
    const char *name;
    /* The library's own, which gives a Result; or else where the caller's is among the arguments. */
    int (*supplied)(Call *, const Parameter *, const Array *);
    word offset, count;
    const Parameter *operands;
} Procedure;
typedef struct {
    enum Contiguous contiguous;
    Bytecode bytecode;
    const Kernel *kernels;
    /* The registers of each parameter; all descriptors that may hold a new array; and where the messages of
       each failure start. */
    const word *homes, *holders, *failures;
    const Message *messages;
    word holder_count;
} Variant;
struct Call {
    Host host;
    const Parameter *parameters;
    const Procedure *procedures;
    const char *arguments;
    /* The caller's floating-point state, and why a procedure has stopped the plan. */
    Floats floats;
    int stop;
    const Variant *variant;
    View views[PARAMETER_COUNT + 1];
    void *numbers[PARAMETER_COUNT + 1];
    /* The memory of the new arrays that outlive a kernel, linked by `next`. */
    Block *made;
};

#define EACH_PARAMETER(call, p, n) \
    for (word n = 0; n < PARAMETER_COUNT; n++) \
        for (const Parameter *p = (call)->parameters + n; p; p = NULL)

static _Thread_local char message[1024];
/* Calls that update what the library holds take turns. */
static pthread_mutex_t own_mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int has_mutex;

static int report(int result, const char *format, const char *first, const char *second) {
    snprintf(message, sizeof message, format, first, second);
    return result;
}

static int out_of_memory(void) { return report(NO_MEMORY, "%s%s", "there is not enough memory", ""); }

static int is_empty(const View *view) {
    for (word dim = 0; dim < view->rank; dim++)
        if (!view->shape[dim]) return YES;
    return NO;
}

static const Callable *callable_of(const Call *call, const Procedure *procedure) {
    return (const Callable *)(call->arguments + procedure->offset);
}

static int find_arguments(Call *call, const char *arguments, int *updates_own) {
    for (const Procedure *procedure = call->procedures; procedure->name; procedure++)
        if (!procedure->supplied && !callable_of(call, procedure)->call)
            return report(REFUSED, "'%s' is missing%s", procedure->name, "");
    EACH_PARAMETER(call, p, n) {
        void *address = p->offset < 0 ? NULL : *(void *const *)(arguments + p->offset);
        if (!address && !p->is_optional) return report(REFUSED, "'%s' is missing%s", p->name, "");
        *updates_own |= !address && p->is_written && p->is_read;
        call->numbers[n] = address;
        if (p->rank == NUMBER) continue;
        const Array *array = address ? (const Array *)(arguments + p->offset) : &p->own_array;
        View *view = &call->views[n];
        *view = (View){(char *)array->data, p->rank, (const word *)array->shape, (const word *)array->strides};
        for (word dim = 0; dim < p->rank; dim++)
            if (view->shape[dim] < 0) return report(REFUSED, "'%s' has a negative size%s", p->name, "");
        /* Arrays are told apart by their addresses. */
        if (is_empty(view)) view->data = (char *)view;
    }
    return SUCCEEDED;
}

/* The dimensions from the longest stride to the shortest. */
static void sort_dimensions(const View *view, word *order) {
    for (word dim = 0, n; dim < view->rank; dim++) {
        for (n = dim; n && step_of(view, order[n - 1]) < step_of(view, dim); n--) order[n] = order[n - 1];
        order[n] = dim;
    }
}

static int check_arrays(const Call *call) {
    ArraySpec specs[PARAMETER_COUNT + 1];
    Span spans[PARAMETER_COUNT + 1];
    const char *names[PARAMETER_COUNT + 1];
    word order[MOST_RANK], count = 0;
    EACH_PARAMETER(call, p, n) {
        if (p->rank == NUMBER) continue;
        const View *view = &call->views[n];
        sort_dimensions(view, order);
        specs[count] = (ArraySpec){p->rank, p->shift, p->alignment, p->is_written, NO, -1, p->group, NO, order};
        spans[count] = (Span){view, &specs[count]};
        if (!measure(&spans[count]))
            return report(REFUSED, "'%s' is not aligned, or has strides that are no multiple of its item size%s",
                          p->name, "");
        if (!suits(&spans[count], MID_CALL))
            return report(REFUSED, "'%s' is written, but has strides that let its elements overlap%s", p->name, "");
        if (p->same_as < 0)
            names[count++] = p->name;
        else if (!same_view(view, &call->views[p->same_as]))
            return report(REFUSED, "'%s' must be the same array as '%s', as it was at export", p->name,
                          call->parameters[p->same_as].name);
    }
    if (sharing_suits(spans, count, MID_CALL)) return SUCCEEDED;
    for (word n = 0; n < count; n++)
        for (word m = 0; m < n; m++)
            if (!sharing_suits((Span[]){spans[m], spans[n]}, 2, MID_CALL))
                return report(REFUSED, "'%s' and '%s' share memory, and one is written", names[m], names[n]);
    return report(REFUSED, "%s%s", "some arrays share memory, and one is written", "");
}

/* Kernels assume nothing of strides but that one dimension is contiguous. They never see a result. */
static int serves(const Variant *variant, const Call *call) {
    if (variant->contiguous == NO_DIMENSION) return YES;
    EACH_PARAMETER(call, p, n) {
        if (p->rank < 1 || !p->is_read) continue;
        const View *view = &call->views[n];
        word dim = variant->contiguous == FIRST_DIMENSION ? 0 : p->rank - 1;
        if (view->shape[dim] > 1 && view->strides[dim] != 1L << p->shift) return NO;
    }
    return YES;
}

static Register load_number(const Parameter *p, void *address) {
    return load(NULL, (Register[]){{0}, {.p = address}}, 0, (word[]){p->kind, 1L << p->shift, 0});
}

static void fill_homes(const Call *call, Register *r) {
    EACH_PARAMETER(call, p, n) {
        Register *home = r + call->variant->homes[n];
        if (p->rank != NUMBER)
            describe(&call->views[n], p->shift, home);
        else if (call->numbers[n])
            *home = load_number(p, call->numbers[n]);
        else if (p->follows)
            home->i = call->views[p->follows - call->parameters].shape[p->dim] - p->margin;
        else
            *home = *p->own_number;
    }
}

static void store_number(const Parameter *p, void *address, Register value) {
    if (p->kind == FLOAT32)
        *(float *)address = value.f;
    else if (p->shift == 0)
        *(signed char *)address = value.i;
    else if (p->shift == 1)
        *(short *)address = value.i;
    else if (p->shift == 2)
        *(int *)address = value.i;
    else
        memcpy(address, &value, sizeof value);
}

/* HOST follows the TAKE of an array that several descriptors may come to hold. Those that none holds go. */
static int note_new_array(Call *call, word descriptor, Register *r) {
    const Variant *variant = call->variant;
    for (Block **link = &call->made, *block; (block = *link);) {
        word n = 0;
        while (n < variant->holder_count && r[variant->holders[n] + BLOCK].p != block) n++;
        if (n < variant->holder_count)
            link = &block->next;
        else
            *link = block->next, give_block(block);
    }
    Block *block = r[descriptor + BLOCK].p;
    block->next = call->made, call->made = block;
    return YES;
}

static int never(Host *host) { return NO; }

static void nothing(Host *host) {}

/* Copy between two descriptors of one shape, along `order` from its entry `level` on. */
static void copy_along(const Parameter *p, const Register *to, char *target, const Register *from, const char *source,
                       const word *order, word level) {
    word itemsize = 1L << p->shift;
    if (level == p->rank) {
        memcpy(target, source, itemsize);
        return;
    }
    word dim = order[level], length = to[SHAPE + dim].i;
    word target_step = to[SHAPE + p->rank + dim].i, source_step = from[SHAPE + p->rank + dim].i;
    if (level == p->rank - 1 && target_step == 1 && source_step == 1)
        memcpy(target, source, length * itemsize);
    else
        for (word n = 0; n < length; n++)
            copy_along(p, to, target + n * target_step * itemsize, from, source + n * source_step * itemsize, order,
                       level + 1);
}

/* A procedure's view of an array: the array itself if that will do, or else a copy in Fortran's order. */
static int lend(const Parameter *p, const Register *own, Register *copy, const word *order, Array *operand,
                int takes_strides) {
    word count = 1, is_contiguous = YES;
    for (word dim = 0; dim < p->rank; dim++) {
        word length = operand->shape[dim] = copy[SHAPE + dim].i = own[SHAPE + dim].i;
        word stride = own[SHAPE + p->rank + dim].i;
        is_contiguous &= length < 2 || stride == count;
        operand->strides[dim] = (takes_strides ? stride : count) * (1L << p->shift), count *= length;
    }
    operand->data = own[DATA].p;
    if (takes_strides || is_contiguous || !count) return YES;
    if (!take(copy, p->rank, 1L << p->shift, order)) return NO;
    copy_along(p, copy, copy[DATA].p, own, own[DATA].p, order, 0);
    operand->data = copy[DATA].p;
    return YES;
}

static int call_host(Call *call, const Procedure *procedure, const Array *operands) {
    const Callable *callable = callable_of(call, procedure);
    restore_floats(&call->floats);
    int stops = callable->call(callable->context, operands);
    quieten_floats(&call->floats);
    return stops ? report(STOPPED_EARLY, "'%s' has stopped the program%s", procedure->name, "") : SUCCEEDED;
}

/* For the procedures that the library supplies: the product of some of an operand's sizes, and a number. */
static inline word merged_size(const Array *array, word first, word stop) {
    word product = 1;
    while (first < stop) product *= array->shape[first++];
    return product;
}

static inline word integer(const Array *operand) { return *(const word *)operand->data; }

/* The table holds the procedure's number, whether it takes any strides, and the registers of each operand. */
static int call_procedure(Call *call, const word *table, Register *r) {
    const Procedure *procedure = call->procedures + *table++;
    int takes_strides = *table++ || (!procedure->supplied && callable_of(call, procedure)->takes_strides);
    Array operands[procedure->count + 1];
    Register copies[procedure->count + 1][SHAPE + 2 * MOST_RANK], numbers[procedure->count + 1];
    word reversed[MOST_RANK];
    memset(operands, 0, sizeof operands), memset(copies, 0, sizeof copies);
    for (word n = 0; n < MOST_RANK; n++) reversed[n] = MOST_RANK - 1 - n;
    for (word n = 0; n < procedure->count && !call->stop; n++) {
        const Parameter *p = procedure->operands + n;
        if (p->rank == NUMBER)
            store_number(p, &numbers[n], r[table[n]]), operands[n].data = &numbers[n];
        else if (!lend(p, r + table[n], copies[n], reversed + MOST_RANK - p->rank, &operands[n], takes_strides))
            call->stop = out_of_memory();
    }
    if (!call->stop)
        call->stop = procedure->supplied ? procedure->supplied(call, procedure->operands, operands)
                                         : call_host(call, procedure, operands);
    for (word n = 0; n < procedure->count; n++) {
        const Parameter *p = procedure->operands + n;
        Register *own = r + table[n], *copy = copies[n];
        if (p->rank == NUMBER && p->is_written && !call->stop) *own = load_number(p, &numbers[n]);
        if (copy[BLOCK].p && p->is_written)
            copy_along(p, own, own[DATA].p, copy, copy[DATA].p, reversed + MOST_RANK - p->rank, 0);
        give(copy);
    }
    return !call->stop;
}

static int on_host(Host *host, word number, Register *r) {
    Call *call = (Call *)host;
    if (number >= 0) return note_new_array(call, number, r);
    return call_procedure(call, call->variant->bytecode.tables - 1 - number, r);
}

static int has_moved(const Call *call, const Register *r, word n) {
    const Parameter *p = call->parameters + n;
    return p->is_replaced && p->rank != NUMBER && r[call->variant->homes[n] + DATA].p != call->views[n].data;
}

static int check_moves(const Call *call, const Register *r) {
    const word *homes = call->variant->homes;
    EACH_PARAMETER(call, p, n) {
        if (!has_moved(call, r, n)) continue;
        for (word dim = 0; dim < p->rank; dim++)
            if (r[homes[n] + SHAPE + dim].i != call->views[n].shape[dim])
                return report(STOPPED_EARLY, "'%s' does not have the shape of the array that it is to receive%s",
                              p->name, "");
        EACH_PARAMETER(call, other, m) {
            if (m != n && p->is_read && other->is_read && other->rank != NUMBER &&
                r[homes[n] + DATA].p == r[homes[m] + DATA].p)
                return report(STOPPED_EARLY, "'%s' and '%s' have become one array", p->name, other->name);
        }
    }
    return SUCCEEDED;
}

/* An array of the caller's may be both a source and a target, so all such are first copied aside. */
static int move_arrays(Call *call, Register *r) {
    word order[MOST_RANK];
    Register copy[SHAPE + 2 * MOST_RANK];
    int result = check_moves(call, r);
    if (result) return result;
    for (int is_aside = YES; is_aside >= NO; is_aside--)
        EACH_PARAMETER(call, p, n) {
            Register *home = r + call->variant->homes[n];
            if (!has_moved(call, r, n) || is_empty(&call->views[n]) || (is_aside && home[BLOCK].p)) continue;
            sort_dimensions(&call->views[n], order);
            describe(&call->views[n], p->shift, copy);
            if (is_aside) {
                copy[BLOCK].p = NULL;
                if (!take(copy, p->rank, 1L << p->shift, order)) return out_of_memory();
                Block *block = copy[BLOCK].p;
                block->next = call->made, call->made = block;
            }
            copy_along(p, copy, copy[DATA].p, home, home[DATA].p, order, 0);
            memcpy(home, copy, (SHAPE + 2 * p->rank) * sizeof *home);
        }
    return SUCCEEDED;
}

static int result_of(const Call *call, Status status) {
    const Variant *variant = call->variant;
    if (status.outcome == STOPPED) return call->stop;
    if (status.outcome == RETURNED) return SUCCEEDED;
    if (status.outcome != FAILED || status.detail < 0) return out_of_memory();
    const word *starts = variant->failures + status.number;
    const Message *why = variant->messages + starts[0] + (starts[1] - starts[0] > 1 ? status.detail - 1 : 0);
    return report(why->result, "%s%s", why->text, "");
}

__attribute__((noinline)) static int run_variant(Call *call, Register *r) {
    const Variant *variant = call->variant;
    call->host = (Host){on_host, never, nothing, variant->kernels}, call->made = NULL, call->stop = SUCCEEDED;
    fill_homes(call, r);
    int result = result_of(call, execute(&variant->bytecode, variant->bytecode.body, r, &call->host));
    /* As in Python, what was stored ahead of a failure stays. */
    int moved = result == REFUSED ? REFUSED : move_arrays(call, r);
    EACH_PARAMETER(call, p, n) {
        if (p->rank != NUMBER || !p->is_written || result == REFUSED) continue;
        if (call->numbers[n])
            store_number(p, call->numbers[n], r[variant->homes[n]]);
        else if (p->is_read)
            *p->own_number = r[variant->homes[n]];
    }
    for (Block *block; (block = call->made); give_block(block)) call->made = block->next;
    return moved ? moved : result;
}

/* New threads inherit the floating-point state, so OpenMP must not start the host's under the quiet one. */
static void start_threads(void) {
#ifdef _OPENMP
    int omp_in_parallel(void);
    static _Thread_local int is_done;
    if (is_done || omp_in_parallel()) return;
    is_done = YES;
#pragma omp parallel
    __asm__ volatile("");
#endif
}

static int run(const Parameter *parameters, const Procedure *procedures, const Variant *variants,
               const char *arguments) {
    Call call;
    Register small[SMALL_FRAME];
    int updates_own = NO, result;
    message[0] = 0, call.parameters = parameters, call.procedures = procedures, call.arguments = arguments;
    if (!arguments) return report(REFUSED, "%s%s", "the arguments are missing", "");
    if (!prepare_core()) return out_of_memory();
    if ((result = find_arguments(&call, arguments, &updates_own)) || (result = check_arrays(&call))) return result;
    for (call.variant = variants; !serves(call.variant, &call);) call.variant++;

    word size = call.variant->bytecode.register_count;
    Register *large = size > SMALL_FRAME ? calloc(size, sizeof *large) : NULL;
    Register *r = size > SMALL_FRAME ? large : memset(small, 0, size * sizeof *r);
    if (!r) return out_of_memory();
    start_threads();
    /* A procedure may call the library again. */
    updates_own &= !has_mutex;
    if (updates_own) pthread_mutex_lock(&own_mutex), has_mutex = YES;
    quieten_floats(&call.floats);
    result = run_variant(&call, r);
    restore_floats(&call.floats);
    if (!result) message[0] = 0;
    if (updates_own) has_mutex = NO, pthread_mutex_unlock(&own_mutex);
    free(large);
    return result;
}
