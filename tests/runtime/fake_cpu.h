/* Stands in for CPUID, XGETBV and the request for tile state. It comes before the runtime's text. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <unistd.h>

unsigned leaf7_ebx, leaf7_edx, xcr0, refuses;
long request[3]; /* the last system call's number and arguments */

static int fake_cpuid(unsigned leaf, unsigned subleaf, unsigned *eax, unsigned *ebx, unsigned *ecx, unsigned *edx) {
    *eax = 0, *ebx = leaf == 7 ? leaf7_ebx : 0, *ecx = leaf == 1 ? 1u << 27 : 0, *edx = leaf == 7 ? leaf7_edx : 0;
    return 1;
}

static long fake_syscall(long number, long code, long feature) {
    request[0] = number, request[1] = code, request[2] = feature;
    return refuses ? -1 : 0;
}

#define __get_cpuid_count fake_cpuid
#define syscall fake_syscall
__asm__(".macro xgetbv\n movq xcr0@GOTPCREL(%rip), %rax\n movl (%rax), %eax\n.endm");
