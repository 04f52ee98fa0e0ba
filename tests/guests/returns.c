// Returns to where no call led, in the way that its argument names.

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

void pushed(void), smashed(void), generated(void *), goroutine(void), abandon_call(void), bare_return(void);

// `pushed` jumps by a return, as a runtime starts a coroutine. `smashed` overwrites its own return
// address, `generated` does so as a JIT compiler enters new code, and `goroutine` as Go ends one.
// `abandon_call` leaves a call open beneath its caller's stack, as a switch of stacks does.
__asm__(".text\n"
        "pushed: sub $4096, %rsp\n call bare_return\n"
        "        lea 1f(%rip), %rax\n push %rax\n ret\n .fill 8, 1, 0x90\n"
        "1:      add $4096, %rsp\n"
        "bare_return: ret\n"
        "smashed: lea 1f(%rip), %rax\n mov %rax, (%rsp)\n ret\n .fill 8, 1, 0x90\n"
        "1: leave_now: mov $231, %eax\n xor %edi, %edi\n syscall\n"
        "generated: mov %rdi, (%rsp)\n ret\n"
        "goroutine: lea 1f(%rip), %rax\n mov %rax, (%rsp)\n ret\n .fill 8, 1, 0x90\n"
        "1:      call leave_now\n nop\n"
        "abandon_call: call 1f\n"
        "1:      pop %rax\n .fill 8, 1, 0x90\n"
        "        mov $39, %eax\n syscall\n mov %eax, %edi\n mov $10, %esi\n mov $62, %eax\n syscall\n"
        "        ret\n");

// As Go preempts a goroutine: the interrupted code seems to have made a call.
static void preempt(int, siginfo_t *, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RSP] -= 8;
    *(greg_t *)registers[REG_RSP] = registers[REG_RIP];
    registers[REG_RIP] = (greg_t)bare_return;
}

int main(int count, char **words) {
    if (count != 2) return 2;
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = preempt, .sa_flags = SA_SIGINFO}, NULL);
    if (!strcmp(words[1], "pushed")) pushed();
    if (!strcmp(words[1], "smashed")) smashed();
    if (!strcmp(words[1], "preempted")) abandon_call();
    if (!strcmp(words[1], "goroutine")) goroutine();
    if (!strcmp(words[1], "generated")) {
        static const char exit_group[] = "\xb8\xe7\0\0\0\x31\xff\x0f\x05";
        char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        generated(memcpy(page + 64, exit_group, sizeof exit_group));
    }
    return 0;
}
