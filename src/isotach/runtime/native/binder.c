/* Runs a binding, as encoded by tables.py. It only ever says yes or no: where it says no, binder.py decides
   and words the error. So it may refuse more than that does, but never less. */

enum Step {
    GET_CONSTANT, GET_OBJECT, GET_ATTRIBUTE, GET_ITEM, GET_APPLY,
    TEST_IS, TEST_TYPE, TEST_EQUAL, TEST_LENGTH, TEST_KEYS, TEST_SAME, TEST_DISTINCT, TEST_PREDICATE, TEST_ORDER
};
enum Kind { BOOL, SIGNED, UNSIGNED, FLOAT32, FLOAT64, COMPLEX };
enum Mode { AT_ENTRY, PREVIEW, MID_CALL };
enum { ANY_GROUP = -1 };
enum { RAISED = -1, NO, YES };

typedef union {
    word i;
    uword u;
    double f;
    void *p;
} Register;
/* A buffer is a run of registers: these, then its shape, then its strides in elements. */
enum { BLOCK, DATA, SHAPE };

typedef struct {
    word step, target, operand;
    Object *key;
} Step;
typedef struct {
    word kind, low, high;
} Number;
typedef struct {
    word value, owner, buffer;
    Object *dtype;
    word rank, shift, alignment, written, absent, same_as, group, dense;
    const word *order;
} ArrayInput;
typedef struct {
    word value, target;
    Object *const *types;
    Number number;
} ScalarInput;
typedef struct {
    word value, target;
} ObjectInput;
typedef struct {
    word mode, first_slot, end_slot, step_count, array_count, scalar_count, object_count;
    const Step *steps;
    const ArrayInput *arrays;
    const ScalarInput *scalars;
    const ObjectInput *objects;
} Binding;
typedef struct {
    word low, high, touched;
    const Array *array;
    const ArrayInput *input;
} Span;

static Object *ndarray, *python_equal;

static void put(Object **slot, Object *owned) {
    Object *old = *slot;
    *slot = owned;
    if (old) Py_DecRef(old);
}

static Object *owned(Object *object) {
    Py_IncRef(object);
    return object;
}

/* An Exception only fails the binding. Ctrl-C and the like go on. */
static int swallow(void) {
    if (!PyErr_Occurred()) return NO;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return RAISED;
    PyErr_Clear();
    return NO;
}

static int truth(Object *result) {
    if (!result) return RAISED;
    int holds = PyObject_IsTrue(result);
    Py_DecRef(result);
    return holds;
}

static int equal(Object *value, Object *expected) {
    Object *type = value->type;
    if (value == expected || type != expected->type) return value == expected;
    if (type == &PyLong_Type || type == &PyUnicode_Type)
        return PyObject_RichCompareBool(value, expected, Py_EQ);
    if (type == &PyFloat_Type)
        return (Register){.f = PyFloat_AsDouble(value)}.i == (Register){.f = PyFloat_AsDouble(expected)}.i;
    if (type != &PyTuple_Type)
        return truth(PyObject_CallFunctionObjArgs(python_equal, value, expected, NULL));
    word size = PyTuple_Size(value);
    int holds = size == PyTuple_Size(expected);
    for (word n = 0; n < size && holds == YES; n++)
        holds = equal(PyTuple_GetItem(value, n), PyTuple_GetItem(expected, n));
    return holds;
}

static word magnitude(word value) { return value < 0 ? -value : value; }

/* The table holds the rank, and then each dimension, from the innermost, with whether it is broadcast. */
static int has_order(Object *value, const word *table) {
    const Array *array = (const Array *)value;
    if ((value->type != ndarray && !PyType_IsSubtype(value->type, ndarray)) || array->rank != *table++) return NO;
    int holds = YES;
    for (word n = 0, inner = 0; n < array->rank; n++, table += 2) {
        word length = array->shape[table[0]], step = magnitude(array->strides[table[0]]);
        if (!length) return YES;
        if (length > 1) holds &= step >= inner && table[1] == !step, inner = step;
    }
    return holds;
}

