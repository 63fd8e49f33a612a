/* Passes over boxes of arrays, as boxes.py lists them: a look for bad numbers, and a copy. */

#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_thread_num() 0
#define omp_get_num_threads() 1
#endif

#define WORTH_THREADS 200000

typedef unsigned long Word;
#ifdef __AVX512F__
typedef Word Words __attribute__((vector_size(64), aligned(1), may_alias));
#else
typedef Word Words __attribute__((vector_size(32), aligned(1), may_alias));
#endif
typedef struct {
    long length, stride;
} Axis;
/* Runs of `run` contiguous bytes, along `rank` axes. The next box follows the last axis. */
typedef struct {
    char *data;
    long owner, width, bytes, run, rank;
    Axis axes[];
} Box;

/* Adding one to an exponent of all ones carries into the sign. A word may hold two numbers. */
static int rows_are_bad(const char *data, long rows, long stride, long run, long width) {
    Word exponent = width == 8 ? 0x7FF0000000000000 : 0x7F8000007F800000, one = exponent & ~(exponent << 1);
    Word sign = exponent + one, seen = 0;
    long size = sizeof(Words);
    Words wide = {0};
    for (; rows--; data += stride) {
        if (run >= size) {
            for (long at = 0; at < run - size; at += size) wide |= (*(const Words *)(data + at) & exponent) + one;
            wide |= (*(const Words *)(data + run - size) & exponent) + one;
            continue;
        }
        for (long at = 0; at < run; at += width) {
            Word bits = 0;
            width == 8 ? memcpy(&bits, data + at, 8) : memcpy(&bits, data + at, 4);
            seen |= (bits & exponent) + one;
        }
    }
    for (long n = 0; n < size / 8; n++) seen |= wide[n];
    return (seen & sign) != 0;
}

/* The part of a box from `first` to `stop` along one axis. With `copy`, its runs go there one after another. */
static int pass(const Box *box, long axis, const char *data, long first, long stop, long bytes, char *copy) {
    long stride = box->axes[axis].stride, each = bytes / box->axes[axis].length, is_last = axis + 1 == box->rank;
    if (is_last && !copy) return rows_are_bad(data + first * stride, stop - first, stride, box->run, box->width);
    for (long n = first; n < stop; n++) {
        char *to = copy ? copy + n * each : NULL;
        if (is_last)
            memcpy(to, data + n * stride, each);
        else if (pass(box, axis + 1, data + n * stride, 0, box->axes[axis + 1].length, each, to))
            return 1;
    }
    return 0;
}

static int share(const Box *box, long count, char *found, char *copy, long thread, long threads) {
    int any = 0;
    for (; count--; box = (const Box *)(box->axes + box->rank)) {
        long length = box->axes[0].length;
        if (pass(box, 0, box->data, length * thread / threads, length * (thread + 1) / threads, box->bytes, copy))
            __atomic_store_n(found + box->owner, any = 1, __ATOMIC_RELAXED);
        if (copy) copy += box->bytes;
    }
    return any;
}

/* The table holds the number of boxes, their bytes, and the boxes. */
static int each_box(const long *table, char *found, char *copy) {
    const Box *boxes = (const Box *)(table + 2);
    if (table[1] < WORTH_THREADS) return share(boxes, table[0], found, copy, 0, 1);
    int any = 0;
#pragma omp parallel reduction(| : any)
    any |= share(boxes, table[0], found, copy, omp_get_thread_num(), omp_get_num_threads());
    return any;
}

/* Whether any box holds NaN or infinity. Sets `found` for their owners. */
int isotach_scan(const long *table, char *found) { return each_box(table, found, NULL); }

int isotach_save(const long *table, char *copy) { return each_box(table, NULL, copy); }
