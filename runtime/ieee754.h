/* Stops a build whose flags let the C compiler change a floating-point result. */
#ifndef QCC_IEEE754_H
#define QCC_IEEE754_H

/* An evaluation method of 16 differs from 0 only for _Float16. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || (defined(__GCC_IEC_559) && !__GCC_IEC_559) || \
    (__FLT_EVAL_METHOD__ != 0 && __FLT_EVAL_METHOD__ != 16)
#error "qcc's kernels need IEEE 754 arithmetic: remove -ffast-math, -Ofast, -funsafe-math-optimizations \
and their parts, -fsingle-precision-constant and -mfpmath=387"
#endif

#ifdef __clang__
/* Clang has no macros for the parts of -ffast-math, so a function that nothing calls tempts it to use each. */
#define QCC_REFUSE(flag) \
    ".error \"qcc's kernels need IEEE 754 arithmetic: remove " flag ", or what implies it\"\n"
#define QCC_REFUSE_IF_PROVEN(claim, flag) \
    if (__builtin_constant_p(claim) && (claim)) __asm__(QCC_REFUSE(flag))
#define QCC_BITS(value) __builtin_bit_cast(unsigned, value)

#ifdef __OPTIMIZE__
static __attribute__((used)) void qcc_refuse_fast_math(float x, float y) {
    float tiny = 0x1p-149f;
    QCC_REFUSE_IF_PROVEN(x == x, "-fno-honor-nans");
    QCC_REFUSE_IF_PROVEN(x * y != __builtin_inff(), "-fno-honor-infinities");
    QCC_REFUSE_IF_PROVEN(QCC_BITS(x + 0.0f) == QCC_BITS(x), "-fno-signed-zeros");
    QCC_REFUSE_IF_PROVEN(QCC_BITS(x / 3) == QCC_BITS(x * (1.0f / 3)), "-freciprocal-math");
    QCC_REFUSE_IF_PROVEN(QCC_BITS(tiny * 2) == 0, "-fdenormal-fp-math");
}
#else /* nothing is proven without optimization, so the flags are overridden instead */
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(precise, on)
#pragma clang diagnostic pop
#endif

/* -ffp-contract=fast overrules this pragma. The two operands are then one value, and share a register. */
#pragma STDC FP_CONTRACT OFF
#define QCC_REFUSE_CONTRACTION(kind) \
    __asm__(".ifc %0,%1\n" QCC_REFUSE("-ffp-contract=fast") ".endif" \
            : : kind(x * y + z), kind(__builtin_fmaf(x, y, z)))
#if defined(__x86_64__)
static __attribute__((used, target("fma"))) void qcc_refuse_contraction(float x, float y, float z) {
    QCC_REFUSE_CONTRACTION("x");
}
#elif defined(__aarch64__)
static __attribute__((used)) void qcc_refuse_contraction(float x, float y, float z) {
    QCC_REFUSE_CONTRACTION("w");
}
#endif
#endif

#endif