static int run_step(const Step *step, Object **slots) {
    Object *value = step->step == GET_CONSTANT ? step->key : slots[step->operand], *key = step->key, *found;
    if (!value) return NO;
    switch (step->step) {
    case GET_CONSTANT:
    case GET_OBJECT: found = owned(value); break;
    case GET_ATTRIBUTE: found = PyObject_GetAttr(value, key); break;
    case GET_ITEM: found = PyObject_GetItem(value, key); break;
    case GET_APPLY: found = PyObject_CallFunctionObjArgs(key, value, NULL); break;
    case TEST_IS: return value == key;
    case TEST_TYPE: return value->type == key;
    case TEST_EQUAL: return equal(value, key);
    case TEST_LENGTH: return PyObject_Size(value) == step->target;
    case TEST_SAME: return value == slots[step->target];
    case TEST_DISTINCT: return value != slots[step->target];
    case TEST_PREDICATE: return truth(PyObject_CallFunctionObjArgs(key, value, NULL));
    case TEST_ORDER: return has_order(value, (const word *)step->target);
    default: { /* TEST_KEYS */
        if (!(found = PySequence_Tuple(value))) return NO;
        int holds = PyObject_RichCompareBool(found, key, Py_EQ);
        Py_DecRef(found);
        return holds;
    }
    }
    put(&slots[step->target], found);
    return found != NULL;
}

/* Convert a Python number. On failure an exception is set. */
static int unbox(Object *value, const Number *number, Register *target) {
    if (number->kind == BOOL) return (target->i = PyObject_IsTrue(value)) >= 0;
    if (number->kind >= FLOAT32) {
        double real = PyFloat_AsDouble(value);
        target->f = number->kind == FLOAT32 ? (float)real : real;
        return real != -1 || !PyErr_Occurred();
    }
    Object *integer = PyNumber_Long(value);
    if (!integer) return NO;
    target->i = number->kind == SIGNED ? PyLong_AsLong(integer) : (word)PyLong_AsUnsignedLong(integer);
    Py_DecRef(integer);
    if (target->i == -1 && PyErr_Occurred()) return NO;
    if (number->kind == SIGNED ? number->low <= target->i && target->i <= number->high
                               : target->u <= (uword)number->high)
        return YES;
    PyErr_SetString(PyExc_OverflowError, "Python integer out of bounds for its type");
    return NO;
}

/* A dimension's absolute stride, or 0 if it leads to no other element. */
static word step_of(const Array *array, word dim) {
    return array->shape[dim] > 1 ? magnitude(array->strides[dim]) : 0;
}

/* Check type, rank and alignment, and measure the array. An empty one spans nothing. */
static int measure(const ArrayInput *input, Object *value, Span *span) {
    const Array *array = (const Array *)value;
    if (!value || (value->type != ndarray && !PyType_IsSubtype(value->type, ndarray))) return NO;
    if (array->rank != input->rank) return NO;
    if (array->dtype != input->dtype && PyObject_RichCompareBool(array->dtype, input->dtype, Py_EQ) != YES)
        return NO;
    word itemsize = 1L << input->shift, low = (word)array->data, high = low + itemsize, strides = 0;
    *span = (Span){0, 0, 0, array, input};
    for (word dim = 0; dim < input->rank; dim++) {
        if (array->shape[dim] == 0) return YES;
        word reach = array->strides[dim] * (array->shape[dim] - 1);
        if (reach < 0)
            low += reach;
        else
            high += reach;
        strides |= step_of(array, dim);
    }
    span->low = low;
    span->high = high;
    return !((word)array->data & (input->alignment - 1)) && !(strides & (itemsize - 1));
}

static int suits(const Span *span, word mode) {
    const Array *array = span->array;
    const ArrayInput *input = span->input;
    int output = input->written && mode != PREVIEW;
    if (output && (array->flags & (WRITEABLE | WARN_ON_WRITE)) != WRITEABLE) return NO;
    if (span->low == span->high || !input->rank) return YES;
    word reach = 1L << input->shift, last = input->order[input->rank - 1], inner = 0;
    if (array->shape[last] > 1) {
        int dense = array->strides[last] == reach;
        if (dense != input->dense && (input->dense || mode != MID_CALL)) return NO;
    }
    for (word n = input->rank; n--;) {
        word dim = input->order[n], step = step_of(array, dim);
        if (output && array->shape[dim] > 1 && step < reach) return NO;
        if (step && step < inner && mode != MID_CALL) return NO;
        if (step) inner = step;
        reach += step * (array->shape[dim] - 1);
    }
    return YES;
}

