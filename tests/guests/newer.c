// Runs one instruction that some CPUs lack, or a trap. Before a trap, it can have a change to XMM0
// undone, by a restore or by a signal handler's return.
#include <signal.h>
#include <string.h>

static _Alignas(16) char area[512];

static void change(int signal) { __asm__ volatile("movd %0, %%xmm0" : : "r"(signal) : "xmm0"); }

int main(int count, char **arguments) {
    if (count != 2) return 2;
    if (strcmp(arguments[1], "avx2") == 0) __asm__("vpaddb %ymm0, %ymm0, %ymm0");
    if (strcmp(arguments[1], "avx512") == 0) __asm__("vpaddd %zmm0, %zmm0, %zmm0");
    if (strcmp(arguments[1], "trap") == 0) __builtin_trap();
    if (strcmp(arguments[1], "restore") == 0)
        __asm__ volatile("fxsave %0; pcmpeqb %%xmm0, %%xmm0; fxrstor %0; ud2" : "+m"(area));
    if (strcmp(arguments[1], "signal") == 0) {
        signal(SIGTRAP, change);
        __asm__ volatile("int3; ud2");
    }
}
