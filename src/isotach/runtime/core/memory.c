/* Each thread's scratch arena and pool of temporaries. While any plan runs, a thread touches only its own,
   so nothing is locked. */

#define PAGE 4096
#define LINE 64
#define HUGE_FROM (4L << 20)
/* A program that has added less leaves the memory to those that remain. */
#define WORTH_RELEASING (1L << 20)

typedef struct Block {
    struct Block *next;
    word capacity;
    char *data;
} Block;
typedef struct Memory {
    struct Memory *next;
    /* Whether its thread has ended, so that another may have it. */
    int is_vacant;
    void *arena;
    word arena_bytes, idle_bytes, busy_bytes, peak_bytes, made;
    Block *idle;
} Memory;

static pthread_key_t memory_key;
static Memory *memories;
static word allocated_bytes;
static word running, is_release_due;

/* A thread that ends may do this while `release` does. */
static void empty(Memory *memory) {
    for (Block *block = __atomic_exchange_n(&memory->idle, NULL, __ATOMIC_ACQ_REL), *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(__atomic_exchange_n(&memory->arena, NULL, __ATOMIC_ACQ_REL));
    __atomic_store_n(&memory->idle_bytes, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&memory->peak_bytes, 0, __ATOMIC_RELAXED);
}

static void vacate(void *memory) {
    empty(memory);
    __atomic_store_n(&((Memory *)memory)->is_vacant, 1, __ATOMIC_RELEASE);
}

static Memory *own_memory(void) {
    Memory *memory = pthread_getspecific(memory_key);
    if (memory) return memory;
    memory = __atomic_load_n(&memories, __ATOMIC_ACQUIRE);
    while (memory && !__atomic_exchange_n(&memory->is_vacant, 0, __ATOMIC_ACQ_REL)) memory = memory->next;
    if (!memory && (memory = calloc(1, sizeof *memory)))
        while (!__atomic_compare_exchange_n(&memories, &memory->next, memory, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
            continue;
    pthread_setspecific(memory_key, memory);
    return memory;
}

/* Give all threads' memory back to the system. No plan is running. */
static void release(void) {
    for (Memory *memory = __atomic_load_n(&memories, __ATOMIC_ACQUIRE); memory; memory = memory->next) empty(memory);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    is_release_due = 0;
}

/* A host that wants memory back calls these three under a lock of its own, the first two around `execute`.
   Those give the bytes that have been allocated so far. */
static word begin_run(void) {
    running++;
    return __atomic_load_n(&allocated_bytes, __ATOMIC_RELAXED);
}

static word end_run(void) {
    if (!--running && is_release_due) release();
    return __atomic_load_n(&allocated_bytes, __ATOMIC_RELAXED);
}

/* A plan is gone that had made memory grow by so much. The others take again what they need. */
static void retire(word grown_bytes) {
    is_release_due |= grown_bytes >= WORTH_RELEASING;
    if (!running && is_release_due) release();
}

static void *aligned(word alignment, word bytes) {
    void *pointer;
    if (bytes < 0 || posix_memalign(&pointer, alignment, bytes)) return NULL;
    __atomic_fetch_add(&allocated_bytes, bytes, __ATOMIC_RELAXED);
#ifdef MADV_HUGEPAGE
    if (bytes >= HUGE_FROM) madvise(pointer, bytes, MADV_HUGEPAGE);
#endif
    return pointer;
}

static void *scratch(word bytes) {
    Memory *memory = own_memory();
    if (!memory || bytes < 0) return NULL;
    if (!memory->arena || bytes > memory->arena_bytes) {
        free(memory->arena);
        memory->arena = aligned(PAGE, bytes + LINE);
        memory->arena_bytes = bytes;
    }
    return memory->arena;
}

/* Free the blocks that have been idle longest, until the pool is within twice what was ever in use at once.
 */
static void trim(Memory *memory, word wanted) {
    word busy = memory->busy_bytes + wanted;
    word allowed = 2 * (busy > memory->peak_bytes ? busy : memory->peak_bytes) - busy;
    while (memory->idle && memory->idle_bytes > allowed) {
        Block **last = &memory->idle;
        while ((*last)->next) last = &(*last)->next;
        memory->idle_bytes -= (*last)->capacity;
        free(*last);
        *last = NULL;
    }
}

static Block *take_block(word bytes) {
    Memory *memory = own_memory();
    if (!memory || bytes > 1L << 56) return NULL;
    Block **best = NULL, *block;
    for (Block **link = &memory->idle; *link; link = &(*link)->next) {
        word capacity = (*link)->capacity;
        if (capacity >= bytes && capacity <= 2 * bytes + PAGE && (!best || capacity < (*best)->capacity))
            best = link;
        if (capacity == bytes) break;
    }
    if (best) {
        block = *best;
        *best = block->next;
        memory->idle_bytes -= block->capacity;
    } else {
        /* Large blocks start at different places in a page, or the same element of each would collide in
         * cache. */
        word offset = LINE + (bytes >= PAGE ? memory->made++ * 5 * LINE % PAGE : 0);
        trim(memory, bytes);
        if (!(block = aligned(bytes >= PAGE ? PAGE : LINE, offset + bytes))) return NULL;
        block->capacity = bytes;
        block->data = (char *)block + offset;
    }
    memory->busy_bytes += block->capacity;
    if (memory->busy_bytes > memory->peak_bytes) memory->peak_bytes = memory->busy_bytes;
    return block;
}

static void give_block(Block *block) {
    Memory *memory = own_memory();
    memory->busy_bytes -= block->capacity;
    memory->idle_bytes += block->capacity;
    block->next = memory->idle;
    memory->idle = block;
}