static int same_view(const Array *a, const Array *b) {
    for (word dim = 0; dim < a->rank; dim++)
        if (a->shape[dim] != b->shape[dim] || (a->shape[dim] > 1 && a->strides[dim] != b->strides[dim]))
            return NO;
    return a->data == b->data;
}

/* How far a view reaches by its strides below `cut`. The others go into `period`, by greatest common divisor.
 */
static word reach_below(const Span *span, word cut, word *period) {
    word reach = 1L << span->input->shift;
    for (word dim = 0; dim < span->array->rank; dim++) {
        word step = step_of(span->array, dim);
        if (step < cut)
            reach += step * (span->array->shape[dim] - 1);
        else
            for (word rest; step; *period = step, step = rest) rest = *period % step;
    }
    return reach;
}

/* Whether two views repeat with some period, and keep to separate parts of it. `b` starts no lower than `a`.
 */
static int interleaved(const Span *a, const Span *b) {
    for (word n = 0; n < a->array->rank + b->array->rank; n++) {
        word cut = n < a->array->rank ? step_of(a->array, n) : step_of(b->array, n - a->array->rank),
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
        word same_as = spans[n].input->same_as;
        if (same_as >= 0 && !same_view(spans[n].array, spans[same_as].array)) return NO;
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
            if (!(a->input->written || b->input->written) || interleaved(a, b)) continue;
            if (a->input->group == ANY_GROUP || b->input->group == ANY_GROUP) continue;
            if (!a->input->group || a->input->group != b->input->group) return NO;
            a->touched = b->touched = YES;
        }
    /* A variant for overlapping arrays is slow, so it does not serve those that are apart. */
    for (word n = 0; n < count && mode != MID_CALL; n++)
        if (spans[n].input->group && !spans[n].touched) return NO;
    return YES;
}

static int arrays_suit(const Binding *binding, Object **slots) {
    Span spans[binding->array_count + 1];
    for (word n = 0; n < binding->array_count; n++) {
        const ArrayInput *input = &binding->arrays[n];
        int present = measure(input, slots[input->value], &spans[n]);
        if (present == input->absent || (present && !suits(&spans[n], binding->mode))) return NO;
        if (!present) spans[n] = (Span){0, 0, 0, NULL, input};
    }
    return sharing_suits(spans, binding->array_count, binding->mode);
}

static void describe(const Array *array, word shift, Register *buffer) {
    buffer[DATA].p = array->data;
    for (word dim = 0; dim < array->rank; dim++) {
        buffer[SHAPE + dim].i = array->shape[dim];
        buffer[SHAPE + array->rank + dim].i = array->strides[dim] >> shift;
    }
}

/* Move the inputs into the frame: from their slots, or from the tuple `given` that Python has checked. */
static int install(const Binding *binding, Object *given, Register *registers, Object **slots) {
    word next = 0;
    Span span;
    for (word n = 0; n < binding->array_count; n++) {
        const ArrayInput *input = &binding->arrays[n];
        Object *value = given ? PyTuple_GetItem(given, next++) : slots[input->value];
        if (given && !measure(input, value, &span)) return NO;
        put(&slots[input->owner], owned(value));
        describe((const Array *)value, input->shift, registers + input->buffer);
    }
    for (word n = 0; n < binding->scalar_count; n++) {
        const ScalarInput *input = &binding->scalars[n];
        Object *value = given ? PyTuple_GetItem(given, next++) : slots[input->value];
        for (Object *const *type = input->types; !given && *type != value->type; type++)
            if (!*type) return NO;
        if (!value || !unbox(value, &input->number, &registers[input->target])) return NO;
    }
    for (word n = 0; n < binding->object_count; n++) {
        const ObjectInput *input = &binding->objects[n];
        put(&slots[input->target], owned(given ? PyTuple_GetItem(given, next++) : slots[input->value]));
    }
    return YES;
}

static int bind(const Binding *binding, Register *registers, Object **slots) {
    int outcome = YES;
    for (word n = 0; n < binding->step_count && outcome == YES; n++)
        if (run_step(&binding->steps[n], slots) != YES) {
            outcome = swallow();
            if (outcome == NO && binding->mode == PREVIEW) outcome = YES;
        }
    if (outcome == YES && !(arrays_suit(binding, slots) &&
                            (binding->mode == PREVIEW || install(binding, NULL, registers, slots))))
        outcome = swallow();
    for (word slot = binding->first_slot; slot < binding->end_slot; slot++) put(&slots[slot], NULL);
    return outcome;
}
