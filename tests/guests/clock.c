// Reads the time-stamp counter from user mode, and then asks to be refused it.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <x86intrin.h>

static void refused(int) {
    puts("refused");
    exit(0);
}

int main(void) {
    const unsigned long long start = __rdtsc();
    unsigned long long last = start;
    for (int read = 0; read < 3000; read++) {
        const unsigned long long now = __rdtsc();
        if (now <= last) return 1;
        last = now;
    }
    usleep(20000);
    last = __rdtsc();
    if (last - start < 20000000) return 2;
    printf("ticked %llu\n", last - start);
    signal(SIGSEGV, refused);
    prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
    return __rdtsc() ? 3 : 4;
}
