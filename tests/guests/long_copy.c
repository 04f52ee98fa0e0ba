// Spends nearly all its time inside one REP MOVSB.
#include <stdio.h>
#include <string.h>

#include "stopwatch.h"

enum { SIZE = 1 << 20 };
static unsigned char buffer[SIZE + 1];
static volatile sig_atomic_t over;

static void stop(int, siginfo_t *, void *) { over = 1; }

int main(void) {
    unsigned copies = 0;
    memset(buffer, 1, sizeof buffer);
    every(300, stop);
    while (!over) {
        void *to = buffer;
        const void *from = buffer + 1;
        size_t count = SIZE;
        buffer[SIZE] = (unsigned char)++copies;
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    }
    printf("copied %u %u\n", copies, buffer[SIZE - 1]);
}
