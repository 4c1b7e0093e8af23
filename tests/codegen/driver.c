/* Calls the kernels of a library as `running.py` asks on standard input, and answers on standard output.

   Being a program of its own, it can be built for another CPU or with a sanitizer, and a fault ends only it.
   Every array touches a guard page, and every thread is in the worst floating-point mode. */
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "qcc_abi.h"

enum { PAGE = 1 << 16, MOST_ARGUMENTS = 32, MOST_KEPT = 64, MOST_BLOCKS = 256, MOST_THREADS = 64 };

typedef struct {
    char symbol[64];
    int64_t arguments, threads, allocations_allowed, guard_is_after;
} request;

typedef struct {
    int64_t bytes, shape[QCC_MAX_RANK], stride[QCC_MAX_RANK];
} array_header;

typedef struct {
    char *data, *mapping;
    size_t bytes, mapped;
} block;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "driver: %s\n", what);
    exit(1);
}

/* Rounding towards zero, with subnormals flushed. */
#if defined(__x86_64__)
enum { WORST_MODE = 0xffc0 };
static void set_mode(uint32_t mode) { __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
static uint32_t current_mode(void) {
    uint32_t mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
    return mode & 0xffc0;
}
#else
enum { WORST_MODE = 0x3c00000 };
static void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
static uint64_t current_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
    return mode;
}
#endif

static request asked;
static block allocated[MOST_BLOCKS];

static block guarded(size_t bytes) {
    size_t room = (bytes + PAGE - 1) / PAGE * PAGE;
    char *mapping = mmap(NULL, room + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mapping != MAP_FAILED, "no memory");
    require(!room || !mprotect(mapping + PAGE, room, PROT_READ | PROT_WRITE), "no access");
    return (block){mapping + PAGE + (asked.guard_is_after ? room - bytes : 0), mapping, bytes, room + 2 * PAGE};
}

static block *holder_of(void *memory) {
    for (int i = 0; i < MOST_BLOCKS; i++)
        if (allocated[i].data == memory) return &allocated[i];
    require(0, memory ? "released what was not allocated" : "too many allocations");
    return NULL;
}

static void *allocate(void *user, size_t bytes) {
    (void)user;
    if (asked.allocations_allowed-- <= 0 || bytes >> 32) return NULL;
    block *fresh = holder_of(NULL);
    *fresh = guarded((bytes + 63) / 64 * 64);
    return memset(fresh->data, 0xa5, fresh->bytes);
}

static void release(void *user, void *memory) {
    (void)user;
    block *held = holder_of(memory);
    munmap(held->mapping, held->mapped);
    held->data = NULL;
}

typedef struct {
    qcc_task run;
    void *closure;
    int64_t count, workers, worker;
    pthread_t thread;
} share;

static void *work(void *given) {
    const share *mine = given;
    set_mode(WORST_MODE);
    for (int64_t task = mine->worker; task < mine->count; task += mine->workers)
        mine->run(mine->closure, task, mine->worker);
    require(current_mode() == WORST_MODE, "a task changed the floating-point mode");
    return NULL;
}

static int64_t most_busy; /* the most threads that one phase of this call had tasks for */

static void parallel_for(void *user, qcc_task run, void *closure, int64_t count, int64_t workers) {
    (void)user;
    share shares[MOST_THREADS];
    require(2 <= workers && workers <= asked.threads && workers <= MOST_THREADS, "a bad number of workers");
    int64_t busy = count < workers ? count : workers;
    if (busy > most_busy) most_busy = busy;
    for (int64_t i = 0; i < workers; i++) {
        shares[i] = (share){.run = run, .closure = closure, .count = count, .workers = workers, .worker = i};
        require(!pthread_create(&shares[i].thread, NULL, work, &shares[i]), "no thread");
    }
    for (int64_t i = 0; i < workers; i++) pthread_join(shares[i].thread, NULL);
}

static qcc_entry entry(void *library, const char *role) {
    char name[sizeof asked.symbol + 16];
    snprintf(name, sizeof name, "%s_%s", asked.symbol, role);
    return (qcc_entry)dlsym(library, name);
}

static int64_t call(void *library, const qcc_tensor *arguments) {
    qcc_context context = {asked.threads, 32 << 10, 512 << 10, parallel_for, allocate, release, NULL};
    qcc_entry prepare = entry(library, "prepare"), run = entry(library, "run");
    void *kept[MOST_KEPT] = {0};
    require(run != NULL, "no such kernel");
    set_mode(WORST_MODE);
    int status = prepare ? prepare(&context, arguments, kept) : QCC_OK;
    if (status == QCC_OK) status = run(&context, arguments, kept);
    require(current_mode() == WORST_MODE, "the floating-point mode changed");
    for (int i = 0; i < MOST_KEPT; i++)
        if (kept[i]) release(NULL, kept[i]);
    for (int i = 0; i < MOST_BLOCKS; i++) require(!allocated[i].data, "memory leaked");
    return status;
}

static void serve(void *library) {
    block arrays[MOST_ARGUMENTS];
    qcc_tensor arguments[MOST_ARGUMENTS];
    require(asked.arguments <= MOST_ARGUMENTS, "too many arguments");
    for (int i = 0; i < asked.arguments; i++) {
        array_header header;
        require(fread(&header, sizeof header, 1, stdin) == 1, "a header is cut short");
        arrays[i] = guarded(header.bytes);
        require(fread(arrays[i].data, 1, header.bytes, stdin) == arrays[i].bytes, "an array is cut short");
        arguments[i].data = arrays[i].data;
        memcpy(arguments[i].shape, header.shape, sizeof header.shape);
        memcpy(arguments[i].stride, header.stride, sizeof header.stride);
    }
    most_busy = 1;
    int64_t status = call(library, arguments);
    fwrite(&status, sizeof status, 1, stdout);
    fwrite(&most_busy, sizeof most_busy, 1, stdout);
    for (int i = 0; i < asked.arguments; i++) {
        fwrite(arrays[i].data, 1, arrays[i].bytes, stdout);
        munmap(arrays[i].mapping, arrays[i].mapped);
    }
    fflush(stdout);
}

int main(int count, char **words) {
    void *library = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
    require(library != NULL, count == 2 ? dlerror() : "name one library");
    while (fread(&asked, sizeof asked, 1, stdin) == 1) serve(library);
    return 0;
}
