/* The register machine that runs a plan's bytecode, as encoded by native/statements.py. */

enum Op {
    CONST, MOVE, BLEND, GET_AT, SET_AT, LOAD, FUNCTION,
    /* The IR's primitive operations, after the kind of their operands: any integer, unsigned, boolean, */
    /* float. ir/definitions.py has all others in terms of these. */
    I_ADD, I_SUB, I_MUL, I_NEG, I_QUOTIENT, I_REMAINDER, I_LEAST, I_MOST, I_EQ, I_NE, I_LT, I_LE,
    I_AND, I_OR, I_XOR, I_NOT, I_SHIFT_LEFT, I_SHIFT_RIGHT,
    U_QUOTIENT, U_LEAST, U_MOST, U_LT, U_LE, U_SHIFT_RIGHT, B_NOT,
    F_ADD, F_SUB, F_MUL, F_DIV, F_NEG, F_ABS, F_LEAST, F_MOST, F_EQ, F_NE, F_LT, F_LE, F_SIGNBIT,
    F_SQRT, F_FLOOR, F_CEIL, F_TRUNC, F_RINT, F_COPYSIGN, F_FMOD,
    WRAP, ROUND32, FROM_INTEGER, TO_INTEGER,
    JUMP, JUMP_UNLESS, POLL, MISS_UNLESS, FAIL_IF, RETURN,
    /* Memory from the pool, kernels, and their clock. */
    TAKE, GIVE, KERNEL, TICK, TOCK,
    /* Ahead of a host call: only spawned threads stay, or none. NOTE_BLAS gives the team the time since REST. */
    REST, DISMISS, NOTE_BLAS, HOST
};

#define POLL_ITERATIONS 1024

/* `d` is what is set, as a rule. Operands that do not fit are in a table, which starts at `tables[c]`. */
typedef struct {
    word op, d, a, b, c;
} Instruction;
/* Neither array holds an address, so both can be printed as constants. */
typedef struct {
    const Instruction *code;
    const word *tables;
    word register_count;
    /* Where the conditions on sizes and scalars end. */
    word body;
    /* A table of the buffers that take their memory from the pool. */
    word pooled, pooled_count;
} Bytecode;

typedef struct {
    enum {
        RETURNED, /* `number` is RETURN's operand, which is the host's to choose */
        MISSED,   /* a condition does not hold, and nothing has been written */
        FAILED,   /* `number` is that of the failure, and `detail` the kernel's result or what else was tested */
        OUT_OF_MEMORY,
        STOPPED,  /* by the host */
        PAUSED    /* so that the team can gather or part; the host never sees this */
    } outcome;
    word number, detail;
} Status;

typedef struct {
    Team team;
    const Bytecode *bytecode;
    const Instruction *at;
    Register *r;
    Signals signals;
    word iterations, started, rested;
    Status status;
} Machine;

/* The table holds kind, item size and rank, then the registers of the indices. Both sides of a choice are
   evaluated here, so a read out of bounds gives zero. */
