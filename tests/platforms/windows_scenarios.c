/* Scenarios for Windows alone. They come after portable.c. */
static processor_record core(int efficiency_class, WORD group, KAFFINITY cpus) {
    processor_record made = {.Relationship = RelationProcessorCore, .Size = sizeof made};
    ((BYTE *)&made.Processor)[1] = (BYTE)efficiency_class;
    made.Processor.GroupMask[0] = (GROUP_AFFINITY){.Mask = cpus, .Group = group};
    return made;
}

static processor_record cache(BYTE level, PROCESSOR_CACHE_TYPE type, DWORD kibibytes, KAFFINITY cpus) {
    processor_record made = {.Relationship = RelationCache, .Size = sizeof made};
    made.Cache.Level = level, made.Cache.Type = type, made.Cache.CacheSize = kibibytes << 10;
    made.Cache.GroupMask.Mask = cpus;
    return made;
}

SCENARIO(threads_are_performance_cores_and_caches_are_shared_out) {
    const processor_record records[] = {
        core(0, 0, 0x01), cache(1, CacheData, 32, 0x01), core(0, 0, 0x02), cache(2, CacheUnified, 2048, 0x03),
        core(1, 0, 0x0c), cache(1, CacheData, 48, 0x0c), cache(1, CacheInstruction, 64, 0x0c),
        cache(2, CacheUnified, 1280, 0x0c), core(1, 0, 0x30), core(1, 0, 0xc0), core(1, 1, 0x03),
        cache(3, CacheUnified, 30000, 0xff),
    };
    const processor_record *end = records + sizeof records / sizeof *records;
    topology all = {0}, slow = {0}, real = {0};
    read_records(records, end, (GROUP_AFFINITY){.Mask = 0xff}, &all);
    CHECK(all.cores == 3 && all.threads_per_core == 2 && all.l1_bytes == 48 << 10 && all.l2_bytes == 1280 << 10);
    read_records(records, end, (GROUP_AFFINITY){.Mask = 0x03}, &slow);
    CHECK(slow.cores == 2 && slow.threads_per_core == 1 && slow.l1_bytes == 32 << 10 && slow.l2_bytes == 1 << 20);
    read_topology(&real);
    CHECK(1 <= real.cores && real.cores <= qcc_usable_cpus());
}

/* Some builds of gcc spill vectors like this. */
SCENARIO(aligned_moves_take_any_address) {
    static _Alignas(32) char stack[64];
    __asm__ volatile("vmovaps %%ymm0, (%0)\n\tvmovdqa (%0), %%ymm0" : : "r"(stack + 16) : "memory", "xmm0");
}
