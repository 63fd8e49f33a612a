/* Runs a binding, as encoded by tables.py. It only ever says yes or no: where it says no, binder.py decides
   and words the error. So it may refuse more than that does, but never less. */

enum BindingOp {
    GET_CONSTANT, GET_OBJECT, GET_ATTRIBUTE, GET_ITEM, GET_APPLY,
    TEST_IS, TEST_TYPE, TEST_EQUAL, TEST_LENGTH, TEST_KEYS, TEST_SAME, TEST_DISTINCT, TEST_PREDICATE, TEST_ORDER
};
enum { RAISED = -1 };

typedef struct {
    word op, target, operand;
    Object *key;
} BindingStep;
typedef struct {
    word kind, low, high;
} Number;
typedef struct {
    word value, is_sighted, owner, buffer;
    Object *dtype;
    ArraySpec spec;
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
    const BindingStep *steps;
    const ArrayInput *arrays;
    const ScalarInput *scalars;
    const ObjectInput *objects;
} Binding;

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

/* A value that a back end's viewer has sighted may be a tuple that starts with the address of a record. */
static const Array *array_of(Object *value, word is_sighted) {
    if (!value) return NULL;
    if (is_sighted && value->type == &PyTuple_Type) return (const Array *)PyLong_AsLong(PyTuple_GetItem(value, 0));
    return value->type == ndarray || PyType_IsSubtype(value->type, ndarray) ? (const Array *)value : NULL;
}

/* The table holds whether the value is sighted, the rank, and then each dimension, from the innermost, with
   whether it is broadcast. */
static int has_order(Object *value, const word *table) {
    const Array *found = array_of(value, *table++);
    if (!found || found->view.rank != *table++) return NO;
    const View *array = &found->view;
    int holds = YES;
    for (word n = 0, inner = 0; n < array->rank; n++, table += 2) {
        word length = array->shape[table[0]], step = magnitude(array->strides[table[0]]);
        if (!length) return YES;
        if (length > 1) holds &= step >= inner && table[1] == !step, inner = step;
    }
    return holds;
}

static int run_step(const BindingStep *step, Object **slots) {
    Object *value = step->op == GET_CONSTANT ? step->key : slots[step->operand], *key = step->key, *found;
    if (!value) return NO;
    switch (step->op) {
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

/* The view of an array that has the input's elements, or null. */
static const View *view_of(const ArrayInput *input, Object *value) {
    const Array *array = array_of(value, input->is_sighted);
    if (!array) return NULL;
    int is_typed = array->dtype == input->dtype || PyObject_RichCompareBool(array->dtype, input->dtype, Py_EQ) == YES;
    return is_typed ? &array->view : NULL;
}

static int inputs_suit(const Binding *binding, Object **slots) {
    Span spans[binding->array_count + 1];
    for (word n = 0; n < binding->array_count; n++) {
        const ArrayInput *input = &binding->arrays[n];
        const Array *array = array_of(slots[input->value], input->is_sighted);
        spans[n] = (Span){view_of(input, slots[input->value]), &input->spec};
        int is_output = spans[n].view && input->spec.written == YES && binding->mode != PREVIEW;
        if (is_output && (array->flags & (WRITEABLE | WARN_ON_WRITE)) != WRITEABLE) return NO;
    }
    return arrays_suit(spans, binding->array_count, binding->mode);
}

/* Move the inputs into the frame: from their slots, or from the tuple `given` that Python has checked. */
static int install(const Binding *binding, Object *given, Register *registers, Object **slots) {
    word next = 0;
    for (word n = 0; n < binding->array_count; n++) {
        const ArrayInput *input = &binding->arrays[n];
        Object *value = given ? PyTuple_GetItem(given, next++) : slots[input->value];
        if (given && !measure(&(Span){view_of(input, value), &input->spec})) return NO;
        put(&slots[input->owner], owned(value));
        describe(&array_of(value, input->is_sighted)->view, input->spec.shift, registers + input->buffer);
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
    if (outcome == YES && !(inputs_suit(binding, slots) &&
                            (binding->mode == PREVIEW || install(binding, NULL, registers, slots))))
        outcome = swallow();
    for (word slot = binding->first_slot; slot < binding->end_slot; slot++) put(&slots[slot], NULL);
    return outcome;
}