static Register load(const Register *r, const Register *buffer, word byte, const word *table) {
    Register value = {0};
    word kind = table[0], itemsize = table[1], rank = table[2];
    const char *address = buffer[DATA].p;
    if (!address) return value;
    for (word dim = 0; dim < rank; dim++) {
        if (r[table[3 + dim]].u >= buffer[SHAPE + dim].u) return value;
        address += r[table[3 + dim]].i * buffer[SHAPE + rank + dim].i * itemsize;
    }
    address += byte;
    if (kind == FLOAT32)
        value.f = *(const float *)address;
    else if (kind == BOOL)
        value.i = *address != 0;
    else
        value.i = itemsize == 1   ? *(const signed char *)address
                  : itemsize == 2 ? *(const short *)address
                  : itemsize == 4 ? *(const int *)address
                                  : *(const word *)address;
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

#define D r[at->d]
#define A r[at->a]
#define B r[at->b]
#define TABLE (m->bytecode->tables + at->c)

static Status advance(Machine *m) {
    Register *r = m->r;
    Host *host = m->signals.host;
    for (const Instruction *next = m->at;;) {
        const Instruction *at = next++;
        switch (at->op) {
        case CONST: D.i = at->a; continue;
        case MOVE: D = A; continue;
        case BLEND: D = r[at->c].i ? A : B; continue;
        case GET_AT: D = r[at->a + B.i]; continue;
        case SET_AT: r[at->d + B.i] = A; continue;
        case LOAD: D = load(r, &A, at->b, TABLE); continue;
        case FUNCTION: host->kernels[at->c]((Register[]){{.p = &D}, A, B}, scratch, NULL); continue;
        case I_ADD: D.u = A.u + B.u; continue;
        case I_SUB: D.u = A.u - B.u; continue;
        case I_MUL: D.u = A.u * B.u; continue;
        case I_NEG: D.u = -A.u; continue;
        case I_QUOTIENT: D.i = A.i / B.i; continue;
        case I_REMAINDER: D.i = A.i % B.i; continue;
        case I_LEAST: D = A.i < B.i ? A : B; continue;
        case I_MOST: D = A.i > B.i ? A : B; continue;
        case I_EQ: D.i = A.i == B.i; continue;
        case I_NE: D.i = A.i != B.i; continue;
        case I_LT: D.i = A.i < B.i; continue;
        case I_LE: D.i = A.i <= B.i; continue;
        case I_AND: D.i = A.i & B.i; continue;
        case I_OR: D.i = A.i | B.i; continue;
        case I_XOR: D.i = A.i ^ B.i; continue;
        case I_NOT: D.i = ~A.i; continue;
        case I_SHIFT_LEFT: D.u = A.u << B.u; continue;
        case I_SHIFT_RIGHT: D.i = A.i >> B.u; continue;
        case U_QUOTIENT: D.u = A.u / B.u; continue;
        case U_LEAST: D = A.u < B.u ? A : B; continue;
        case U_MOST: D = A.u > B.u ? A : B; continue;
        case U_LT: D.i = A.u < B.u; continue;
        case U_LE: D.i = A.u <= B.u; continue;
        case U_SHIFT_RIGHT: D.u = A.u >> B.u; continue;
        case B_NOT: D.i = !A.i; continue;
        case F_ADD: D.f = A.f + B.f; continue;
        case F_SUB: D.f = A.f - B.f; continue;
        case F_MUL: D.f = A.f * B.f; continue;
        case F_DIV: D.f = A.f / B.f; continue;
        case F_NEG: D.f = -A.f; continue;
        case F_ABS: D.f = fabs(A.f); continue;
        case F_LEAST: D = A.f < B.f ? A : B; continue;
        case F_MOST: D = A.f > B.f ? A : B; continue;
        case F_EQ: D.i = A.f == B.f; continue;
        case F_NE: D.i = A.f != B.f; continue;
        case F_LT: D.i = A.f < B.f; continue;
        case F_LE: D.i = A.f <= B.f; continue;
        case F_SIGNBIT: D.i = A.i < 0; continue;
        case F_SQRT: D.f = sqrt(A.f); continue;
        case F_FLOOR: D.f = floor(A.f); continue;
        case F_CEIL: D.f = ceil(A.f); continue;
        case F_TRUNC: D.f = trunc(A.f); continue;
        case F_RINT: D.f = rint(A.f); continue;
        case F_COPYSIGN: D.f = copysign(A.f, B.f); continue;
        case F_FMOD: D.f = fmod(A.f, B.f); continue;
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
        case TO_INTEGER: D.i = at->c == UNSIGNED ? (word)(uword)A.f : (word)A.f; continue;
        case JUMP: next = m->bytecode->code + at->d; continue;
        case JUMP_UNLESS:
            if (!A.i) next = m->bytecode->code + at->d;
            continue;
        case POLL:
            if (m->iterations-- <= 0) {
                m->iterations = POLL_ITERATIONS;
                if (is_due(&m->signals) && host->is_interrupted(host)) return (Status){STOPPED};
            }
            /* Jumps unless the host has been asked since the loop last came here. */
            if (A.i == m->signals.polls) next = m->bytecode->code + at->d;
            A.i = m->signals.polls;
            continue;
        case MISS_UNLESS:
            if (!A.i) return (Status){MISSED};
            continue;
        case FAIL_IF:
            if (A.i) return (Status){m->signals.status ? STOPPED : FAILED, at->b, A.i};
            continue;
        case RETURN: return (Status){RETURNED, at->a};
        case TAKE:
            if (!take(&D, at->a, at->b, TABLE)) return (Status){OUT_OF_MEMORY};
            continue;
        case GIVE: give(&D); continue;
        case KERNEL:
            if (m->team.convene && !m->team.takes_jobs && may_spin) break;
            host->before_kernel(host);
            D.i = launch(host->kernels[at->a], r, at->b, TABLE, &m->team, &m->signals);
            m->iterations = 0;
            continue;
        case TICK: m->started = now(); continue;
        case TOCK:
            host->timings[at->a].calls++;
            host->timings[at->a].nanoseconds += now() - m->started;
            continue;
        case REST:
        case DISMISS:
            if (m->team.threads && !m->team.spawned) break;
            if (at->op == DISMISS) join_spawned(&m->team);
            if (at->op == REST) m->rested = now();
            m->team.convene = NULL, m->iterations = 0;
            continue;
        case NOTE_BLAS: note_blas(&m->team, m->rested ? now() - m->rested : 0); continue;
        case HOST:
            if (!host->call(host, at->a, r)) return (Status){STOPPED};
            continue;
        }
        m->at = at;
        return (Status){PAUSED};
    }
}

#undef D
#undef A
#undef B
#undef TABLE

static void take_part(void *machine, word thread, word threads) {
    Machine *m = machine;
    if (thread) {
        follow(&m->team, thread);
        return;
    }
    m->team.threads = threads, m->team.takes_jobs = 1;
    m->status = advance(m);
    post(&m->team, NULL, NULL, 0);
}

/* Run from `start`, which is 0, or the bytecode's `body` if the host has tested the conditions. */
static Status execute(const Bytecode *bytecode, word start, Register *registers, Host *host) {
    Machine machine, *m = &machine;
    m->bytecode = bytecode, m->at = bytecode->code + start, m->r = registers;
    m->signals = (Signals){poll_in_kernel, finish_share, host, pthread_self()};
    m->iterations = POLL_ITERATIONS, m->started = m->rested = m->team.is_oversubscribed = 0;
    do {
        reset_team(&m->team);
        m->status = advance(m);
        if (m->status.outcome == PAUSED) m->team.convene(take_part, m);
    } while (m->status.outcome == PAUSED);
    join_spawned(&m->team);
    for (word n = 0; n < bytecode->pooled_count; n++) give(registers + bytecode->tables[bytecode->pooled + n]);
    return m->status;
}
