/* Each thread's scratch arena and pool of temporaries. Nothing is shared, so nothing is locked. */

#define PAGE 4096
#define LINE 64
#define HUGE_FROM (4L << 20)
#define MADV_HUGEPAGE 14

typedef struct Block {
    struct Block *next;
    word capacity;
    char *data;
} Block;
typedef struct {
    void *arena;
    word arena_bytes, idle_bytes, busy_bytes, peak_bytes, made;
    Block *idle;
} Memory;

static ThreadKey memory_key;

static void free_memory(void *pointer) {
    Memory *memory = pointer;
    for (Block *block = memory->idle, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(memory->arena);
    free(memory);
}

static Memory *own_memory(void) {
    Memory *memory = pthread_getspecific(memory_key);
    if (!memory && (memory = calloc(1, sizeof *memory))) pthread_setspecific(memory_key, memory);
    return memory;
}

static void *aligned(word alignment, word bytes) {
    void *pointer;
    if (bytes < 0 || posix_memalign(&pointer, alignment, bytes)) return NULL;
#ifdef __linux__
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
