/* Memory for kernels. A warm call takes no page fault for its workspace or its results. */
#include "platform/platform.h"
#include "qcc_runtime.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, FREE_LIST_BLOCKS = 32 };

/* Where a block starts in its mapping. Others' large arrays start near the top of a page, and a load waits for
   an earlier store whose address has the same low bits, which can halve the speed of a loop along a row. */
enum { HALF_A_PAGE = 2048 };

typedef enum purpose { LASTING, SCRATCH, RESULT, PURPOSES } purpose;

/* The most bytes that wait on a free list. */
static const size_t free_list_limits[] = {[LASTING] = 64 << 20, [SCRATCH] = 96 << 20, [RESULT] = 256 << 20};

/* Stands just before the memory that it describes. */
typedef struct block {
    _Alignas(ALIGNMENT) size_t capacity;
    size_t mapped_bytes; /* 0 if the block came from malloc */
    purpose purpose;
} block;

/* Released blocks, oldest first. */
typedef struct free_list {
    block *blocks[FREE_LIST_BLOCKS];
    size_t count, bytes;
    atomic_int is_open;
} free_list;

static size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

static block *new_block(size_t capacity, purpose purpose) {
    size_t bytes = sizeof(block) + round_up(capacity, ALIGNMENT);
    size_t mapped_bytes = bytes < HUGE_PAGE ? 0 : HALF_A_PAGE + bytes;
    char *memory = mapped_bytes ? map_pages(mapped_bytes) : allocate_aligned(ALIGNMENT, bytes);
    if (!memory) return NULL;
    block *made = (void *)(mapped_bytes ? memory + HALF_A_PAGE : memory);
    *made = (block){capacity, mapped_bytes, purpose};
    return made;
}

static void free_block(block *unused) {
    if (unused->mapped_bytes)
        unmap_pages((char *)unused - HALF_A_PAGE, unused->mapped_bytes);
    else
        free_aligned(unused);
}

static block *take_from_free_list(free_list *own, size_t position) {
    block *taken = own->blocks[position];
    own->count--;
    own->bytes -= taken->capacity;
    memmove(own->blocks + position, own->blocks + position + 1, (own->count - position) * sizeof taken);
    return taken;
}

static void empty_free_list(free_list *own) {
    while (own->count) free_block(take_from_free_list(own, own->count - 1));
}

static void destroy_free_list(void *own) {
    empty_free_list(own);
    free(own);
}

static thread_key free_list_key;
static int has_free_list_key;

__attribute__((constructor)) static void make_free_list_key(void) {
    has_free_list_key = make_thread_key(&free_list_key, destroy_free_list);
}

/* NULL if there is no room for one. */
static free_list *own_free_list(void) {
    if (!has_free_list_key) return NULL;
    free_list *own = get_thread_value(&free_list_key);
    if (!own && (own = calloc(1, sizeof *own)) && !set_thread_value(&free_list_key, own)) {
        free(own);
        return NULL;
    }
    return own;
}

/* All but scratch may be released by any thread, so the process has one free list of each. Nobody waits for
   it: a thread that finds it taken, or a child forked at such a moment, goes to the system instead. */
static free_list shared_free_lists[PURPOSES];

static free_list *open_free_list(purpose purpose) {
    free_list *found = purpose == SCRATCH ? own_free_list() : &shared_free_lists[purpose];
    return found && !atomic_exchange_explicit(&found->is_open, 1, memory_order_acquire) ? found : NULL;
}

static void close_free_list(free_list *opened) {
    atomic_store_explicit(&opened->is_open, 0, memory_order_release);
}

/* The longer memory may live, the less of it may be wasted. */
static size_t largest_fit(purpose purpose, size_t bytes) {
    return purpose == LASTING ? bytes : purpose == RESULT ? bytes + bytes / 2 : SIZE_MAX;
}

static block *take_best_fit(purpose purpose, size_t bytes) {
    free_list *own = open_free_list(purpose);
    if (!own) return NULL;
    size_t best = own->count, best_capacity = largest_fit(purpose, bytes);
    for (size_t i = 0; i < own->count; i++) {
        size_t capacity = own->blocks[i]->capacity;
        if (capacity >= bytes && capacity <= best_capacity) best = i, best_capacity = capacity;
    }
    block *found = best < own->count ? take_from_free_list(own, best) : NULL;
    close_free_list(own);
    return found;
}

static void give_back(void) {
    for (purpose each = 0; each < PURPOSES; each++) {
        free_list *own = open_free_list(each);
        if (!own) continue;
        empty_free_list(own);
        close_free_list(own);
    }
}

/* At most a quarter more, so that a size that creeps up from call to call rarely needs a new block. */
static size_t with_room_to_grow(size_t bytes) {
    size_t step = ALIGNMENT;
    while (step * 8 <= bytes) step *= 2;
    return round_up(bytes, step);
}

static void *allocate(size_t bytes, purpose purpose) {
    if (bytes > PTRDIFF_MAX / 8) return NULL;
    block *found = take_best_fit(purpose, bytes);
    int may_grow = purpose != LASTING && bytes <= free_list_limits[purpose];
    if (!found) found = new_block(may_grow ? with_room_to_grow(bytes) : bytes, purpose);
    if (!found) {
        give_back();
        found = new_block(bytes, purpose);
    }
    return found ? found + 1 : NULL;
}

void *qcc_allocate_scratch(void *user, size_t bytes) { return (void)user, allocate(bytes, SCRATCH); }
void *qcc_allocate_lasting(void *user, size_t bytes) { return (void)user, allocate(bytes, LASTING); }
void *qcc_allocate_result(size_t bytes) { return allocate(bytes, RESULT); }
size_t qcc_allocated_bytes(const void *memory) { return memory ? ((const block *)memory - 1)->capacity : 0; }

void qcc_release(void *user, void *memory) {
    (void)user;
    if (!memory) return;
    block *unused = (block *)memory - 1;
    size_t limit = free_list_limits[unused->purpose];
    free_list *own = unused->capacity <= limit ? open_free_list(unused->purpose) : NULL;
    if (!own) {
        free_block(unused);
        return;
    }
    while (own->count == FREE_LIST_BLOCKS || own->bytes + unused->capacity > limit)
        free_block(take_from_free_list(own, 0));
    own->blocks[own->count++] = unused;
    own->bytes += unused->capacity;
    close_free_list(own);
}

void qcc_release_result(void *memory) { qcc_release(NULL, memory); }
