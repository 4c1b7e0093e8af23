/* What a library shows of itself. Kernels get this too, so it includes nothing. */
#ifndef QCC_LINKAGE_H
#define QCC_LINKAGE_H

#ifdef _WIN32
#define QCC_EXPORT __attribute__((dllexport))
#define QCC_HIDDEN
#else
#define QCC_EXPORT __attribute__((visibility("default")))
#define QCC_HIDDEN __attribute__((visibility("hidden")))
#endif

#if defined(_WIN32) && defined(__x86_64__) && !defined(__clang__)
/* Here gcc aligns the stack to only 16 bytes, but spills wider vectors with aligned moves (its bug 54412). */
#define QCC_RENAME(from, to) __asm__(".macro " from " operands:vararg\n" to " \\operands\n.endm");
QCC_RENAME("vmovaps", "vmovups")
QCC_RENAME("vmovapd", "vmovupd")
QCC_RENAME("vmovdqa", "vmovdqu")
QCC_RENAME("vmovdqa32", "vmovdqu32")
QCC_RENAME("vmovdqa64", "vmovdqu64")
#endif

#endif
