// Makes the system calls that are hardest to follow from outside, and then crashes.
#include <linux/ipc.h>
#include <linux/net.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "stopwatch.h"

// The path is so far from all else that no fault maps it before the kernel reads it.
static const char far[3][1 << 17] = {[1] = "/never/touched"};
static int ends[2];

static void feed(int, siginfo_t *, void *) {
    setitimer(ITIMER_REAL, &(struct itimerval){}, 0);
    syscall(SYS_write, ends[1], "late", 4);
}

static int call32(int number, int a, int b, int c, int d, void *e) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c), "S"(d), "D"(e) : "memory");
    return number;
}

static void multiplexed(void) {
    enum { SOCKETCALL = 102, IPC = 117 };
    uint32_t *low = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    const uint32_t at = (uintptr_t)low;
    memcpy(low, (uint32_t[]){AF_INET, SOCK_STREAM, 0}, 12);
    const int socket = call32(SOCKETCALL, SYS_SOCKET, at, 0, 0, 0);
    memcpy(low, (uint32_t[]){socket, at + 12, 16}, 12);
    memcpy(low + 3, &(struct sockaddr_in){AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}, {}}, 16);
    call32(SOCKETCALL, SYS_CONNECT, at, 0, 0, 0);

    const int queue = call32(IPC, MSGGET, IPC_PRIVATE, IPC_CREAT | 0600, 0, 0);
    memcpy(low, "\5\0\0\0note", 8);
    call32(IPC, MSGSND, queue, 4, 0, low);
    memcpy(low, (uint32_t[]){at + 64, 5}, 8);
    call32(IPC, MSGRCV, queue, 99, 0, low);
}

int main(void) {
    char first[3] = {}, second[9] = {};
    access(far[1], R_OK);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);

    _Alignas(struct cmsghdr) int control[] = {CMSG_LEN(4), 0, SOL_SOCKET, SCM_RIGHTS, 2, 0};
    struct iovec out[] = {{"ab", 2}, {"cd\n", 3}}, in[] = {{first, 3}, {second, 9}};
    sendmsg(ends[1], &(struct msghdr){0, 0, out, 2, control, sizeof control, 0}, MSG_NOSIGNAL);
    poll(&(struct pollfd){ends[0], POLLIN | POLLPRI, 0}, 1, -1);
    syscall(SYS_readv, ends[0], in, 2);

    every(100, feed);
    syscall(SYS_read, ends[0], second, 9);
    multiplexed();
    *(volatile int *)(uintptr_t)(0x120 + ends[0]) = 0;
}
