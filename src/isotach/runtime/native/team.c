/* A team of threads that stays together from one kernel of a plan to the next. OpenMP starts it, and so still
   decides its size and where it runs; but each of OpenMP's own forks and barriers costs a system call. */

#define SPINS 4000
#define YIELDS 4000
#define NAP_NANOSECONDS 50000

typedef struct Team Team;
typedef word (*Share)(const void *arguments, void *(*scratch)(word), char **common, Team *, word thread,
                      word threads, word phase);
typedef struct {
    _Alignas(2 * LINE) uword value;
} Counter;
struct Team {
    /* Kernels see these four. `threads` is 0 until the team stands, and `convene` null until one forks. */
    word threads;
    word (*run)(Team *, Share, const void *arguments, word phases);
    void (*meet)(Team *);
    void (*convene)(void (*member)(void *, word thread, word threads), void *);
    /* The present job; a null `share` dismisses the team. */
    _Alignas(2 * LINE) uword posted;
    Share share;
    const void *arguments;
    word phases, failure;
    char *common;
    Counter arrived, finished;
};

static int may_spin;

/* Spinning gives way to yielding and then to sleeping, for when threads outnumber cores or work is serial. */
static void await(const uword *counter, uword least) {
    for (word tries = 0; __atomic_load_n(counter, __ATOMIC_ACQUIRE) < least; tries++) {
        if (tries >= SPINS + YIELDS)
            nanosleep(&(Time){0, NAP_NANOSECONDS}, NULL);
        else if (tries >= SPINS)
            sched_yield();
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
}

static void meet(Team *team) {
    uword before = __atomic_fetch_add(&team->arrived.value, 1, __ATOMIC_ACQ_REL);
    await(&team->arrived.value, before - before % team->threads + team->threads);
}

static void do_share(Team *team, word thread) {
    for (word phase = 0; phase < team->phases; phase++) {
        if (phase) meet(team);
        word mine = team->share(team->arguments, scratch, &team->common, team, thread, team->threads, phase);
        word seen = 0;
        while (mine && (!seen || mine < seen) &&
               !__atomic_compare_exchange_n(&team->failure, &seen, mine, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            continue;
    }
}

static void post(Team *team, Share share, const void *arguments, word phases) {
    team->share = share, team->arguments = arguments, team->phases = phases;
    team->failure = 0, team->common = NULL;
    __atomic_store_n(&team->posted, team->posted + 1, __ATOMIC_RELEASE);
}

static word run_job(Team *team, Share share, const void *arguments, word phases) {
    post(team, share, arguments, phases);
    do_share(team, 0);
    await(&team->finished.value, team->posted * (team->threads - 1));
    return team->failure;
}

static void follow(Team *team, word thread) {
    for (uword job = 1; await(&team->posted, job), team->share; job++) {
        do_share(team, thread);
        __atomic_fetch_add(&team->finished.value, 1, __ATOMIC_RELEASE);
    }
}

static void reset_team(Team *team) {
    team->threads = 0, team->run = run_job, team->meet = meet, team->convene = NULL;
    team->posted = team->arrived.value = team->finished.value = 0;
}

/* Users who have asked OpenMP not to spin get its forks and barriers alone. */
static void read_wait_policy(void) {
    const char *policy = getenv("OMP_WAIT_POLICY"), *count = getenv("GOMP_SPINCOUNT");
    may_spin = !(policy && !strcasecmp(policy, "passive")) && !(count && *count == '0');
}
