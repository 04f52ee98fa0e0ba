// Does the forbidden thing that its first byte of input names. If it survives, it exits with 0.
#include <libcgc.h>

// Goes on in 64-bit mode.
#define WIDE(code) "ljmp $0x33, $1f; 1: .code64; " code "; .code32"

static int descend(volatile int depth) {
    return depth < 0 ? 0 : descend(depth + 1) + 1;
}

int main(void) {
    char choice = 0;
    void *page;
    receive_all(STDIN, &choice, 1);
    switch (choice) {
    case 't': asm volatile("rdtsc" ::: "eax", "edx"); break;
    case 'p': asm volatile("rdpmc" ::"c"(0) : "eax", "edx"); break;
    case 'o': asm volatile("out %%al, %%dx" ::"d"(0x510)); break;
    case 'b': asm volatile("int3"); break;
    case '/': asm volatile("div %0" ::"c"(0) : "eax", "edx"); break;
    case 'u': asm volatile("ud2"); break;
    case 'f': *(volatile char *)FLAG_PAGE = 0; break;
    case 's': return descend(0);
    case 'x':
        allocate(1, 0, &page);
        *(char *)page = '\xc3';
        ((void (*)(void))page)();
        break;
    // Each would be Linux's `getpid`.
    case 'e': asm volatile("mov %%esp, %%ebp; sysenter" ::"a"(20)); break;
    case 'c': asm volatile("syscall" ::"a"(20)); break;
    case 'w': asm volatile(WIDE("syscall")::"a"(39)); break;
    // It finds nothing of the loader in the registers that 32-bit code cannot see, and shows that in EBX.
    case 'r':
        random(&choice, 1, NULL);
        asm volatile(WIDE("rdfsbase %%rbx; rdgsbase %%rax; or %%rax, %%rbx\n"
                          ".irp r, 8, 9, 10, 11, 12, 13, 14, 15; or %%r\\r, %%rbx; .endr\n"
                          "test %%rbx, %%rbx; setz %%bl; mov $0x5151, %%esi; hlt")::);
        break;
    case 'l':
        for (;;) {}
    }
    return 0;
}
