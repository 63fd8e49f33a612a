/* The register machine that runs plans, as encoded by image.py. Integers are held widened to 64 bits and
   floats as doubles. The GIL is dropped for a kernel and taken again only when Python is next needed. */

enum Op {
    /* On registers. These need no GIL. */
    CONST, MOVE, BLEND, GET_AT, SET_AT, LOAD,
    ADD, SUB, MUL, DIV, MOD, UDIV, UMOD, POWI, AND, OR, XOR, SHL, SHR, USHR, EQ, NE, LT, LE, ULT, ULE,
    FADD, FSUB, FMUL, FDIV, FFLOORDIV, FMOD, FPOWI, FEQ, FNE, FLT, FLE, MATH1, MATH2, FUNCTION,
    WRAP, ROUND32, FROM_INTEGER, TO_INTEGER,
    /* Control. POLL looks for Ctrl-C; RAISE_IF hands a register other than 0 to a function that raises. */
    JUMP, JUMP_UNLESS, POLL, MISS_UNLESS, RAISE_IF, RETURN,
    /* Memory from the pool, kernels, and their clock. */
    TAKE, GIVE, KERNEL, TICK, TOCK,
    /* Ahead of a host call: only hired threads stay, or none. NOTE_BLAS gives the team the time since REST. */
    REST, DISMISS, NOTE_BLAS,
    /* On slots. ADOPT fills a buffer's registers from the array in a slot. */
    BOX, UNBOX, CALL, ITEM, MOVE_OBJECT, COPY_OBJECT, DROP, DROP_SHARED, ADOPT, FETCH
};

#define POLL_PASSES 1024
#define SMALL_FRAME 256

/* `d` is what is set, as a rule. Operands that do not fit are in a table that `c` points to. */
typedef struct {
    word op, d, a, b, c;
} Instruction;
typedef word (*Kernel)(const Register *, void *(*)(word), Team *);
typedef struct {
    /* In a dispatcher's newest image: which of its images ran last. */
    word latest;
    /* How much memory the pools and arenas have gained while it ran. */
    word grown_bytes;
} Usage;
typedef struct {
    Usage *usage;
    word register_count, slot_count, positional_count, keyword_count;
    Object *const *keywords;
    const Binding *entry, *preview;
    const Instruction *code;
    word body; /* where the entry's conditions end */
    const Kernel *kernels;
    word pooled_count;
    const word *pooled;
} Image;

static Object *missed;

