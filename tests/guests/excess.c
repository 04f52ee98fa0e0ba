// Does what its argument names. Each is something that a pass could lose sight of.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

// Critical data, for a model.
long table[8];

static long must(long result) {
    if (result < 0) abort();
    return result;
}

static void install(const char *text) {
    int file = must(creat("/tmp/staged", 0600));
    must(write(file, text, strlen(text)));
    close(file);
    must(rename("/tmp/staged", "/tmp/config"));
    close(must(open("/tmp/config", O_RDONLY)));
}

static void versions(void) {
    for (int round = 0; round < 4200; round++) install("good");
    install("evil");
}

static void ignore(int) {}

// The signal is pending before the call begins, so it always interrupts it.
static void interrupted(void) {
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    signal(SIGUSR1, ignore);
    sigprocmask(SIG_BLOCK, &all, NULL);
    raise(SIGUSR1);
    // cppcheck-suppress unreachableCode ; the signal is blocked
    sigsuspend(&none);
}

// Splices three bytes of the flag from a pipe, one at a time.
static void spliced(void) {
    char flag[4];
    int pipe_ends[2], sockets[2];
    must(read(must(open("/flag", O_RDONLY)), flag, sizeof flag));
    must(pipe(pipe_ends));
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    must(write(pipe_ends[1], flag, sizeof flag));
    for (int byte = 0; byte < 3; byte++) must(splice(pipe_ends[0], NULL, sockets[0], NULL, 1, 0));
}

int main(int count, char **arguments) {
    if (count != 2) return 1;
    if (!strcmp(arguments[1], "versions")) versions();
    if (!strcmp(arguments[1], "interrupted")) interrupted();
    if (!strcmp(arguments[1], "spliced")) spliced();
}
