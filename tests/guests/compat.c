// Built for 32 bits. Makes calls through the vDSO and through INT 0x80, and computes on the x87.
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include "stopwatch.h"

static volatile sig_atomic_t over;

static void stop(int, siginfo_t *, void *) { over = 1; }

int main(void) {
    static const char greeting[] = "trapped\n";
    long result = SYS_write;
    __asm__ volatile("int $0x80" : "+a"(result) : "b"(1), "c"(greeting), "d"(sizeof greeting - 1) : "memory");
    // The sixth argument travels on the stack.
    if (mmap(0, 0x3000, PROT_READ, MAP_PRIVATE, 99, 0x7000) != MAP_FAILED) return 1;

    unsigned laps = 0, state = 1;
    every(200, stop);
    while (!over) state = state * 1103515245 + laps++ / 3;
    printf("%zu-bit %u %.3f %ld\n", 8 * sizeof(void *), state, laps / 7.0, (long)time(0));
}
