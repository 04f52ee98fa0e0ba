// A loop that advances only floating-point registers: SSE's, or with an argument the x87's.
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "stopwatch.h"

static void report(int, siginfo_t *, void *context) {
    const struct _libc_fpstate *fpu = ((const ucontext_t *)context)->uc_mcontext.fpregs;
    printf("summed %08x%08x %04x\n", fpu->_xmm[0].element[1], fpu->_xmm[0].element[0], fpu->_st[0].significand[3]);
    exit(0);
}

int main(int argc, char **) {
    static const double one = 1;
    every(argc > 1 ? 30 : 250, report);
    if (argc > 1) __asm__ volatile("fld1; fldz; 1: fadd %st(1), %st; jmp 1b");
    __asm__ volatile("xorpd %%xmm0, %%xmm0; movsd %0, %%xmm1; 1: addsd %%xmm1, %%xmm0; jmp 1b" : : "m"(one));
}
