/* Lets Ctrl-C end a kernel that holds a `while`, which may never end by itself. Only the calling thread may ask
   the host, so it does that for all, also once its own share is done. */

#define POLL_NANOSECONDS 50000000
#define NAP_NANOSECONDS 200000
#define INTERRUPTED (-2)

typedef struct Signals Signals;
struct Signals {
    /* Kernels see these two. Each gives 0, or INTERRUPTED once the host has said so. */
    word (*poll)(Signals *);
    word (*finish)(Signals *, word thread, word threads, word phase);
    Host *host;
    pthread_t caller;
    word next_poll, polls, status;
    /* How many shares of the present kernel the other threads have finished. */
    word finished;
};

static int is_due(Signals *signals) {
    word time = now();
    if (!signals->next_poll) signals->next_poll = time + POLL_NANOSECONDS;
    if (time < signals->next_poll) return 0;
    signals->next_poll = 0, signals->polls++;
    return 1;
}

static word poll_in_kernel(Signals *signals) {
    Memory *memory;
    int is_caller = pthread_equal(pthread_self(), signals->caller);
    if (is_caller && !signals->status && is_due(signals) && (memory = own_memory())) {
        /* The host's signal handler may call a program, which must not get this kernel's arena. */
        void *arena = memory->arena;
        word bytes = memory->arena_bytes;
        memory->arena = NULL;
        if (signals->host->is_interrupted(signals->host))
            __atomic_store_n(&signals->status, INTERRUPTED, __ATOMIC_RELAXED);
        free(memory->arena);
        memory->arena = arena, memory->arena_bytes = bytes;
    }
    return __atomic_load_n(&signals->status, __ATOMIC_RELAXED);
}

/* The caller waits here for the others, since it could not poll in a barrier. */
static word finish_share(Signals *signals, word thread, word threads, word phase) {
    if (thread) return __atomic_fetch_add(&signals->finished, 1, __ATOMIC_RELAXED), 0;
    word goal = (phase + 1) * (threads - 1), since = 0;
    for (word tries = 0; __atomic_load_n(&signals->finished, __ATOMIC_RELAXED) < goal; tries++) {
        if (tries < (may_spin ? SPINS : 0)) {
            relax();
            continue;
        }
        since = since ? since : now();
        if (now() - since < 20 * NAP_NANOSECONDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL);
        poll_in_kernel(signals);
    }
    return signals->status;
}
