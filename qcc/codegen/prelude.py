"""The fixed text of a C file: its pragmas, the ABI, types and support code."""

from __future__ import annotations

from functools import cache

from qcc.codegen.target import Target
from qcc.ir.resources import runtime_folder

HEADERS = ("platform/linkage.h", "qcc_abi.h")  # of the runtime, which each file starts with

FEWER_PASSES = """\
#ifndef __clang__
/* These take a sixth of gcc's time, and find nothing here. */
#pragma GCC optimize("no-tree-pta", "no-ipa-modref", "no-ipa-pure-const", "no-thread-jumps", "no-dse")
#pragma GCC optimize("no-tree-dse", "no-tree-sink", "no-tree-bit-ccp", "no-tree-slsr", "no-tree-reassoc")
#endif
"""

_EXACTNESS = """\
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || __FLT_EVAL_METHOD__ == 2
#error "these kernels need IEEE 754 arithmetic: build them without -ffast-math"
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "these kernels need a little-endian CPU"
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
/* Without rounding-math, gcc takes `0 - (float)i` for a negation, which gives -0. */
#pragma GCC optimize("fp-contract=off", "rounding-math", "wrapv")
/* All that -O1 lacks: vectors are kept across calls and cleared on return, and loads are paired. */
#pragma GCC optimize("caller-saves", "ipa-ra", "expensive-optimizations", "peephole2", "align-loops=32")
/* These passes make it copy or spill the registers of a tile. */
#pragma GCC optimize("no-schedule-insns")
#ifdef __x86_64__
#pragma GCC optimize("no-tree-coalesce-vars", "ira-region=one")
#endif
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
"""

# These judge the op rather than its C, or mistake a masked access for a whole one.
_IGNORED_WARNINGS = (
    "unused-variable",
    "unused-but-set-variable",
    "unused-const-variable",
    "unused-parameter",
    "tautological-compare",
    "type-limits",
    "array-bounds",
    "psabi",
)

_FLOAT_MODE = """\
/* Results need rounding to nearest, subnormals, and no traps. The caller's mode is put back. */
#if defined(__x86_64__)
typedef uint32_t qcc_float_mode;
QCC_INLINE void qcc_set_mode(uint32_t mode) { __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
QCC_INLINE void qcc_enter(qcc_float_mode *saved) {
    __asm__ volatile("stmxcsr %0" : "=m"(*saved));
    if ((*saved & 0xffc0) != 0x1f80) qcc_set_mode(0x1f80);
}
QCC_INLINE void qcc_leave(const qcc_float_mode *saved) {
    if ((*saved & 0xffc0) != 0x1f80) qcc_set_mode(*saved);
}
#elif defined(__aarch64__)
typedef uint64_t qcc_float_mode;
QCC_INLINE void qcc_set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
QCC_INLINE void qcc_enter(qcc_float_mode *saved) {
    __asm__ volatile("mrs %0, fpcr" : "=r"(*saved));
    if (*saved) qcc_set_mode(0);
}
QCC_INLINE void qcc_leave(const qcc_float_mode *saved) {
    if (*saved) qcc_set_mode(*saved);
}
#else
#include <fenv.h>
typedef fenv_t qcc_float_mode;
QCC_INLINE void qcc_enter(qcc_float_mode *saved) {
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}
QCC_INLINE void qcc_leave(const qcc_float_mode *saved) { fesetenv(saved); }
#endif"""

_ALLOCATE = """\
/* Room for the product of `sizes` bytes, or NULL if that is too much. */
QCC_STATIC void *qcc_allocate_array(const qcc_context *context, int rank, const int64_t *sizes) {
    int64_t bytes = 1;
    _Bool overflows = 0;
    for (int i = 0; i < rank; i++) {
        if (sizes[i] <= 0) return context->allocate(context->user, 64);
        overflows |= __builtin_mul_overflow(bytes, sizes[i], &bytes);
    }
    if (overflows || bytes > PTRDIFF_MAX - 63) return NULL;
    return context->allocate(context->user, (size_t)(bytes + 63) / 64 * 64);
}"""

_WORKERS = """\
QCC_INLINE int64_t qcc_workers(const qcc_context *context, int64_t wanted, int64_t tasks) {
    if (wanted > tasks) wanted = tasks;
    return wanted < context->threads ? wanted : context->threads;
}"""

_SHUFFLE = """\
#ifdef __clang__
#define QCC_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define QCC_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vec_i32){__VA_ARGS__})
#endif"""

_OR_MEMORY = """\
#ifdef __clang__ /* given the choice, it always takes memory */
#define QCC_OR_MEMORY
#else
#define QCC_OR_MEMORY "m"
#endif"""

