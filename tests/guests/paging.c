// Does all that makes Linux clear an accessed or dirty bit, or change a permission.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, SIZE = 32 * PAGE };

static void touch(volatile char *memory) {
    for (int at = 0; at < SIZE; at += PAGE) memory[at]++;
}

int main(void) {
    char *memory = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const int references = open("/proc/self/clear_refs", O_WRONLY);
    for (int round = 0; round < 4; round++) {
        touch(memory);
        if (fork() == 0) _exit(memory[0]);
        wait(0);
        touch(memory);
        if (write(references, "1", 1) != 1 || madvise(memory, SIZE, MADV_COLD)) return 1;
        if (mprotect(memory, SIZE, PROT_READ) || mprotect(memory, SIZE, PROT_READ | PROT_WRITE)) return 2;
    }
    printf("paged %d\n", memory[PAGE]);
}
