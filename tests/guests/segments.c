// The user-mode instructions that involve descriptor tables or the kernel. Linux sets those up
// alike everywhere, so each must print here what it prints on the host's CPU.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

static sigjmp_buf escape;

static void report(int number, siginfo_t *, void *context) {
    const greg_t *registers = ((const ucontext_t *)context)->uc_mcontext.gregs;
    printf("signal %d, vector %lld, error %llx\n", number, registers[REG_TRAPNO], registers[REG_ERR]);
    siglongjmp(escape, 1);
}

// Runs `code` with the selector in RCX, below the red zone, and prints RAX and ZF or the fault.
#define TRY(code)                                                                                   \
    do {                                                                                            \
        unsigned long result = 0x1122334455667788;                                                  \
        unsigned char zero;                                                                         \
        printf("%s with %lx: ", code, selector);                                                    \
        if (sigsetjmp(escape, 1)) break;                                                            \
        __asm__ volatile("sub $256, %%rsp; " code "; setz %1; add $256, %%rsp"                      \
                         : "+a"(result), "=b"(zero) : "c"(selector) : "rdx", "memory", "cc");       \
        printf("%lx %d\n", result, zero);                                                           \
    } while (0)

static void try_selector(const unsigned long selector) {
    // Bits 16 to 19 of LAR's result are undefined.
    TRY("lar %%ecx, %%eax; pushf; and $~0xf0000, %%rax; popf");
    TRY("lsl %%ecx, %%eax");
    TRY("verr %%cx");
    TRY("verw %%cx");
    TRY("mov %%ecx, %%ds; mov %%ds, %%eax");
    TRY("mov %%ecx, %%ss; mov %%ss, %%ax; mov $0x2b, %%edx; mov %%edx, %%ss");
    TRY("push %%rcx; pop %%gs; push %%gs; pop %%rax; movzwl %%ax, %%eax");
    TRY("push %%rcx; movl $7, -4(%%rsp); lgs -4(%%rsp), %%eax; pop %%rdx");
}

static void try_transfers(const unsigned long selector) {
    TRY("push %%rcx; lea 1f(%%rip), %%rdx; push %%rdx; lretq; 1: mov %%cs, %%eax");
    TRY("mov %%rsp, %%rdx; push $0x2b; push %%rdx; push $0x242; push %%rcx; lea 1f(%%rip), %%rdx; push %%rdx;"
        "iretq; 1: mov %%cs, %%eax");
    TRY("push %%rcx; movl $1f, -4(%%rsp); ljmp *-4(%%rsp); 1: pop %%rax");
    TRY("push %%rcx; sub $4, %%rsp; movl $1f, (%%rsp); lcall *(%%rsp); jmp 2f; 1: movzwl 4(%%rsp), %%eax; lretl;"
        "2: lea 12(%%rsp), %%rsp");
}

static void try_interrupts(const unsigned long selector) {
    TRY("int3");
    TRY("int $4");
    TRY("int $0x21");
    TRY(".byte 0xf1");
    TRY("hlt");
    TRY("in $0x80, %%al");
    TRY("cli");
}

// Linux loads such a selector when a 32-bit program returns from a signal's handler.
static void try_null_with_privilege(const unsigned long selector) {
    TRY("mov %%ecx, %%gs; int3");
    TRY("mov %%gs, %%eax; test %%eax, %%eax");
}

int main(void) {
    const struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_SIGINFO};
    for (int number = SIGILL; number <= SIGSEGV; number++) sigaction(number, &action, 0);

    const unsigned long data[] = {0, 0x10, 0x18, 0x23, 0x28, 0x2b, 0x33, 0x43, 0x7, 0xfff3};
    const unsigned long code[] = {0x33, 0, 0x10, 0x13, 0x2b, 0x7, 0xfff3};
    for (unsigned index = 0; index < sizeof data / sizeof *data; index++) try_selector(data[index]);
    for (unsigned index = 0; index < sizeof code / sizeof *code; index++) try_transfers(code[index]);
    try_interrupts(0);
    try_null_with_privilege(3);
}
