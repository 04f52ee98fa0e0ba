// Small loops, one for each class of instruction and each pattern of memory access. The host times
// each from its @ line to the next.
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#define MIB (1 << 20)
#define KEPT __attribute__((noinline, noclone))

static _Alignas(4096) unsigned char memory[256 * MIB];

static uint64_t next(uint64_t state) { return state * 6364136223846793005u + 1; }

static uint64_t arithmetic(void) {
    uint64_t state = 1;
    for (long i = 0; i < 200000000; i++) state = next(state) ^ state >> 17;
    return state;
}

static uint64_t division(void) {
    uint64_t sum = 0;
    for (int64_t i = 1; i < 60000000; i++) sum += (int64_t)next(i) / i;
    return sum;
}

static uint64_t branches(void) {
    uint64_t steps = 0;
    for (uint64_t start = 1; start < 600000; start++)
        for (volatile uint64_t number = start; number != 1; steps++) number = number & 1 ? 3 * number + 1 : number / 2;
    return steps;
}

KEPT static uint64_t fibonacci(int n) {
    if (n < 2) return n;
    volatile uint64_t first = fibonacci(n - 1);
    return fibonacci(n - 2) + first;
}

static uint64_t calls(void) { return fibonacci(39); }

KEPT static uint64_t twice(uint64_t value) { return 2 * value + 1; }
KEPT static uint64_t half(uint64_t value) { return value / 2 + 7; }

static uint64_t pointers(void) {
    static uint64_t (*volatile table[])(uint64_t) = {twice, half, half};
    uint64_t value = 1;
    for (unsigned i = 0; i < 100000000; i++) value = table[i % 3](value);
    return value;
}

static uint64_t atomics(void) {
    static uint64_t counter;
    for (long i = 0; i < 80000000; i++) __atomic_fetch_add(&counter, i, __ATOMIC_SEQ_CST);
    return counter;
}

static uint64_t doubles(void) {
    double x = 1;
    for (int i = 0; i < 30000000; i++) x = __builtin_sqrt(x * 1.0000001 + 0.1 / (i + 1)) + 1;
    return x * 1e9;
}

static uint64_t vectors(void) {
    __m128i *items = (__m128i *)memory, sum = _mm_set1_epi32(1);
    for (int round = 0; round < 200000; round++)
        for (int i = 0; i < 1000; i++) items[i] = sum = _mm_add_epi32(_mm_srli_epi32(sum, 1), items[i]);
    return _mm_cvtsi128_si64(sum);
}

static uint64_t x87(void) {
    volatile long double x = 1;
    for (int i = 0; i < 30000000; i++) x = x * 1.0000001L + 0.1L / (i + 1);
    return x * 1e9;
}

static uint64_t fsin(void) {
    long double sum = 0;
    for (int i = 0; i < 1000000; i++) {
        long double x = i;
        __asm__("fsin" : "+t"(x));
        sum += x;
    }
    return fabsl(sum) * 1e6;
}

static uint64_t strings(void) {
    for (int i = 0; i < 40000; i++) {
        void *to = memory + MIB + i % 64, *from = memory;
        size_t length = 100000;
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(length) : : "memory");
    }
    return memory[MIB + 100];
}

static uint64_t fresh(void) {
    for (size_t i = 0; i < sizeof memory; i += 4096) memory[i] = 1;
    return memory[4096];
}

static uint64_t stream(void) {
    uint64_t *words = (uint64_t *)memory, sum = 0;
    for (int round = 0; round < 8; round++)
        for (size_t i = 0; i < sizeof memory / 8; i++) words[i] = sum += words[i];
    return sum;
}

// The three arrays are exactly 16 MiB apart.
static uint64_t stride(void) {
    unsigned *a = (unsigned *)memory, *b = a + 4 * MIB, *c = b + 4 * MIB;
    for (int round = 0; round < 2000; round++)
        for (int i = 0; i < MIB / 4; i++) c[i] = a[i] + b[i] + round;
    return c[1024];
}

static uint64_t scatter(void) {
    uint64_t state = 1;
    for (int i = 0; i < 20000000; i++) memory[(state = next(state)) >> 36]++;
    return memory[77];
}

// Each load depends on the one before.
static uint64_t chase(void) {
    uint64_t state = 1;
    for (int i = 0; i < 2000000; i++) state = next(state) + memory[state >> 36];
    return state;
}

#define RUN(loop) (puts("@" #loop), printf("%lx\n", loop()))

int main(void) {
    setlinebuf(stdout);
    RUN(arithmetic);
    RUN(division);
    RUN(branches);
    RUN(calls);
    RUN(pointers);
    RUN(atomics);
    RUN(doubles);
    RUN(vectors);
    RUN(x87);
    RUN(fsin);
    RUN(strings);
    RUN(fresh);
    RUN(stream);
    RUN(stride);
    RUN(scatter);
    RUN(chase);
    puts("@end");
}
