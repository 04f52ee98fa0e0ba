// A loop whose only progress is a counter in memory.
#include <stdio.h>
#include <stdlib.h>

#include "stopwatch.h"

static volatile long laps;

static void report(int, siginfo_t *, void *) {
    printf("counted %ld\n", laps);
    exit(0);
}

int main(void) {
    every(300, report);
    __asm__ volatile("1: incq %0; jmp 1b" : "+m"(laps));
}
