// Code that reads the time-stamp counter, for a module.
#include <x86intrin.h>

unsigned long long time_a_read(void) {
    const unsigned long long start = __rdtsc();
    return __rdtsc() - start;
}
