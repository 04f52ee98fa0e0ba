// Single-steps a child, and then catches its store with a hardware watchpoint.
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long watched;

static long resume(enum __ptrace_request how, pid_t child) {
    ptrace(how, child, 0, 0);
    wait(0);
    return ptrace(PTRACE_PEEKUSER, child, offsetof(struct user, regs.rip), 0);
}

int main(void) {
    const pid_t child = fork();
    if (child == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        kill(getpid(), SIGSTOP);
        __asm__ volatile("int3; nop; nop; nop");
        watched = 7;
        watched = 8;
        _exit(0);
    }
    wait(0);
    const long start = resume(PTRACE_CONT, child);
    resume(PTRACE_SINGLESTEP, child);
    printf("stepped %ld\n", resume(PTRACE_SINGLESTEP, child) - start);
    ptrace(PTRACE_POKEUSER, child, offsetof(struct user, u_debugreg[0]), &watched);
    ptrace(PTRACE_POKEUSER, child, offsetof(struct user, u_debugreg[7]), 0x90001);
    resume(PTRACE_CONT, child);
    printf("watched %ld\n", ptrace(PTRACE_PEEKDATA, child, &watched, 0));
    kill(child, SIGKILL);
}
