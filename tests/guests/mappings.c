// Makes enough mappings for a tree of several levels, and prints what the kernel says of them.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// Only .symtab names `leave`. This keeps that table beyond the reach of the kernel's read-ahead.
asm(".pushsection .padding; .fill 4 << 20, 1, 1; .popsection");

static __attribute__((noipa)) void leave(void) {
    asm volatile("syscall" : : "a"(SYS_exit_group), "D"(0));
}

int main(void) {
    int self = open("/proc/self/exe", O_RDONLY), maps = open("/proc/self/maps", O_RDONLY);
    for (int n = 0; n < 1000; n++) {
        void *page = mmap(0, 4096, n % 4, n % 8 < 2 ? MAP_SHARED : MAP_PRIVATE, self, n % 5 * 4096);
        if (n % 7 == 0) munmap(page, 4096);
    }
    char text[4096];
    for (ssize_t size; (size = read(maps, text, sizeof text)) > 0;)
        if (write(1, text, size) != size) return 1;
    leave();
}
