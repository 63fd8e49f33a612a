/* Whether a call's arrays lie in memory as its kernels assume, and share it only as these allow. */

/* Arrays are checked at entry; at entry, for what a later fetch will find; and at that fetch. */
enum Mode { AT_ENTRY, PREVIEW, MID_CALL };
enum { ANY_GROUP = -1, LARGE = 1 << 12 };

/* Strides count bytes. */
typedef struct {
    char *data;
    int rank;
    const word *shape, *strides;
} View;
typedef struct {
    /* An element has 1 << shift bytes. */
    word rank, shift, alignment;
    word written; /* 2 for an array that is only read, but must share memory as an output does */
    /* Whether there must be no usable array; which earlier array is the same view, or -1; and with which
       others it overlaps, or 0. */
    word absent, same_as, group;
    /* Whether the innermost dimension has unit stride, and the dimensions from the outermost. */
    word dense;
    const word *order;
} ArraySpec;
/* The host sets the first two. `view` is null where it has found no array with the right elements. */
typedef struct {
    const View *view;
    const ArraySpec *spec;
    word low, high, touched;
} Span;

static word magnitude(word value) { return value < 0 ? -value : value; }

/* A dimension's absolute stride, or 0 if it leads to no other element. */
static word step_of(const View *view, word dim) {
    return view->shape[dim] > 1 ? magnitude(view->strides[dim]) : 0;
}

/* Check rank and alignment, and find the addresses that the array spans. An empty one spans none. */
static int measure(Span *span) {
    const View *view = span->view;
    const ArraySpec *spec = span->spec;
    if (!view || view->rank != spec->rank) return NO;
    word itemsize = 1L << spec->shift, low = (word)view->data, high = low + itemsize, strides = 0;
    for (word dim = 0; dim < spec->rank; dim++) {
        if (view->shape[dim] == 0) return YES;
        word reach = view->strides[dim] * (view->shape[dim] - 1);
        if (reach < 0)
            low += reach;
        else
            high += reach;
        strides |= step_of(view, dim);
    }
    if ((word)view->data & (spec->alignment - 1) || strides & (itemsize - 1)) return NO;
    span->low = low, span->high = high;
    return YES;
}

static int suits(const Span *span, word mode) {
    const View *view = span->view;
    const ArraySpec *spec = span->spec;
    int output = spec->written == YES && mode != PREVIEW;
    if (span->low == span->high || !spec->rank) return YES;
    word reach = 1L << spec->shift, last = spec->order[spec->rank - 1], inner = 0;
    if (view->shape[last] > 1) {
        int dense = view->strides[last] == reach;
        if (dense != spec->dense && (spec->dense || mode != MID_CALL)) return NO;
    }
    for (word n = spec->rank; n--;) {
        word dim = spec->order[n], step = step_of(view, dim);
        if (output && view->shape[dim] > 1 && step < reach) return NO;
        if (step && step < inner && mode != MID_CALL) return NO;
        if (step) inner = step;
        reach += step * (view->shape[dim] - 1);
    }
    return YES;
}

/* Whether the call is large, and the kernels would run a dimension of length 1 inside a longer one. */
static int has_idle_loops(const Span *spans, word count) {
    word is_large = NO, is_idle = NO;
    for (const Span *span = spans; span < spans + count; span++) {
        word elements = 1;
        for (word n = 0; n < span->spec->rank && span->low != span->high; n++) {
            word length = span->view->shape[span->spec->order[n]];
            is_idle |= length == 1 && elements > 1;
            elements *= length;
        }
        is_large |= elements >= LARGE;
    }
    return is_large && is_idle;
}

static int same_view(const View *a, const View *b) {
    for (word dim = 0; dim < a->rank; dim++)
        if (a->shape[dim] != b->shape[dim] || (a->shape[dim] > 1 && a->strides[dim] != b->strides[dim]))
            return NO;
    return a->data == b->data;
}

/* How far a view reaches by its strides below `cut`. The others go into `period`, by greatest common divisor.
 */
static word reach_below(const Span *span, word cut, word *period) {
    word reach = 1L << span->spec->shift;
    for (word dim = 0; dim < span->view->rank; dim++) {
        word step = step_of(span->view, dim);
        if (step < cut)
            reach += step * (span->view->shape[dim] - 1);
        else
            for (word rest; step; *period = step, step = rest) rest = *period % step;
    }
    return reach;
}

/* Whether two views repeat with some period, and keep to separate parts of it. `b` starts no lower than `a`.
 */
static int interleaved(const Span *a, const Span *b) {
    for (word n = 0; n < a->view->rank + b->view->rank; n++) {
        word cut = n < a->view->rank ? step_of(a->view, n) : step_of(b->view, n - a->view->rank),
             period = 0;
        if (!cut) continue;
        word first = reach_below(a, cut, &period), second = reach_below(b, cut, &period);
        word offset = (b->low - a->low) % period;
        if (first <= offset && offset <= period - second) return YES;
    }
    return NO;
}

static int sharing_suits(Span *spans, word count, word mode) {
    Span *sorted[count + 1];
    word size = 0;
    for (word n = 0; n < count; n++) {
        word same_as = spans[n].spec->same_as;
        if (same_as >= 0 && !same_view(spans[n].view, spans[same_as].view)) return NO;
        if (same_as < 0 && spans[n].low != spans[n].high) sorted[size++] = &spans[n];
    }
    for (word gap = size; gap > 1;) { /* Shell's sort */
        gap = gap / 3 + 1;
        for (word n = gap, m; n < size; n++) {
            Span *moved = sorted[n];
            for (m = n; m >= gap && sorted[m - gap]->low > moved->low; m -= gap) sorted[m] = sorted[m - gap];
            sorted[m] = moved;
        }
    }
    for (word n = 0; n < size; n++)
        for (word m = n + 1; m < size && sorted[m]->low < sorted[n]->high; m++) {
            Span *a = sorted[n], *b = sorted[m];
            if (!(a->spec->written || b->spec->written) || interleaved(a, b)) continue;
            if (a->spec->group == ANY_GROUP || b->spec->group == ANY_GROUP) continue;
            if (!a->spec->group || a->spec->group != b->spec->group) return NO;
            a->touched = b->touched = YES;
        }
    /* A variant for overlapping arrays is slow, so it does not serve those that are apart. */
    for (word n = 0; n < count && mode != MID_CALL; n++)
        if (spans[n].spec->group && !spans[n].touched) return NO;
    return YES;
}

static int arrays_suit(Span *spans, word count, word mode) {
    for (Span *span = spans; span < spans + count; span++) {
        int present = measure(span);
        if (present == span->spec->absent || (present && !suits(span, mode))) return NO;
    }
    return !(mode == AT_ENTRY && has_idle_loops(spans, count)) && sharing_suits(spans, count, mode);
}

static void describe(const View *view, word shift, Register *buffer) {
    buffer[DATA].p = view->data;
    for (word dim = 0; dim < view->rank; dim++) {
        buffer[SHAPE + dim].i = view->shape[dim];
        buffer[SHAPE + view->rank + dim].i = view->strides[dim] >> shift;
    }
}
