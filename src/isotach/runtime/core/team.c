/* A team of threads that stays together from one kernel of a plan to the next. OpenMP starts it, and so still
   decides its size and where it runs; but each of OpenMP's own forks and barriers costs a system call.

   OpenMP's idle threads also spin without yielding. Beside a BLAS with threads of its own, that costs a time
   slice at every turn. A plan that keeps such a BLAS busy is oversubscribed: it spawns plain threads, which
   sleep. */

#define SPINS 4000
#define YIELDS 4000
#define SPINS_OVERSUBSCRIBED 100
/* The least work, as kernels estimate it, that repays calling on a team, and waking an oversubscribed one. */
#define WORTH_TEAM 2.5e4
#define WORTH_WAKING 1e6
/* A shorter call of BLAS has not used its threads. */
#define BUSY_BLAS_NANOSECONDS 50000

typedef word (*Share)(const void *arguments, void *(*scratch)(word), char **common, Team *, word thread,
                      word threads, word phase);
typedef struct {
    Team *team;
    word thread;
    pthread_t handle;
} Worker;
typedef struct {
    _Alignas(2 * LINE) uword value;
} Counter;
struct Team {
    /* Kernels see these four. One that forks by itself leaves `convene`, which starts a team in OpenMP. */
    word takes_jobs;
    word (*run)(Team *, Share, const void *arguments, word phases, double work, word most_threads);
    void (*meet)(Team *);
    void (*convene)(void (*member)(void *, word thread, word threads), void *);
    /* 0 until the team stands. */
    word threads;
    int is_oversubscribed;
    Worker *spawned;
    /* The present job; a null `share` dismisses the team. */
    _Alignas(2 * LINE) uword posted;
    Share share;
    const void *arguments;
    word phases, failure;
    char *common;
    Counter arrived, finished, sleepers;
};

static int may_spin, may_spawn, blas_is_busy;
/* The sleepers of all teams wait on these. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wakeup = PTHREAD_COND_INITIALIZER;

static word now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void sleep_until(Team *team, const uword *counter, uword least) {
    pthread_mutex_lock(&mutex);
    __atomic_fetch_add(&team->sleepers.value, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(counter, __ATOMIC_SEQ_CST) < least) pthread_cond_wait(&wakeup, &mutex);
    __atomic_fetch_sub(&team->sleepers.value, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&mutex);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Spinning gives way to yielding and then to sleep, for when threads outnumber cores or work is serial. */
static void await(Team *team, const uword *counter, uword least) {
    for (word tries = 0; __atomic_load_n(counter, __ATOMIC_ACQUIRE) < least; tries++) {
        if (tries > (team->is_oversubscribed ? SPINS_OVERSUBSCRIBED : SPINS + YIELDS))
            sleep_until(team, counter, least);
        else if (tries > SPINS)
            sched_yield();
        relax();
    }
}

/* Count one more. Returns the next multiple of `round`, and on reaching that wakes those who wait for it. */
static uword count_in(Team *team, uword *counter, uword round) {
    uword before = __atomic_fetch_add(counter, 1, __ATOMIC_SEQ_CST), goal = before - before % round + round;
    if (before + 1 == goal && __atomic_load_n(&team->sleepers.value, __ATOMIC_SEQ_CST)) {
        pthread_mutex_lock(&mutex);
        pthread_mutex_unlock(&mutex);
        pthread_cond_broadcast(&wakeup);
    }
    return goal;
}

static void barrier(Team *team) {
    await(team, &team->arrived.value, count_in(team, &team->arrived.value, team->threads));
}

static void do_share(Team *team, word thread) {
    for (word phase = 0; phase < team->phases; phase++) {
        if (phase) barrier(team);
        word mine = team->share(team->arguments, scratch, &team->common, team, thread, team->threads, phase);
        word seen = 0;
        while (mine && (!seen || mine < seen) &&
               !__atomic_compare_exchange_n(&team->failure, &seen, mine, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            continue;
    }
}

static uword post(Team *team, Share share, const void *arguments, word phases) {
    team->share = share, team->arguments = arguments, team->phases = phases;
    team->failure = 0, team->common = NULL;
    return count_in(team, &team->posted, 1);
}

static void follow(Team *team, word thread) {
    for (uword job = 1; await(team, &team->posted, job), team->share; job++) {
        do_share(team, thread);
        count_in(team, &team->finished.value, team->threads - 1);
    }
}

static void *follow_as_spawned(void *worker) {
    follow(((Worker *)worker)->team, ((Worker *)worker)->thread);
    return NULL;
}

/* If the system refuses a thread, the team is smaller. */
static void spawn(Team *team, word threads) {
    if (!(team->spawned = calloc(threads, sizeof(Worker)))) return;
    for (team->threads = 1; team->threads < threads; team->threads++) {
        Worker *worker = team->spawned + team->threads;
        worker->team = team, worker->thread = team->threads;
        if (pthread_create(&worker->handle, NULL, follow_as_spawned, worker)) break;
    }
}

static word run_job(Team *team, Share share, const void *arguments, word phases, double work, word most_threads) {
    int pays = work >= (team->is_oversubscribed ? WORTH_WAKING : WORTH_TEAM);
    if (pays && !team->threads && most_threads > 1) spawn(team, most_threads);
    char *common = NULL;
    if (!pays || team->threads < 2) return share(arguments, scratch, &common, NULL, 0, 1, 0);
    uword job = post(team, share, arguments, phases);
    do_share(team, 0);
    await(team, &team->finished.value, job * (team->threads - 1));
    return team->failure;
}

static void reset_team(Team *team) {
    team->takes_jobs = team->is_oversubscribed, team->threads = 0, team->spawned = NULL;
    team->run = run_job, team->meet = barrier, team->convene = NULL;
    team->posted = team->arrived.value = team->finished.value = team->sleepers.value = 0;
}

static void join_spawned(Team *team) {
    if (!team->spawned) return;
    post(team, NULL, NULL, 0);
    for (word thread = 1; thread < team->threads; thread++) pthread_join(team->spawned[thread].handle, NULL);
    free(team->spawned);
    reset_team(team);
}

/* What a plan's calls of BLAS have shown holds for all later plans that call it. */
static void note_blas(Team *team, word nanoseconds) {
    if (nanoseconds > BUSY_BLAS_NANOSECONDS && may_spawn) __atomic_store_n(&blas_is_busy, 1, __ATOMIC_RELAXED);
    if (team->threads) return;
    team->takes_jobs = team->is_oversubscribed = __atomic_load_n(&blas_is_busy, __ATOMIC_RELAXED);
}

/* Users who have asked OpenMP not to spin get its forks and barriers alone; those who bind its threads to
   cores get no others. */
static void prepare_for_teams(void) {
    const char *policy = getenv("OMP_WAIT_POLICY"), *count = getenv("GOMP_SPINCOUNT");
    may_spin = !(policy && !strcasecmp(policy, "passive")) && !(count && *count == '0');
    may_spawn = may_spin && !getenv("OMP_PROC_BIND") && !getenv("OMP_PLACES") && !getenv("GOMP_CPU_AFFINITY");
}
