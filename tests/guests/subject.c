// Something to trace, cover and search. Calls of getppid set its parts apart.
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Stores 3, 2 and 1 in the array, from its end.
void countdown(int *array);
void never(void);
__asm__(".text\n"
        "countdown: mov $3, %ecx\n"
        "1: mov %ecx, -4(%rdi,%rcx,4)\n"
        "   dec %ecx\n"
        "   jnz 1b\n"
        "   ret\n"
        "never: nop\n"
        "   ret\n");

static char *page;

// Spells "needle-in-a-haystack" backwards and across two pages. It is nowhere in the program's file.
__attribute__((noinline)) static char *spell(void) {
    volatile char *text = page + 4096 - 7;
    for (int at = 19; at >= 0; at--) text[at] = "offemf.jo.b.ibztubdl"[at] - 1;
    return page + 4096 - 7;
}

int main(int count, char **arguments) {
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    int array[3], ends[2];
    char byte;
    page = mmap(arguments[count], 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    getppid();
    countdown(array);
    getppid();
    if (count > 1) never();
    const char *text = spell();
    for (int round = 0; round < 10; round++) copy(page + 8192 + 100 * round, text, 20);
    if (pipe(ends) != 0 || write(ends[1], text, 20) != 20) return 1;
    for (int at = 0; at < 20; at++) {
        if (read(ends[0], &byte, 1) != 1) return 1;
    }
    getppid();
    return 0;
}
