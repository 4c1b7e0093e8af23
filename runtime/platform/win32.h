/* Windows, by its own calls, so that a library needs no other DLL than the system's.

   Only the caller's processor group is counted, which has at most 64 logical CPUs. */
#include <malloc.h>
#include <stdlib.h>

static GROUP_AFFINITY usable_group(void) {
    GROUP_AFFINITY own = {0};
    GetThreadGroupAffinity(GetCurrentThread(), &own);
    return own;
}

static int64_t count_usable_cpus(void) { return __builtin_popcountll(usable_group().Mask); }

static int do_meet(GROUP_AFFINITY one, GROUP_AFFINITY other) { return one.Group == other.Group && one.Mask & other.Mask; }

typedef SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX processor_record;

static const processor_record *next_record(const processor_record *record) {
    return (const void *)((const char *)record + record->Size);
}

/* It is higher for a faster core. Older headers have no name for this field, the second byte. */
static int efficiency_class(const PROCESSOR_RELATIONSHIP *core) { return ((const BYTE *)core)[1]; }

static void read_records(const processor_record *first, const processor_record *end, GROUP_AFFINITY usable,
                         topology *found) {
    const PROCESSOR_RELATIONSHIP *fastest = NULL;
    for (const processor_record *record = first; record < end; record = next_record(record)) {
        const PROCESSOR_RELATIONSHIP *core = &record->Processor;
        if (record->Relationship != RelationProcessorCore || !do_meet(core->GroupMask[0], usable)) continue;
        if (!fastest || efficiency_class(core) > efficiency_class(fastest)) fastest = core, found->cores = 0;
        found->cores += efficiency_class(core) == efficiency_class(fastest);
    }
    if (!fastest) return;
    found->threads_per_core = __builtin_popcountll(fastest->GroupMask[0].Mask);
    for (const processor_record *record = first; record < end; record = next_record(record)) {
        const CACHE_RELATIONSHIP *cache = &record->Cache;
        if (record->Relationship != RelationCache || cache->Type == CacheInstruction || cache->Level > 2) continue;
        if (!do_meet(cache->GroupMask, fastest->GroupMask[0])) continue;
        int64_t cores = __builtin_popcountll(cache->GroupMask.Mask) / found->threads_per_core;
        *(cache->Level == 1 ? &found->l1_bytes : &found->l2_bytes) = cache->CacheSize / (cores ? cores : 1);
    }
}

static void read_topology(topology *found) {
    DWORD bytes = 0;
    GetLogicalProcessorInformationEx(RelationAll, NULL, &bytes);
    processor_record *records = malloc(bytes);
    if (records && GetLogicalProcessorInformationEx(RelationAll, records, &bytes))
        read_records(records, (void *)((char *)records + bytes), usable_group(), found);
    free(records);
}

static int64_t read_clock(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    int64_t seconds = ticks.QuadPart / rate.QuadPart, rest = ticks.QuadPart % rate.QuadPart;
    return seconds * 1000000000 + rest * 1000000000 / rate.QuadPart;
}

static void yield_cpu(void) { SwitchToThread(); }

static DWORD WINAPI enter_thread(void *work) { return ((void (*)(void))(uintptr_t)work)(), 0; }

static int start_thread(void (*work)(void), size_t stack_bytes) {
    void *argument = (void *)(uintptr_t)work;
    HANDLE thread = CreateThread(NULL, stack_bytes, enter_thread, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

static void call_in_forked_children(void (*function)(void)) { (void)function; }

struct semaphore_state {
    HANDLE own;
};

static int make_semaphore(semaphore_state *semaphore) {
    return (semaphore->own = CreateSemaphoreW(NULL, 0, MAXLONG, NULL)) != NULL;
}

static void post_semaphore(semaphore_state *semaphore) { ReleaseSemaphore(semaphore->own, 1, NULL); }
static void await_semaphore(semaphore_state *semaphore) { WaitForSingleObject(semaphore->own, INFINITE); }

/* Fiber-local storage is the kind that has a destructor. */
struct thread_key {
    DWORD own;
};

static int make_thread_key(thread_key *key, void (*destroy)(void *)) {
    return (key->own = FlsAlloc(destroy)) != FLS_OUT_OF_INDEXES;
}

static void *get_thread_value(const thread_key *key) { return FlsGetValue(key->own); }
static int set_thread_value(const thread_key *key, void *value) { return FlsSetValue(key->own, value); }

static void run_once(void (*function)(void)) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    BOOL is_first;
    if (!InitOnceBeginInitialize(&once, 0, &is_first, NULL) || !is_first) return;
    function();
    InitOnceComplete(&once, 0, NULL);
}

static void *allocate_aligned(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
static void free_aligned(void *memory) { _aligned_free(memory); }

/* Large pages take a privilege that users lack. */
static void *map_pages(size_t bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }
static void unmap_pages(void *pages, size_t bytes) { (void)bytes, VirtualFree(pages, 0, MEM_RELEASE); }

/* The pool's threads outlive a `FreeLibrary`. */
__attribute__((constructor)) static void stay_loaded(void) {
    HMODULE library;
    DWORD flags = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    GetModuleHandleExW(flags, (LPCWSTR)(uintptr_t)stay_loaded, &library);
}
