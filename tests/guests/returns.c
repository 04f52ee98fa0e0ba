// Returns to where no call led, in the way that its argument names.

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

void pushed(void), thunk(void), built_in(void), smashed(void *), leave_now(void), generated(void *);
void goroutine(void), abandon_call(void), bare_return(void);

// `pushed` jumps by a return, as a runtime starts a coroutine. `smashed` has an unwinding table, as
// compiled code does, and overwrites its own return address. `thunk` does so as a retpoline does,
// `built_in` as V8's routines do, `generated` as a JIT compiler enters new code, and `goroutine` as
// Go ends one.
// `abandon_call` leaves a call open beneath its caller's stack, as a switch of stacks does.
__asm__(".text\n"
        "pushed: sub $4096, %rsp\n call bare_return\n"
        "        lea 1f(%rip), %rax\n push %rax\n ret\n .fill 8, 1, 0x90\n"
        "1:      add $4096, %rsp\n"
        "bare_return: ret\n"
        "smashed: .cfi_startproc\n mov %rsp, %rax\n mov %rdi, (%rax)\n ret\n .cfi_endproc\n"
        "thunk: .cfi_startproc\n lea leave_now(%rip), %rax\n mov %rax, (%rsp)\n ret\n .cfi_endproc\n"
        "built_in: pop %rax\n lea leave_now(%rip), %rax\n push %rax\n ret\n .fill 8, 1, 0x90\n"
        "leave_now: mov $231, %eax\n xor %edi, %edi\n syscall\n"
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

static void *new_code(void) {
    static const char exit_group[] = "\xb8\xe7\0\0\0\x31\xff\x0f\x05";
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memcpy(page + 64, exit_group, sizeof exit_group);
}

int main(int count, char **words) {
    if (count != 2) return 2;
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = preempt, .sa_flags = SA_SIGINFO}, NULL);
    if (!strcmp(words[1], "pushed")) pushed();
    if (!strcmp(words[1], "thunk")) thunk();
    if (!strcmp(words[1], "built-in")) built_in();
    if (!strcmp(words[1], "smashed")) smashed(leave_now);
    if (!strcmp(words[1], "preempted")) abandon_call();
    if (!strcmp(words[1], "goroutine")) goroutine();
    if (!strcmp(words[1], "generated")) generated(new_code());
    if (!strcmp(words[1], "shellcode")) smashed(new_code());
    return 0;
}
