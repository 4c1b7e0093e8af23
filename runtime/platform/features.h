/* What the CPU can run, and what the system lets it. This is apart from platform.h, whose headers take longer to
   compile, since no kernel can be built until a target has been chosen. */
#ifndef QCC_FEATURES_H
#define QCC_FEATURES_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>
#elif defined(__APPLE__)
#include <stdio.h>
#include <sys/sysctl.h>

/* A number of 32 or 64 bits, or 0 if the system has no such name. */
static int64_t read_sysctl(const char *name) {
    int64_t value = 0;
    size_t bytes = sizeof value;
    return sysctlbyname(name, &value, &bytes, NULL, 0) ? 0 : value;
}
#endif

#if defined(__x86_64__)
#include "../amx.h"

#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
/* The bits of XCR0 that say that the system saves a kind of register. */
enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6, SAVES_TILES = 0x60000 };

static const struct cpu_feature {
    const char *name;
    unsigned leaf, subleaf, word, bits, saved;
} cpu_features[] = {
    {"sse2", 1, 0, EDX, 1u << 26, 0},
    {"ssse3", 1, 0, ECX, 1u << 9, 0},
    {"sse4_1", 1, 0, ECX, 1u << 19, 0},
    {"sse4_2", 1, 0, ECX, 1u << 20, 0},
    {"popcnt", 1, 0, ECX, 1u << 23, 0},
    {"bmi1", 7, 0, EBX, 1u << 3, 0},
    {"bmi2", 7, 0, EBX, 1u << 8, 0},
    {"gfni", 7, 0, ECX, 1u << 8, 0},
    {"fma", 1, 0, ECX, 1u << 12, SAVES_YMM},
    {"avx", 1, 0, ECX, 1u << 28, SAVES_YMM},
    {"f16c", 1, 0, ECX, 1u << 29, SAVES_YMM},
    {"avx2", 7, 0, EBX, 1u << 5, SAVES_YMM},
    {"avx_vnni", 7, 1, EAX, 1u << 4, SAVES_YMM},
    {"avx512f", 7, 0, EBX, 1u << 16, SAVES_ZMM},
    {"avx512dq", 7, 0, EBX, 1u << 17, SAVES_ZMM},
    {"avx512cd", 7, 0, EBX, 1u << 28, SAVES_ZMM},
    {"avx512bw", 7, 0, EBX, 1u << 30, SAVES_ZMM},
    {"avx512vl", 7, 0, EBX, 1u << 31, SAVES_ZMM},
    {"avx512vbmi", 7, 0, ECX, 1u << 1, SAVES_ZMM},
    {"avx512_vbmi2", 7, 0, ECX, 1u << 6, SAVES_ZMM},
    {"avx512_vnni", 7, 0, ECX, 1u << 11, SAVES_ZMM},
    {"avx512_vpopcntdq", 7, 0, ECX, 1u << 14, SAVES_ZMM},
    {"avx512_bf16", 7, 1, EAX, 1u << 5, SAVES_ZMM},
    {"avx512_fp16", 7, 0, EDX, 1u << 23, SAVES_ZMM},
    {"amx_int8", 7, 0, EDX, 1u << 24 | 1u << 25, SAVES_TILES}, /* with AMX-TILE */
};

static int read_cpuid(unsigned leaf, unsigned subleaf, unsigned words[4]) {
    return __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
}

#ifdef __APPLE__
/* macOS turns AVX-512's state on at a thread's first use. Before Darwin 21.3 a signal could spoil the masks. */
static unsigned with_promised_registers(unsigned saved) {
    char release[32] = "";
    size_t bytes = sizeof release - 1;
    int major = 0, minor = 0;
    if (!sysctlbyname("kern.osrelease", release, &bytes, NULL, 0)) sscanf(release, "%d.%d", &major, &minor);
    return major * 100 + minor >= 2103 && read_sysctl("hw.optional.avx512f") ? SAVES_ZMM : saved & SAVES_YMM;
}
#else
static unsigned with_promised_registers(unsigned saved) { return saved; }
#endif

static unsigned saved_registers(void) {
    unsigned words[4], low, high;
    int has_xgetbv = read_cpuid(1, 0, words) && words[ECX] >> 27 & 1;
    if (!has_xgetbv) return 0;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return with_promised_registers(low);
}

/* The tile registers take 8 KiB to save, so a process has to ask for them. */
enum { TILE_DATA_STATE = 18 };

#if defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>

static int is_granted_tiles(void) {
    enum { REQUEST_PERMISSION = 0x1023 }; /* ARCH_REQ_XCOMP_PERM */
    return !syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA_STATE);
}
#elif defined(_WIN32)
static int is_granted_tiles(void) {
    FARPROC enable = GetProcAddress(GetModuleHandleW(L"kernel32"), "EnableProcessOptionalXStateFeatures");
    return enable && ((BOOL (*)(DWORD64))(void (*)(void))enable)((DWORD64)1 << TILE_DATA_STATE);
}
#else
static int is_granted_tiles(void) { return 0; }
#endif

static int is_usable(const struct cpu_feature *feature) {
    unsigned words[4];
    return read_cpuid(feature->leaf, feature->subleaf, words) &&
           (words[feature->word] & feature->bits) == feature->bits &&
           (saved_registers() & feature->saved) == feature->saved &&
           (feature->saved != SAVES_TILES || (is_granted_tiles() && tiles_multiply_right()));
}

/* The whole size of a data cache, for a system that does not say. */
static inline int64_t cache_bytes_by_cpu(int level) {
    static const unsigned leaves[] = {4, 0x8000001d}; /* Intel's and AMD's, in one format */
    enum { END_OF_LIST = 0, INSTRUCTIONS = 2 };
    unsigned words[4];
    for (int i = 0; i < 2; i++)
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

#else
/* Only the system may read Arm's feature registers, and each has its own names for them. */
static const struct cpu_feature {
    const char *name;
    int hwcap_word, hwcap_bit;
    const char *sysctl;
    unsigned processor_feature;
} cpu_features[] = {
    {"asimd", 1, 1, "hw.optional.neon", 19},
    {"asimddp", 1, 20, "hw.optional.arm.FEAT_DotProd", 43},
    {"i8mm", 2, 13, "hw.optional.arm.FEAT_I8MM", 66},
};

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static int is_usable(const struct cpu_feature *feature) {
    return getauxval(feature->hwcap_word == 1 ? AT_HWCAP : AT_HWCAP2) >> feature->hwcap_bit & 1;
}
#elif defined(__aarch64__) && defined(__APPLE__)
static int is_usable(const struct cpu_feature *feature) { return read_sysctl(feature->sysctl) != 0; }
#elif defined(__aarch64__) && defined(_WIN32)
static int is_usable(const struct cpu_feature *feature) { return IsProcessorFeaturePresent(feature->processor_feature); }
#else
static int is_usable(const struct cpu_feature *feature) { return (void)feature, 0; }
#endif

static inline int64_t cache_bytes_by_cpu(int level) { return (void)level, 0; }
#endif

#endif
