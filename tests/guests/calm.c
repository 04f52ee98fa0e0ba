// An ordinary Linux program whose returns are odd and innocent, and which survives a fault.
#include <setjmp.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static sigjmp_buf rescue;

static void on_signal(int number) {
    if (number == SIGSEGV) siglongjmp(rescue, 1);
}

int main(void) {
    signal(SIGUSR1, on_signal);
    signal(SIGSEGV, on_signal);
    kill(getpid(), SIGUSR1);
    if (!sigsetjmp(rescue, 1)) *(volatile char *)main = 0;
    // Both return through frames whose calls were made on another copy of the stack.
    return fork() > 0 && wait(NULL) < 0;
}
