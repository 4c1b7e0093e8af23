/* What this CPU can run, and how large its caches are. */
#include "qcc_runtime.h"

#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
/* The bits of XCR0 that say that the system saves a kind of register. */
enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };

static const struct cpu_feature {
    const char *name;
    unsigned leaf, subleaf, word, bit, saved;
} cpu_features[] = {
    {"sse2", 1, 0, EDX, 26, 0},
    {"ssse3", 1, 0, ECX, 9, 0},
    {"sse4_1", 1, 0, ECX, 19, 0},
    {"sse4_2", 1, 0, ECX, 20, 0},
    {"popcnt", 1, 0, ECX, 23, 0},
    {"bmi1", 7, 0, EBX, 3, 0},
    {"bmi2", 7, 0, EBX, 8, 0},
    {"gfni", 7, 0, ECX, 8, 0},
    {"fma", 1, 0, ECX, 12, SAVES_YMM},
    {"avx", 1, 0, ECX, 28, SAVES_YMM},
    {"f16c", 1, 0, ECX, 29, SAVES_YMM},
    {"avx2", 7, 0, EBX, 5, SAVES_YMM},
    {"avx_vnni", 7, 1, EAX, 4, SAVES_YMM},
    {"avx512f", 7, 0, EBX, 16, SAVES_ZMM},
    {"avx512dq", 7, 0, EBX, 17, SAVES_ZMM},
    {"avx512cd", 7, 0, EBX, 28, SAVES_ZMM},
    {"avx512bw", 7, 0, EBX, 30, SAVES_ZMM},
    {"avx512vl", 7, 0, EBX, 31, SAVES_ZMM},
    {"avx512vbmi", 7, 0, ECX, 1, SAVES_ZMM},
    {"avx512_vbmi2", 7, 0, ECX, 6, SAVES_ZMM},
    {"avx512_vnni", 7, 0, ECX, 11, SAVES_ZMM},
    {"avx512_vpopcntdq", 7, 0, ECX, 14, SAVES_ZMM},
    {"avx512_bf16", 7, 1, EAX, 5, SAVES_ZMM},
    {"avx512_fp16", 7, 0, EDX, 23, SAVES_ZMM},
};

static int read_cpuid(unsigned leaf, unsigned subleaf, unsigned words[4]) {
    return __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
}

static unsigned saved_registers(void) {
    unsigned words[4], low, high;
    int has_xgetbv = read_cpuid(1, 0, words) && words[ECX] >> 27 & 1;
    if (!has_xgetbv) return 0;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static int is_usable(const struct cpu_feature *feature) {
    unsigned words[4];
    return read_cpuid(feature->leaf, feature->subleaf, words) && words[feature->word] >> feature->bit & 1 &&
           (saved_registers() & feature->saved) == feature->saved;
}

static int64_t measured_cache_bytes(int level) {
    static const unsigned leaves[] = {4, 0x8000001d}; /* Intel's and AMD's, in one format */
    enum { END_OF_LIST = 0, INSTRUCTIONS = 2 };
    unsigned words[4];
    for (size_t i = 0; i < COUNT_OF(leaves); i++)
        for (unsigned cache = 0; cache < 8 && read_cpuid(leaves[i], cache, words); cache++) {
            unsigned kind = words[EAX] & 31;
            if (kind == END_OF_LIST) break;
            if (kind == INSTRUCTIONS || (int)(words[EAX] >> 5 & 7) != level) continue;
            int64_t ways = (words[EBX] >> 22) + 1, partitions = (words[EBX] >> 12 & 1023) + 1;
            int64_t line = (words[EBX] & 4095) + 1, sets = (int64_t)words[ECX] + 1;
            return ways * partitions * line * sets;
        }
    return 0;
}

#elif defined(__aarch64__) && defined(__linux__)
#include <stdio.h>
#include <sys/auxv.h>

static const struct cpu_feature {
    const char *name;
    unsigned long word, bit;
} cpu_features[] = {
    {"fp", AT_HWCAP, 0},       {"asimd", AT_HWCAP, 1},    {"fphp", AT_HWCAP, 9},
    {"asimdhp", AT_HWCAP, 10}, {"asimddp", AT_HWCAP, 20}, {"sve", AT_HWCAP, 22},
    {"sve2", AT_HWCAP2, 1},    {"i8mm", AT_HWCAP2, 13},   {"bf16", AT_HWCAP2, 14},
};

static int is_usable(const struct cpu_feature *feature) {
    return getauxval(feature->word) >> feature->bit & 1;
}

static int64_t measured_cache_bytes(int level) {
    FILE *file = fopen(level == 1 ? "/sys/devices/system/cpu/cpu0/cache/index0/size"
                                  : "/sys/devices/system/cpu/cpu0/cache/index2/size", "r");
    long kibibytes = 0;
    if (!file) return 0;
    if (fscanf(file, "%ldK", &kibibytes) != 1) kibibytes = 0;
    fclose(file);
    return (int64_t)kibibytes << 10;
}

#else
static const struct cpu_feature {
    const char *name;
} cpu_features[] = {{""}};

static int is_usable(const struct cpu_feature *feature) { return (void)feature, 0; }
static int64_t measured_cache_bytes(int level) { return (void)level, 0; }
#endif

int qcc_cpu_has(const char *feature) {
    for (size_t i = 0; i < COUNT_OF(cpu_features); i++)
        if (!strcmp(cpu_features[i].name, feature)) return is_usable(&cpu_features[i]);
    return 0;
}

int64_t qcc_cache_bytes(int level) {
    int64_t bytes = measured_cache_bytes(level), usual = level == 1 ? 32 << 10 : 512 << 10;
    /* Hypervisors report nothing, or nonsense. */
    return bytes >= usual / 4 && bytes <= usual * 32 ? bytes : usual;
}
