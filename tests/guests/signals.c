// Takes signals from a timer while it computes, and prints a sum of where they landed.
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>

#include "stopwatch.h"

static volatile unsigned long long taken, places;

static void note(int, siginfo_t *, void *context) {
    const greg_t *registers = ((const ucontext_t *)context)->uc_mcontext.gregs;
    places = places * 31 + (unsigned long long)(registers[REG_RIP] ^ registers[REG_RAX]);
    taken++;
}

int main(void) {
    unsigned long long state = 1;
    every(20, note);
    while (taken < 8) state = (state ^ state >> 7) * 6364136223846793005 + 1;
    pause();
    printf("signalled %llx %llx\n", places, state);
}
