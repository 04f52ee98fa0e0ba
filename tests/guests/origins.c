// Takes its input through all manner of copies and arithmetic. It shows each result by a write to
// a descriptor that is not open, and at last jumps to an address that it has read.
#include <emmintrin.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tmmintrin.h>
#include <unistd.h>

#define SHOW(name, value) syscall(SYS_write, 99, &(value), sizeof(value), name)
// Keeps the compiler from seeing through a value.
#define HIDE(value) __asm__ volatile("" : "+m"(value))

static unsigned char in[64];

static void copies(void) {
    unsigned char one[40], two[40], three[3], filled[2];
    size_t size = sizeof one;
    HIDE(size);
    memcpy(one, in + 1, size);
    memmove(one + 3, one, size - 3);
    void *to = two, *from = one;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
    memcpy(three, two + 20, 3);
    SHOW("copied", three);

    to = filled, size = 2;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(in[9]) : "memory");
    SHOW("filled", filled);

    uint32_t first, second = 0;
    __asm__("push %2; pop %q0; xchg %0, %1; bswap %1; cmp %0, %0; cmovne %0, %1; ror $8, %1"
            : "=&r"(first), "+&r"(second) : "r"(*(uint64_t *)in) : "cc");
    SHOW("juggled", second);
}

__attribute__((target("ssse3"))) static void vectors(void) {
    __m128i low = _mm_loadu_si128((void *)in), high = _mm_loadu_si128((void *)(in + 16));
    __m128i mixed = _mm_shuffle_epi32(_mm_unpackhi_epi8(_mm_alignr_epi8(high, low, 5), high), 1);
    uint32_t word = _mm_cvtsi128_si32(_mm_srli_si128(mixed, 1));
    SHOW("shuffled", word);

    float number;
    __asm__("flds %1; fld1; fxch; fstps %0; fstp %%st" : "=m"(number) : "m"(*(float *)(in + 8)));
    SHOW("x87", number);
}

static void arithmetic(void) {
    volatile unsigned char *byte = in;
    uint32_t address = (uint32_t)byte[4] << 24 | byte[5] << 16 | byte[6] << 8 | byte[7];
    SHOW("assembled", address);
    address += 0x10f0;
    SHOW("offset", address);

    unsigned char key = 0x5a;
    HIDE(key);
    // The last byte of the input is zero.
    unsigned char masked[] = {byte[10] ^ key, byte[63] ^ key};
    SHOW("masked", masked);

    char own[] = "0123456789ABCDEF";
    HIDE(own);
    char hex[] = {"0123456789abcdef"[byte[11] >> 4], own[byte[12] & 15]};
    SHOW("looked up", hex);

    unsigned char product = byte[13] * byte[14], hash = byte[15];
    SHOW("product", product);
    for (int round = 0; round < 100; round++) {
        hash = hash * 3 + 1;
        HIDE(hash);
    }
    SHOW("hashed", hash);
    SHOW("constant", key);
}

// The child's stack is a copy of the page, and its answer comes through a pipe.
static void processes(void) {
    // cppcheck-suppress variableScope ; it must outlive the fork
    unsigned char kept[2] = {in[20], in[21]}, back[2];
    int ends[2];
    HIDE(kept);
    if (pipe(ends) || !fork()) _exit(write(ends[1], kept, 2));
    wait(0);
    if (read(ends[0], back, 2) == 2) SHOW("piped", back);
}

static void ignore(int) {}

// For all this time, and through a signal, a sleep and every tick, the values are only in registers.
static void long_wait(void) {
    unsigned char held[2];
    signal(SIGUSR1, ignore);
    // cppcheck-suppress constStatement ; it declares a register variable
    register uint64_t general __asm__("r14") = in[30];
    register __m128i vector __asm__("xmm9") = _mm_cvtsi32_si128(in[31]);
    __asm__ volatile("" : "+r"(general), "+x"(vector));
    long call = SYS_getpid, pause[] = {0, 1000000};
    __asm__ volatile("syscall; mov %%eax, %%edi; mov %3, %%esi; mov %4, %%eax; syscall;"
                     "mov %6, %%rdi; xor %%esi, %%esi; mov %5, %%eax; syscall;"
                     "mov $10000000, %%ecx; 0: dec %%ecx; jnz 0b"
                     : "+&a"(call), "+r"(general), "+x"(vector)
                     : "i"(SIGUSR1), "i"(SYS_kill), "i"(SYS_nanosleep), "r"(pause)
                     : "rcx", "rdi", "rsi", "r11", "memory");
    held[0] = general, held[1] = _mm_cvtsi128_si32(vector);
    SHOW("held", held);
}

int main(int count, char **) {
    if (read(0, in, sizeof in) != sizeof in) return 1;
    copies();
    vectors();
    arithmetic();
    processes();
    // An argument is for those who step through it all.
    if (count == 1) long_wait();
    __asm__ volatile("push %0; ret" : : "r"((uint64_t)*(uint32_t *)(in + 40)));
}
