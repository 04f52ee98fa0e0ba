// Faults in the way that its argument names.

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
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

int main(int count, char **words) {
    if (count != 2) return 2;
    if (!strcmp(words[1], "abort")) abort();
    if (!strcmp(words[1], "handled")) return handled();
    if (!strcmp(words[1], "thread")) return in_thread();
    if (!strcmp(words[1], "killed")) return killed();
    return *nowhere;
}