static word integer_power(word base, uword exponent, const word *kinds) {
    if (kinds[1] == SIGNED && (word)exponent < 0)
        return base == 1 || (base == -1 && kinds[0] == SIGNED) ? (exponent & 1 ? base : 1) : 0;
    word result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

static double rounded(double value, word kind) { return kind == FLOAT32 ? (float)value : value; }

static double float_power(double base, word exponent, word kind) {
    double result = 1;
    for (uword bits = magnitude(exponent); bits; bits >>= 1, base = rounded(base * base, kind))
        if (bits & 1) result = rounded(result * base, kind);
    return exponent < 0 ? rounded(1 / result, kind) : result;
}

static double float_divmod(double a, double b, word kind, int want_remainder) {
    double remainder = fmod(a, b);
    if (b == 0) return want_remainder ? remainder : rounded(a / b, kind);
    double quotient = rounded(rounded(a - remainder, kind) / b, kind);
    if (remainder == 0)
        remainder = copysign(0, b);
    else if ((b < 0) != (remainder < 0))
        remainder += b, quotient = rounded(quotient - 1, kind);
    if (want_remainder) return rounded(remainder, kind);
    if (quotient == 0) return copysign(0, a / b);
    return rounded(floor(quotient) + (quotient - floor(quotient) > 0.5), kind);
}

static word saturate(double value, const Number *number) {
    if (value != value) return 0;
    if (value <= (double)number->low) return number->low;
    if (value >= (double)(uword)number->high) return number->high;
    return number->kind == SIGNED ? (word)value : (word)(uword)value;
}

/* The table holds kind, item size and rank, then the registers of the indices. Both sides of a choice are
   evaluated here, so a read out of bounds gives zero. */
static Register load(const Register *r, const Register *buffer, word byte, const word *table) {
    Register value = {0};
    word kind = table[0], itemsize = table[1], rank = table[2];
    const char *place = buffer[DATA].p;
    if (!place) return value;
    for (word dim = 0; dim < rank; dim++) {
        if (r[table[3 + dim]].u >= buffer[SHAPE + dim].u) return value;
        place += r[table[3 + dim]].i * buffer[SHAPE + rank + dim].i * itemsize;
    }
    place += byte;
    if (kind == FLOAT32)
        value.f = *(const float *)place;
    else if (kind == BOOL)
        value.i = *place != 0;
    else
        value.i = itemsize == 1   ? *(const signed char *)place
                  : itemsize == 2 ? *(const short *)place
                  : itemsize == 4 ? *(const int *)place
                                  : *(const word *)place;
    return value;
}

static void give(Register *buffer) {
    if (buffer[BLOCK].p) give_block(buffer[BLOCK].p);
    buffer[BLOCK].p = buffer[DATA].p = NULL;
}

/* Find memory for a buffer whose shape is set. */
static int take(Register *buffer, word rank, word itemsize, const word *order) {
    word count = 1, bytes, overflow = 0, empty = 0;
    give(buffer);
    for (word n = rank; n--;) {
        buffer[SHAPE + rank + order[n]].i = count;
        overflow |= __builtin_mul_overflow(count, buffer[SHAPE + order[n]].i, &count);
        empty |= !buffer[SHAPE + order[n]].i;
    }
    overflow |= __builtin_mul_overflow(count, itemsize, &bytes);
    Block *block = overflow && !empty ? NULL : take_block(bytes);
    if (block) buffer[BLOCK].p = block, buffer[DATA].p = block->data;
    return block != NULL;
}

static word launch(Kernel kernel, const Register *r, word count, const word *table, Team *team,
                   Signals *signals) {
    Register arguments[count + 1];
    for (word n = 0; n < count; n++) arguments[n] = r[table[n]];
    arguments[count].p = signals, signals->finished = 0;
    return kernel(arguments, scratch, team);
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

#define D r[at->d]
#define A r[at->a]
#define B r[at->b]
#define TABLE ((const word *)at->c)

typedef struct {
    Team team;
    const Instruction *code, *at;
    const Kernel *kernels;
    Register *r;
    Object **slots;
    Signals signals;
    word passes, started, rested;
    int is_done;
    Object *result;
} Machine;

/* Run from `m->at` up to an instruction that needs Python, or that needs the team to gather or part. */
static void advance(Machine *m) {
    Register *r = m->r;
    for (const Instruction *next = m->at;;) {
        const Instruction *at = next++;
        switch (at->op) {
        case CONST: D.i = at->a; continue;
        case MOVE: D = A; continue;
        case BLEND: D = r[at->c].i ? A : B; continue;
        case GET_AT: D = r[at->a + B.i]; continue;
        case SET_AT: r[at->d + B.i] = A; continue;
        case ADD: D.i = A.i + B.i; continue;
        case SUB: D.i = A.i - B.i; continue;
        case MUL: D.i = A.i * B.i; continue;
        case DIV:
            D.i = B.i == 0 ? 0 : B.i == -1 ? -A.i : A.i / B.i - (A.i % B.i && (A.i ^ B.i) < 0);
            continue;
        case MOD:
            D.i = B.i == 0 || B.i == -1 ? 0 : A.i % B.i + (A.i % B.i && (A.i ^ B.i) < 0 ? B.i : 0);
            continue;
        case UDIV: D.u = B.u ? A.u / B.u : 0; continue;
        case UMOD: D.u = B.u ? A.u % B.u : 0; continue;
        case POWI: D.i = integer_power(A.i, B.u, TABLE); continue;
        case AND: D.i = A.i & B.i; continue;
        case OR: D.i = A.i | B.i; continue;
        case XOR: D.i = A.i ^ B.i; continue;
        case SHL: D.u = B.u < 64 ? A.u << B.u : 0; continue;
        case SHR: D.i = A.i >> (B.u < 64 ? B.u : 63); continue;
        case USHR: D.u = B.u < 64 ? A.u >> B.u : 0; continue;
        case EQ: D.i = A.i == B.i; continue;
        case NE: D.i = A.i != B.i; continue;
        case LT: D.i = A.i < B.i; continue;
        case LE: D.i = A.i <= B.i; continue;
        case ULT: D.i = A.u < B.u; continue;
        case ULE: D.i = A.u <= B.u; continue;
        case FADD: D.f = A.f + B.f; continue;
        case FSUB: D.f = A.f - B.f; continue;
        case FMUL: D.f = A.f * B.f; continue;
        case FDIV: D.f = A.f / B.f; continue;
        case FFLOORDIV:
        case FMOD: D.f = float_divmod(A.f, B.f, at->c, at->op == FMOD); continue;
        case FPOWI: D.f = float_power(A.f, B.i, at->c); continue;
        case FEQ: D.i = A.f == B.f; continue;
        case FNE: D.i = A.f != B.f; continue;
        case FLT: D.i = A.f < B.f; continue;
        case FLE: D.i = A.f <= B.f; continue;
        case MATH1: D.f = ((double (*)(double))at->c)(A.f); continue;
        case MATH2: D.f = ((double (*)(double, double))at->c)(A.f, B.f); continue;
        case FUNCTION: m->kernels[at->c]((Register[]){{.p = &D}, A, B}, scratch, NULL); continue;
        case WRAP:
            D.i = at->c == SIGNED ? (word)(A.u << at->b) >> at->b : (word)(A.u << at->b >> at->b);
            continue;
        case ROUND32: D.f = (float)A.f; continue;
        case FROM_INTEGER:
            if (at->c == FLOAT32)
                D.f = at->b == UNSIGNED ? (float)A.u : (float)A.i;
            else
                D.f = at->b == UNSIGNED ? (double)A.u : (double)A.i;
            continue;
        case TO_INTEGER: D.i = saturate(A.f, (const Number *)at->c); continue;
        case LOAD: D = load(r, &A, at->b, TABLE); continue;
        case JUMP: next = m->code + at->d; continue;
        case JUMP_UNLESS:
            if (!A.i) next = m->code + at->d;
            continue;
        case MISS_UNLESS:
            if (A.i) continue;
            break;
        case RAISE_IF:
            if (!A.i) continue;
            break;
        case TAKE:
            if (take(&D, at->a, at->b, TABLE)) continue;
            break;
        case GIVE: give(&D); continue;
        case TICK: m->started = now(); continue;
        case TOCK: ((word *)at->c)[0]++, ((word *)at->c)[1] += now() - m->started; continue;
        case KERNEL:
            if (m->team.convene && !m->team.takes_jobs && may_spin) break;
            if (!m->signals.thread) m->signals.thread = PyEval_SaveThread();
            D.i = launch(m->kernels[at->a], r, at->b, TABLE, &m->team, &m->signals);
            m->passes = 0;
            continue;
        case REST:
        case DISMISS:
            if (m->team.threads && !m->team.hired) break;
            if (at->op == DISMISS) let_go(&m->team);
            if (at->op == REST) m->rested = now();
            m->team.convene = NULL;
            continue;
        case NOTE_BLAS: note_blas(&m->team, m->rested ? now() - m->rested : 0); continue;
        case MOVE_OBJECT: m->slots[at->d] = m->slots[at->a], m->slots[at->a] = NULL; continue;
        case POLL:
            if (m->passes-- > 0) continue;
            m->passes = POLL_PASSES;
            if (!is_due(&m->signals)) continue;
        }
        m->at = at;
        return;
    }
}

/* Run to the end and give the result, or stop where the team is to gather or part. */
static Object *proceed(Machine *m) {
    Register *r = m->r;
    Object **slots = m->slots;
    for (m->is_done = 1;; m->at++) {
        advance(m);
        if (m->at->op == KERNEL || m->at->op == REST || m->at->op == DISMISS) return m->is_done = 0, NULL;
        if (m->signals.thread) PyEval_RestoreThread(m->signals.thread), m->signals.thread = NULL;
        const Instruction *at = m->at;
        Object *made = NULL;
        switch (at->op) {
        case MISS_UNLESS: return owned(missed);
        case TAKE: return PyErr_NoMemory();
        case POLL:
            if (PyErr_CheckSignals()) return NULL;
            m->signals.thread = PyEval_SaveThread();
            continue;
        case RAISE_IF:
            if (m->signals.status) return NULL;
            if ((made = PyLong_FromLong(A.i)))
                Py_DecRef(PyObject_CallFunctionObjArgs((Object *)at->c, made, NULL));
            Py_DecRef(made);
            return NULL;
        case UNBOX:
            if (!unbox(slots[at->a], (const Number *)at->c, &D)) return NULL;
            continue;
        case DROP: put(&slots[at->d], NULL); continue;
        case DROP_SHARED:
            /* Only the usual header holds a plain reference count. */
            if (slots[at->d] && (HEAD_WORDS != 2 || (unsigned)slots[at->d]->counts[0] != 1))
                put(&slots[at->d], NULL);
            continue;
        case ADOPT: describe((const Array *)slots[at->a], at->b, &D); continue;
        case RETURN: return owned(at->a >= 0 && slots[at->a] ? slots[at->a] : &_Py_NoneStruct);
        case FETCH: {
            const Binding *binding = (const Binding *)at->d;
            int outcome = bind(binding, r, slots);
            if (outcome == NO)
                outcome = accept(binding, call((Object *)at->a, slots, at->b, TABLE), r, slots, &m->kernels);
            if (outcome != YES) return NULL;
            continue;
        }
        case BOX: made = box(at->c, A, B); break;
        case CALL:
            made = call((Object *)at->a, slots, at->b, TABLE);
            m->passes = 0;
            break;
        case ITEM: made = PySequence_GetItem(slots[at->a], at->b); break;
        case COPY_OBJECT: made = owned(slots[at->a]); break;
        }
        if (!made) return NULL;
        put(&slots[at->d], made);
    }
}

static void take_part(void *machine, word thread, word threads) {
    Machine *m = machine;
    if (thread) {
        follow(&m->team, thread);
        return;
    }
    m->team.threads = threads, m->team.takes_jobs = 1;
    m->result = proceed(m);
    post(&m->team, NULL, NULL, 0);
}

static Object *execute(const Image *image, word start, Register *r, Object **slots) {
    Machine machine, *m = &machine;
    m->code = image->code, m->at = m->code + start, m->kernels = image->kernels, m->r = r, m->slots = slots;
    m->signals = (Signals){poll_in_kernel, finish_share, pthread_self()};
    m->passes = POLL_PASSES, m->started = m->rested = m->team.is_crowded = 0;
    do {
        reset_team(&m->team);
        m->result = proceed(m);
        if (!m->is_done) m->team.convene(take_part, m);
    } while (!m->is_done);
    let_go(&m->team);
    return m->result;
}

/* The arguments go into the first slots. */
static int unpack(const Image *image, Object *args, Object *kwargs, Object **slots) {
    Object *key, *value;
    for (word n = 0; n < image->positional_count; n++) *slots++ = owned(PyTuple_GetItem(args, n));
    for (word n = 0, position = 0; n < image->keyword_count; n++) {
        if (!PyDict_Next(kwargs, &position, &key, &value)) return NO;
        if (key != image->keywords[n] && PyObject_RichCompareBool(key, image->keywords[n], Py_EQ) != YES)
            return swallow();
        *slots++ = owned(value);
    }
    return YES;
}

static Object *run(const Image *image, Object *args, Object *kwargs, Object *given) {
    word size = image->register_count + image->slot_count;
    Register small[SMALL_FRAME];
    Register *r = size <= SMALL_FRAME ? memset(small, 0, size * sizeof *r) : calloc(size, sizeof *r);
    if (!r) return PyErr_NoMemory();
    Object **slots = (Object **)(r + image->register_count), *result = NULL;
    int outcome = unpack(image, args, kwargs, slots);
    if (outcome == YES)
        outcome = given ? install(image->entry, given, r, slots) : bind(image->entry, r, slots);
    if (outcome == YES && image->preview && !given) outcome = bind(image->preview, r, slots);
    word before = begin_run();
    if (outcome == YES)
        result = execute(image, given ? image->body : 0, r, slots);
    else if (outcome == NO && !given)
        result = owned(missed);
    if (!result && !PyErr_Occurred())
        PyErr_SetString(PyExc_SystemError, "Isotach's runtime was given inputs that do not fit the program");
    for (word n = 0; n < image->pooled_count; n++) give(r + image->pooled[n]);
    image->usage->grown_bytes += end_run() - before;
    for (word slot = 0; slot < image->slot_count; slot++) put(&slots[slot], NULL);
    if (r != small) free(r);
    return result;
}

/* Each image is a tuple of its header's bytes and of all that these point to. */
static const Image *image_at(Object *images, word n) {
    return (const Image *)PyBytes_AsString(PyTuple_GetItem(PyTuple_GetItem(images, n), 0));
}

/* dispatch(images, args, kwargs, given=None) runs an image whose binding holds, or returns `missed`. The newest
   comes first. The search starts at the one that ran last, and goes on in the order in which they were made. */
static Object *dispatch(Object *self, Object *const *arguments, word count) {
    Object *images = arguments[0], *args = arguments[1], *kwargs = arguments[2];
    word positional = PyTuple_Size(args), keywords = PyDict_Size(kwargs);
    if (positional < 0 || keywords < 0) return NULL;
    word size = PyTuple_Size(images);
    if (size <= 0) return size ? NULL : owned(missed);
    const Image *newest = image_at(images, 0);
    word n = newest->usage->latest < size ? newest->usage->latest : 0;
    for (word left = size; left--; n = (n ? n : size) - 1) {
        const Image *image = n ? image_at(images, n) : newest;
        if (image->positional_count != positional || image->keyword_count != keywords) continue;
        Object *result = run(image, args, kwargs, count > 3 ? arguments[3] : NULL);
        if (result != missed) return newest->usage->latest = n, result;
        Py_DecRef(result);
    }
    return owned(missed);
}

Object *isotach_start(Object *array_type, Object *equal_function, Object *miss) {
    static MethodDef method = {"dispatch", dispatch, METH_FASTCALL, NULL};
    if (!missed && pthread_key_create(&memory_key, vacate)) return PyErr_NoMemory();
    prepare_for_teams();
    ndarray = owned(array_type), python_equal = owned(equal_function), missed = owned(miss);
    return PyCFunction_NewEx(&method, NULL, NULL);
}
