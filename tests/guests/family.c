// Opens one of each kind of file and prints what /proc calls them. Then it has children that end in
// different ways.
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static void *idle(void *) {
    pause();
    return 0;
}

int main(void) {
    const struct sockaddr_in server = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}, {}};
    const struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(7001)};
    const struct sockaddr_un named = {AF_UNIX, "/tmp/door"};
    int ends[2];
    if (open("/dev/null", O_RDONLY) != 3 || pipe(ends) || eventfd(0, 0) != 6) return 1;
    if (bind(socket(AF_INET, SOCK_STREAM, 0), &server, sizeof server) || listen(7, 1)) return 2;
    if (connect(socket(AF_INET, SOCK_STREAM, 0), &server, sizeof server)) return 3;
    if (bind(socket(AF_INET6, SOCK_DGRAM, 0), &any, sizeof any)) return 4;
    if (bind(socket(AF_UNIX, SOCK_STREAM, 0), &named, sizeof named)) return 5;
    for (int descriptor = 3; descriptor <= 10; descriptor++) {
        char link[32], target[64] = {};
        sprintf(link, "/proc/self/fd/%d", descriptor);
        if (readlink(link, target, sizeof target - 1) > 0) dprintf(1, "%s\n", target);
    }

    if (!fork())
        return setresuid(1000, 1000, 1001) || execl("/bin/sh", "sh", "-c", "exit 7", "", "a b", (char *)0);
    wait(0);
    if (!fork()) return pthread_create(&(pthread_t){0}, 0, idle, 0) || raise(SIGTERM);
    wait(0);
}
