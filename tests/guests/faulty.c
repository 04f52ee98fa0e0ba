// Faults in the way that its argument names.

#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

static int *volatile nowhere;
static sigjmp_buf recovery;

static void recover(int number) {
    siglongjmp(recovery, number);
}

static void *read_null(void *unused) {
    return *nowhere ? unused : NULL;
}

static int handled(void) {
    signal(SIGSEGV, recover);
    return sigsetjmp(recovery, 1) == 0 ? *nowhere + 1 : 0;
}

static int in_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, read_null, NULL);
    return pthread_join(thread, NULL);
}

// The child dies of SIGSEGV, by no fault of its own.
static int killed(void) {
    pid_t child = fork();
    while (child == 0) pause();
    kill(child, SIGSEGV);
    return wait(NULL) != child;
}

#ifdef __x86_64__
#define REG_PC REG_RIP
#define REG_SP REG_RSP
#else
#define REG_PC REG_EIP
#define REG_SP REG_ESP
#endif

static const char *way;
static volatile char *guarded;

static int is(const char *name) {
    return !strcmp(way, name);
}

static void use_a_file(void) {
    close(open("/dev/null", O_WRONLY));
}

// Like Go's runtime, which reports a fault only once its handler has returned.
static void panic(void) {
    if (write(2, "panic\n", 6) != 6) _exit(0);
    if (is("panic-recover")) use_a_file();
    if (is("panic-late")) for (volatile int count = 0; count < 10000000; count++) {}
    if (is("panic-abort")) abort();
    _exit(2);
}

static void redirect(int, siginfo_t *, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_PC] = (greg_t)panic;
    registers[REG_SP] = ((registers[REG_SP] - 256) & -16) - sizeof(void *);
}

static void handle(int number) {
    use_a_file();
    if (is("handler-exit")) _exit(1);
    if (is("handler-hide")) _exit(0);
    if (is("handler-abort")) abort();
    if (is("handler-jump")) siglongjmp(recovery, number);
    if (is("handler-mend")) mprotect((void *)guarded, 1, PROT_READ);
    if (is("handler-raise")) kill(getpid(), number);
}

__attribute__((noinline)) static int read_guarded(void) {
    return *guarded;
}

// The status is a failure even if it gets over the fault.
static int with_handler(void) {
    static char stack[1 << 16];
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_NODEFER | SA_RESETHAND};
    if (way[0] == 'p') action = (struct sigaction){.sa_sigaction = redirect, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGSEGV, &action, NULL);
    guarded = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (sigsetjmp(recovery, 1) == 0) return 1 + read_guarded();
    use_a_file();
    return 1;
}

int main(int count, char **words) {
    if (count != 2) return 2;
    way = words[1];
    if (!strncmp(way, "handler-", 8) || !strncmp(way, "panic", 5)) return with_handler();
    if (is("abort")) abort();
    if (is("handled")) return handled();
    if (is("thread")) return in_thread();
    if (is("killed")) return killed();
    return *nowhere;
}
