/* Memory for kernels. A warm call makes no system call and takes no page fault for its workspace. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "qcc_runtime.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 64, HUGE_PAGE = 2 << 20, SHELF_BLOCKS = 32, SHELF_BYTES = 96 << 20 };

/* Stands just before the memory that it describes. */
typedef struct block {
    _Alignas(ALIGNMENT) size_t capacity;
    size_t mapped_bytes; /* 0 if the block came from malloc */
    int is_scratch;
} block;

/* One thread's released scratch blocks, oldest first. */
typedef struct shelf {
    block *blocks[SHELF_BLOCKS];
    size_t count, bytes;
} shelf;

static size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

static block *map_on_huge_pages(size_t bytes) {
    char *wide = mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    size_t before = round_up((uintptr_t)wide, HUGE_PAGE) - (uintptr_t)wide;
    if (before) munmap(wide, before);
    munmap(wide + before + bytes, HUGE_PAGE - before);
#ifdef MADV_HUGEPAGE
    madvise(wide + before, bytes, MADV_HUGEPAGE);
#endif
    return (void *)(wide + before);
}

static block *new_block(size_t capacity, int is_scratch) {
    size_t bytes = sizeof(block) + round_up(capacity, ALIGNMENT);
    size_t mapped_bytes = bytes < HUGE_PAGE ? 0 : round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
    block *made = mapped_bytes ? map_on_huge_pages(mapped_bytes) : aligned_alloc(ALIGNMENT, bytes);
    if (made) *made = (block){capacity, mapped_bytes, is_scratch};
    return made;
}

static void free_block(block *unused) {
    if (unused->mapped_bytes)
        munmap(unused, unused->mapped_bytes);
    else
        free(unused);
}

static block *take_from_shelf(shelf *own, size_t position) {
    block *taken = own->blocks[position];
    own->count--;
    own->bytes -= taken->capacity;
    memmove(own->blocks + position, own->blocks + position + 1, (own->count - position) * sizeof taken);
    return taken;
}

static void empty_shelf(shelf *own) {
    while (own->count) free_block(take_from_shelf(own, own->count - 1));
}

static void free_shelf(void *own) {
    empty_shelf(own);
    free(own);
}

static pthread_key_t shelf_key;
static int has_shelf_key;

__attribute__((constructor)) static void make_shelf_key(void) {
    has_shelf_key = !pthread_key_create(&shelf_key, free_shelf);
}

/* NULL if there is no room for one. */
static shelf *own_shelf(void) {
    if (!has_shelf_key) return NULL;
    shelf *own = pthread_getspecific(shelf_key);
    if (!own && (own = calloc(1, sizeof *own)) && pthread_setspecific(shelf_key, own)) {
        free(own);
        return NULL;
    }
    return own;
}

static block *take_best_fit(shelf *own, size_t bytes) {
    size_t best = own->count, best_capacity = SIZE_MAX;
    for (size_t i = 0; i < own->count; i++) {
        size_t capacity = own->blocks[i]->capacity;
        if (capacity >= bytes && capacity <= best_capacity) best = i, best_capacity = capacity;
    }
    return best < own->count ? take_from_shelf(own, best) : NULL;
}

/* At most a quarter more, so that a size that creeps up from call to call rarely needs a new block. */
static size_t with_room_to_grow(size_t bytes) {
    size_t step = ALIGNMENT;
    while (step * 8 <= bytes) step *= 2;
    return bytes > SHELF_BYTES ? bytes : round_up(bytes, step);
}

static void *allocate(size_t bytes, int is_scratch) {
    if (bytes > PTRDIFF_MAX / 8) return NULL;
    shelf *own = own_shelf();
    block *found = own && is_scratch ? take_best_fit(own, bytes) : NULL;
    if (!found) found = new_block(is_scratch ? with_room_to_grow(bytes) : bytes, is_scratch);
    if (!found && own) {
        empty_shelf(own);
        found = new_block(bytes, is_scratch);
    }
    return found ? found + 1 : NULL;
}

void *qcc_allocate_scratch(void *user, size_t bytes) { return (void)user, allocate(bytes, 1); }
void *qcc_allocate_lasting(void *user, size_t bytes) { return (void)user, allocate(bytes, 0); }
size_t qcc_allocated_bytes(const void *memory) { return memory ? ((const block *)memory - 1)->capacity : 0; }

void qcc_release(void *user, void *memory) {
    (void)user;
    if (!memory) return;
    block *unused = (block *)memory - 1;
    shelf *own = unused->is_scratch && unused->capacity <= SHELF_BYTES ? own_shelf() : NULL;
    if (!own) {
        free_block(unused);
        return;
    }
    while (own->count == SHELF_BLOCKS || own->bytes + unused->capacity > SHELF_BYTES)
        free_block(take_from_shelf(own, 0));
    own->blocks[own->count++] = unused;
    own->bytes += unused->capacity;
}
