/* Python as the core's host, as encoded by host.py. The GIL is dropped for a kernel, and taken again only when
   Python is next needed. */

/* These work on the slots of a frame. ADOPT fills a buffer's descriptor from the array in a slot.
   DROP_UNFIT empties a slot unless its array can serve as a new one, and says in a register whether it did. */
enum HostOp { BOX, UNBOX, CALL, ITEM, MOVE_OBJECT, COPY_OBJECT, DROP, DROP_UNFIT, ADOPT, FETCH };

typedef struct {
    Host host;
    /* What each of the bytecode's HOST instructions stands for. Operands may be addresses. */
    const Instruction *code;
    Object **slots;
    void *thread; /* Python's, while the GIL is dropped */
} Frame;

static void drop_gil(Host *host) {
    Frame *frame = (Frame *)host;
    if (!frame->thread) frame->thread = PyEval_SaveThread();
}

static void take_gil(Frame *frame) {
    if (frame->thread) PyEval_RestoreThread(frame->thread);
    frame->thread = NULL;
}

static int run_signal_handlers(Host *host) {
    take_gil((Frame *)host);
    int has_raised = PyErr_CheckSignals() != 0;
    drop_gil(host);
    return has_raised;
}

static Object *box(word kind, Register value, Register imaginary) {
    if (kind == COMPLEX) return PyComplex_FromDoubles(value.f, imaginary.f);
    if (kind >= FLOAT32) return PyFloat_FromDouble(value.f);
    return kind == BOOL     ? PyBool_FromLong(value.i)
           : kind == SIGNED ? PyLong_FromLong(value.i)
                            : PyLong_FromUnsignedLong(value.u);
}

static Object *call(Object *function, Object **slots, word count, const word *table) {
    Object *arguments = PyTuple_New(count);
    if (!arguments) return NULL;
    for (word n = 0; n < count; n++)
        PyTuple_SetItem(arguments, n, owned(slots[table[n]] ? slots[table[n]] : &_Py_NoneStruct));
    Object *result = PyObject_CallObject(function, arguments);
    Py_DecRef(arguments);
    return result;
}

/* Whether nothing else refers to the array, and it has the wanted form. The table holds the size of an item, the
   rank, and then each dimension, from the innermost, with the register of its length. */
static int is_as_new(const Array *array, Object *dtype, const word *table, const Register *r) {
    /* Only the usual header holds a plain reference count. */
    if (!array || HEAD_WORDS != 2 || (unsigned)array->head.counts[0] != 1 || array->head.type != ndarray) return NO;
    if (array->dtype != dtype || array->weak_references) return NO;
    if (~array->flags & (OWNS_DATA | ALIGNED | WRITEABLE)) return NO;
    word step = *table++;
    if (array->view.rank != *table++) return NO;
    for (word n = 0; n < array->view.rank; n++, table += 2) {
        word length = array->view.shape[table[0]];
        if (length != r[table[1]].i || array->view.strides[table[0]] != step) return NO;
        step *= length;
    }
    return YES;
}

/* Take over what Python's binder found: the inputs, and the address of other kernels if they need those. */
static int accept(const Binding *binding, Object *answer, Register *r, Object **slots,
                  const Kernel **kernels) {
    if (!answer) return NO;
    word others = PyLong_AsLong(PyTuple_GetItem(answer, 1));
    if (others) *kernels = (const Kernel *)others;
    int outcome = install(binding, PyTuple_GetItem(answer, 0), r, slots);
    Py_DecRef(answer);
    return outcome;
}

static int run_instruction(Host *host, word number, Register *r) {
    Frame *frame = (Frame *)host;
    const Instruction *at = frame->code + number;
    const word *table = (const word *)at->c;
    Object **slots = frame->slots, *made = NULL;
    if (at->op != MOVE_OBJECT) take_gil(frame);
    switch (at->op) {
    case MOVE_OBJECT: slots[at->d] = slots[at->a], slots[at->a] = NULL; return YES;
    case UNBOX: return unbox(slots[at->a], (const Number *)table, r + at->d);
    case DROP: put(&slots[at->d], NULL); return YES;
    case DROP_UNFIT:
        r[at->d].i = !is_as_new((const Array *)slots[at->a], (Object *)at->b, table, r);
        if (r[at->d].i) put(&slots[at->a], NULL);
        return YES;
    case ADOPT: describe(&((const Array *)slots[at->a])->view, at->b, r + at->d); return YES;
    case FETCH: {
        const Binding *binding = (const Binding *)at->d;
        int outcome = bind(binding, r, slots);
        if (outcome != NO) return outcome == YES;
        return accept(binding, call((Object *)at->a, slots, at->b, table), r, slots, &host->kernels);
    }
    case BOX: made = box(at->c, r[at->a], r[at->b]); break;
    case CALL: made = call((Object *)at->a, slots, at->b, table); break;
    case ITEM: made = PySequence_GetItem(slots[at->a], at->b); break;
    case COPY_OBJECT: made = owned(slots[at->a]); break;
    }
    if (made) put(&slots[at->d], made);
    return made != NULL;
}
