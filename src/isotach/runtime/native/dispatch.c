/* The extension that Python loads: it finds the variant whose binding holds, and has the core run its plan. */

#include "../core/core.c"
#include "python.h"
#include "binder.c"
#include "host.c"

#define SMALL_FRAME 256

typedef struct {
    /* In a dispatcher's newest variant: which of its variants ran last. */
    word latest;
    /* How much memory the pools and arenas have gained while it ran. */
    word grown_bytes;
} Usage;
typedef struct {
    Bytecode bytecode;
    Usage *usage;
    word slot_count, positional_count, keyword_count;
    Object *const *keywords;
    const Binding *entry, *preview;
    const Instruction *host_code;
    /* For each of the bytecode's failures, a function that raises it. */
    Object *const *failures;
    const Kernel *kernels;
    Timing *timings;
    /* Null, or what to call with the object in a slot, if there is one, however the plan ends. */
    Object *epilogue;
    word epilogue_slot;
} Variant;

static Object *missed;

/* The arguments go into the first slots. */
static int unpack(const Variant *variant, Object *args, Object *kwargs, Object **slots) {
    Object *key, *value;
    for (word n = 0; n < variant->positional_count; n++) *slots++ = owned(PyTuple_GetItem(args, n));
    for (word n = 0, position = 0; n < variant->keyword_count; n++) {
        if (!PyDict_Next(kwargs, &position, &key, &value)) return NO;
        if (key != variant->keywords[n] && PyObject_RichCompareBool(key, variant->keywords[n], Py_EQ) != YES)
            return swallow();
        *slots++ = owned(value);
    }
    return YES;
}

static Object *run_plan(const Variant *variant, word start, Register *r, Object **slots) {
    Frame frame = {
        {run_instruction, run_signal_handlers, drop_gil, variant->kernels, variant->timings},
        variant->host_code,
        slots,
    };
    word before = begin_run();
    Status status = execute(&variant->bytecode, start, r, &frame.host);
    take_gil(&frame);
    variant->usage->grown_bytes += end_run() - before;
    Object *detail;
    switch (status.outcome) {
    case RETURNED: return owned(status.number >= 0 && slots[status.number] ? slots[status.number] : &_Py_NoneStruct);
    case MISSED: return owned(missed);
    case OUT_OF_MEMORY: return PyErr_NoMemory();
    case FAILED:
        if ((detail = PyLong_FromLong(status.detail)))
            Py_DecRef(PyObject_CallFunctionObjArgs(variant->failures[status.number], detail, NULL));
        Py_DecRef(detail);
        return NULL;
    default: return NULL;
    }
}

/* An exception of the epilogue's takes the place of the plan's result or exception. */
static Object *after_epilogue(const Variant *variant, Object *operand, Object *result) {
    Object *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Object *returned = PyObject_CallFunctionObjArgs(variant->epilogue, operand, NULL);
    if (returned) return Py_DecRef(returned), PyErr_Restore(type, value, traceback), result;
    Py_DecRef(type), Py_DecRef(value), Py_DecRef(traceback), Py_DecRef(result);
    return NULL;
}

static Object *run(const Variant *variant, Object *args, Object *kwargs, Object *given) {
    word size = variant->bytecode.register_count + variant->slot_count;
    Register small[SMALL_FRAME];
    Register *r = size <= SMALL_FRAME ? memset(small, 0, size * sizeof *r) : calloc(size, sizeof *r);
    if (!r) return PyErr_NoMemory();
    Object **slots = (Object **)(r + variant->bytecode.register_count), *result = NULL;
    int outcome = unpack(variant, args, kwargs, slots);
    if (outcome == YES)
        outcome = given ? install(variant->entry, given, r, slots) : bind(variant->entry, r, slots);
    if (outcome == YES && variant->preview && !given) outcome = bind(variant->preview, r, slots);
    if (outcome == YES)
        result = run_plan(variant, given ? variant->bytecode.body : 0, r, slots);
    else if (outcome == NO && !given)
        result = owned(missed);
    if (variant->epilogue && slots[variant->epilogue_slot])
        result = after_epilogue(variant, slots[variant->epilogue_slot], result);
    if (!result && !PyErr_Occurred())
        PyErr_SetString(PyExc_SystemError, "Isotach's runtime was given inputs that do not fit the program");
    for (word slot = 0; slot < variant->slot_count; slot++) put(&slots[slot], NULL);
    if (r != small) free(r);
    return result;
}

/* Each variant is a tuple of its header's bytes and of all that these point to. */
static const Variant *variant_at(Object *variants, word n) {
    return (const Variant *)PyBytes_AsString(PyTuple_GetItem(PyTuple_GetItem(variants, n), 0));
}

/* dispatch(variants, args, kwargs, given=None) runs a variant whose binding holds, or returns `missed`. The
   newest comes first. The search starts at the one that ran last, and goes on in the order of their making. */
static Object *dispatch(Object *self, Object *const *arguments, word count) {
    Object *variants = arguments[0], *args = arguments[1], *kwargs = arguments[2];
    word positional = PyTuple_Size(args), keywords = PyDict_Size(kwargs);
    if (positional < 0 || keywords < 0) return NULL;
    word size = PyTuple_Size(variants);
    if (size <= 0) return size ? NULL : owned(missed);
    const Variant *newest = variant_at(variants, 0);
    word n = newest->usage->latest < size ? newest->usage->latest : 0;
    for (word left = size; left--; n = (n ? n : size) - 1) {
        const Variant *variant = n ? variant_at(variants, n) : newest;
        if (variant->positional_count != positional || variant->keyword_count != keywords) continue;
        Object *result = run(variant, args, kwargs, count > 3 ? arguments[3] : NULL);
        if (result != missed) return newest->usage->latest = n, result;
        Py_DecRef(result);
    }
    return owned(missed);
}

void isotach_retire(word grown_bytes) { retire(grown_bytes); }

Object *isotach_start(Object *array_type, Object *equal_function, Object *miss) {
    static MethodDef method = {"dispatch", dispatch, METH_FASTCALL, NULL};
    if (!prepare_core()) return PyErr_NoMemory();
    ndarray = owned(array_type), python_equal = owned(equal_function), missed = owned(miss);
    return PyCFunction_NewEx(&method, NULL, NULL);
}