_RESIZABLE = """\
#ifdef __clang__ /* version 22 misnames the lower parts of zmm16 to zmm31 */
#define QCC_RESIZABLE "x"
#else
#define QCC_RESIZABLE "v"
#endif"""

_OPAQUE = """\
/* Hides where a float came from, so that the compiler cannot merge the next step into the last. */
#if defined(__x86_64__)
#define QCC_OPAQUE(value) __asm__("" : "+x"(value))
#elif defined(__aarch64__)
#define QCC_OPAQUE(value) __asm__("" : "+w"(value))
#else
#define QCC_OPAQUE(value) __asm__("" : "+m"(value))
#endif"""

_COMPARED = """\
/* On Arm clang merges a comparison and a choice into fmaxnm, which is wrong for a signalling NaN. */
#if defined(__aarch64__) && defined(__clang__)
#define QCC_COMPARED(value) __asm__("" : "+w"(value))
#else
#define QCC_COMPARED(value)
#endif"""

_HAS_FMA = """\
#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define QCC_HAS_FMA 1
#else
#define QCC_HAS_FMA 0
#endif"""

SUPPORT = {
    "QCC_INLINE": "#define QCC_INLINE static inline __attribute__((always_inline, unused))",
    "QCC_STATIC": "#define QCC_STATIC static __attribute__((unused))",
    "QCC_ROUTINE": "#define QCC_ROUTINE static __attribute__((noinline))",
    "QCC_LINKED": "#define QCC_LINKED QCC_HIDDEN __attribute__((noinline))",
    "QCC_ALIGNED": "#define QCC_ALIGNED __attribute__((aligned(64)))",
    "QCC_STORED": "#define QCC_STORED __attribute__((may_alias, aligned(1)))",
    "QCC_AT": "/* An address that may lie outside its array. */\n"
    "#define QCC_AT(p, offset) ((void *)((uintptr_t)(p) + (uintptr_t)(offset) * sizeof *(p)))",
    "QCC_SHUFFLE": _SHUFFLE,
    "QCC_OPAQUE": _OPAQUE,
    "QCC_COMPARED": _COMPARED,
    "QCC_HAS_FMA": _HAS_FMA,
    "QCC_OR_MEMORY": _OR_MEMORY,
    "QCC_RESIZABLE": _RESIZABLE,
    "qcc_float_mode": _FLOAT_MODE,
    "qcc_allocate_array": _ALLOCATE,
    "qcc_workers": _WORKERS,
}


def type_definitions(target: Target) -> dict[str, str]:
    def vector(name: str, element: str, size: int, remark: str = "") -> None:
        types[name] = f"typedef {element} {name} __attribute__((vector_size({size} * QCC_LANES)));{remark}"

    types = {"QCC_LANES": f"#define QCC_LANES {target.machine.lanes}"}
    for bits in (8, 16, 32, 64):
        types[f"qcc_i{bits}"] = f"typedef int{bits}_t qcc_i{bits} QCC_STORED;"
        types[f"qcc_u{bits}"] = f"typedef uint{bits}_t qcc_u{bits} QCC_STORED;"
    types["qcc_f32"] = "typedef float qcc_f32 QCC_STORED;"
    for size in (8, 16, 32, 64):
        fields = f"struct __attribute__((may_alias)) {{ char bytes[{size}]; }}"
        types[f"qcc_bytes{size}"] = f"typedef {fields} qcc_bytes{size};"
    for bits in (32, 64):
        vector(f"vec_i{bits}", f"uint{bits}_t", bits // 8, " /* unsigned, so that it wraps */")
        vector(f"vec_signed{bits}", f"int{bits}_t", bits // 8)
    vector("vec_halves", "uint16_t", 4, " /* two to a lane */")
    vector("vec_pairs", "uint64_t", 4, " /* neighbouring lanes as one */")
    vector("vec_f32", "float", 4)
    vector("vec_bool", "int32_t", 4, " /* 0 or -1 */")
    if target.has_mask_registers:
        types["vec_bool"] = f"typedef uint{target.machine.lanes}_t vec_bool; /* a bit for each lane */"
    for name in ("i32", "i64", "f32"):
        types[f"vec_stored_{name}"] = f"typedef vec_{name} vec_stored_{name} QCC_STORED;"
    return types


@cache
def preamble() -> str:
    """Return what starts a file, whatever its target."""
    warnings = "".join(f'#pragma GCC diagnostic ignored "-W{warning}"\n' for warning in _IGNORED_WARNINGS)
    headers = [(runtime_folder() / name).read_text("utf-8") for name in HEADERS]
    return "\n".join([f"{_EXACTNESS}{FEWER_PASSES}{warnings}", *headers])
