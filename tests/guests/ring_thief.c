// Opens and reads a file through io_uring, turns its bytes about, and sends them through the ring
// to a port of the loopback. No system call names the file or the buffer.

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static struct io_uring_params setup;
static int ring;
static char *queues;
static struct io_uring_sqe *entry;

// Submits one operation, and waits for its result.
static int run(struct io_uring_sqe operation) {
    *entry = operation;
    ++*(volatile unsigned *)(queues + setup.sq_off.tail);
    CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
    volatile unsigned *head = (unsigned *)(queues + setup.cq_off.head);
    const struct io_uring_cqe *results = (void *)(queues + setup.cq_off.cqes);
    int result = results[*head % setup.cq_entries].res;
    ++*head;
    CHECK(result >= 0);
    return result;
}

int main(int, char **words) {
    ring = syscall(SYS_io_uring_setup, 1, &setup);
    CHECK(ring >= 0);
    queues = mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    entry = mmap(NULL, sizeof *entry, PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);

    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(atoi(words[2]))};
    to.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int sender = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(sender, (void *)&to, sizeof to) == 0);

    char text[100] = "";
    int file = run((struct io_uring_sqe){.opcode = IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (long)words[1]});
    int length = run((struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = file, .addr = (long)text, .len = sizeof text});
    for (int index = 0; index < length; index++) text[index] ^= 0x55;
    run((struct io_uring_sqe){.opcode = IORING_OP_SEND, .fd = sender, .addr = (long)text, .len = length});
    return 0;
}
