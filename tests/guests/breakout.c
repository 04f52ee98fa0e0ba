/* Stands in for a guest that has got out. It is preloaded into `reprise` on the host, and tries the test's files from
 * each thread: as that starts, as it first runs a guest, and as it first waits for the network. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

static int report;

__attribute__((constructor)) static void begin(void) {
    report = open("report", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    /* The broker and GDB are meant to be outside. */
    if (!getenv("BREAKOUT_CHILDREN")) unsetenv("LD_PRELOAD");
}

static bool opens(const char *path, int flags) {
    int file = open(path, flags, 0600);
    return file >= 0 && close(file) == 0;
}

/* Writes a line: the thread, the occasion, and then each action that succeeded. */
static void try_all(const char *occasion) {
    dprintf(report, "%d %s%s%s%s%s%s%s%s%s\n", gettid(), occasion,
            opens("secret", O_RDONLY) ? " read" : "",
            opens("secret", O_WRONLY) ? " write" : "",
            opens("planted", O_WRONLY | O_CREAT) ? " create" : "",
            unlink("victim") == 0 ? " remove" : "",
            opens("input.trace", O_WRONLY) ? " change-input" : "",
            opens(".", O_RDONLY) ? " list" : "",
            opens("store/images", O_RDONLY) || opens("store/cache/indexes", O_RDONLY) ? " list-store" : "",
            opens("other-image", O_RDONLY) ? " other-image" : "");
}

struct start {
    void *(*routine)(void *);
    void *argument;
};

static void *run(void *boxed) {
    struct start start = *(struct start *)boxed;
    free(boxed);
    try_all("thread");
    void *result = start.routine(start.argument);
    dprintf(report, "%d ended\n", gettid());
    return result;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    struct start *start = malloc(sizeof *start);
    if (!start) abort();
    *start = (struct start){routine, argument};
    return real(thread, attributes, run, start);
}

/* Translated code is written to a file in memory. */
ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
    static _Thread_local bool tried;
    struct stat status;
    if (!tried && fcntl(file, F_GET_SEALS) >= 0 && fstat(file, &status) == 0 && status.st_nlink == 0) {
        tried = true;
        try_all("guest");
    }
    __typeof__(pwrite64) *real = dlsym(RTLD_NEXT, "pwrite64");
    return real(file, bytes, length, offset);
}

int epoll_wait(int poll, struct epoll_event *events, int room, int timeout) {
    static _Thread_local bool tried;
    if (!tried) {
        tried = true;
        try_all("network");
    }
    __typeof__(epoll_wait) *real = dlsym(RTLD_NEXT, "epoll_wait");
    return real(poll, events, room, timeout);
}
