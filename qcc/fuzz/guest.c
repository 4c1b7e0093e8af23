/* Runs kernels under an emulator for guest.py, which decides everything. It comes after the text of qcc_abi.h.

   Messages are a count and then that many words, on standard input and output. Arrays lie in a file that both
   processes map. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>

enum { ANSWER, MAP, CALL, ALLOCATE, RELEASE, SHUFFLE };
enum { GUARD_BYTES = 1 << 20 };

static int memory_file;

static void need(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static void send(int64_t count, const int64_t *words) {
    fwrite(&count, sizeof count, 1, stdout);
    fwrite(words, sizeof *words, count, stdout);
    fflush(stdout);
}

static int64_t map_between_guards(int64_t offset, int64_t size) {
    char *guarded = mmap(NULL, size + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    need(guarded != MAP_FAILED, "mmap");
    char *slot = guarded + GUARD_BYTES;
    need(mmap(slot, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory_file, offset) == slot, "mmap");
    return (intptr_t)slot;
}

/* The next message that is not a request to map memory. The caller frees it. */
static int64_t *receive(void) {
    for (int64_t count; fread(&count, sizeof count, 1, stdin);) {
        int64_t *words = malloc(count * sizeof *words);
        need(words && fread(words, sizeof *words, count, stdin) == (size_t)count, "read");
        if (words[0] != MAP) return words;
        send(2, (int64_t[]){ANSWER, map_between_guards(words[1], words[2])});
        free(words);
    }
    exit(0);
}

static void parallel_for(void *user, qcc_task run, void *closure, int64_t count, int64_t workers) {
    send(3, (int64_t[]){SHUFFLE, count, workers});
    int64_t *order = receive();
    for (int64_t i = 0; i < count; i++) run(closure, order[1 + 2 * i], order[2 + 2 * i]);
    free(order);
}

static void *allocate(void *user, size_t bytes) {
    send(2, (int64_t[]){ALLOCATE, bytes});
    int64_t *answer = receive(), address = answer[1];
    free(answer);
    return (void *)address;
}

static void release(void *user, void *memory) { send(2, (int64_t[]){RELEASE, (intptr_t)memory}); }

typedef struct {
    int64_t kind, threads, l1_bytes, l2_bytes, microseconds;
    char symbol[64];
    int64_t kept_slots;
    void *kept[]; /* and after it the descriptors */
} call;

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) need(0, dlerror());
    memory_file = atoi(argv[2]);
    for (;;) {
        call *c = (call *)receive();
        qcc_context context = {c->threads, c->l1_bytes, c->l2_bytes, parallel_for, allocate, release};
        qcc_entry entry = (qcc_entry)dlsym(library, c->symbol);
        need(entry != NULL, c->symbol);
        struct itimerval limit = {.it_value = {c->microseconds / 1000000, c->microseconds % 1000000}};
        setitimer(ITIMER_PROF, &limit, NULL);
        int64_t answer[2 + c->kept_slots];
        answer[0] = ANSWER;
        answer[1] = entry(&context, (qcc_tensor *)(c->kept + c->kept_slots), c->kept);
        for (int64_t slot = 0; slot < c->kept_slots; slot++) answer[2 + slot] = (intptr_t)c->kept[slot];
        send(2 + c->kept_slots, answer);
        free(c);
    }
}
