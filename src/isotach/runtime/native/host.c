/* Python as the core's host, as encoded by host.py. The GIL is dropped for a kernel, and taken again only when
   Python is next needed. */

/* These work on the slots of a frame. ADOPT fills a buffer's descriptor from the array in a slot. */
enum HostOp { BOX, UNBOX, CALL, ITEM, MOVE_OBJECT, COPY_OBJECT, DROP, DROP_SHARED, ADOPT, FETCH };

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
    case DROP_SHARED:
        /* Only the usual header holds a plain reference count. */
        if (slots[at->d] && (HEAD_WORDS != 2 || (unsigned)slots[at->d]->counts[0] != 1)) put(&slots[at->d], NULL);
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
