// Moves bytes in the way that its argument names, with no plain read or write of them.
#include <fcntl.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ENTRIES = 8, PORT = 9, GROUP = 1 };

static struct io_uring_params setup;
static int ring;
static char *queues;
static struct io_uring_sqe *entries;
// Every entry gets these.
static unsigned char common_flags;

static long must(long result) {
    if (result < 0) abort();
    return result;
}

static unsigned *word(unsigned offset) { return (unsigned *)(queues + offset); }

static void open_ring(unsigned flags) {
    setup.flags = flags;
    ring = must(syscall(SYS_io_uring_setup, ENTRIES, &setup));
    queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    entries = mmap(NULL, ENTRIES * sizeof *entries, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
}

static void queue(struct io_uring_sqe entry) {
    unsigned tail = *word(setup.sq_off.tail);
    entry.flags |= common_flags;
    entry.user_data = tail;
    entries[tail % ENTRIES] = entry;
    word(setup.sq_off.array)[tail % ENTRIES] = tail % ENTRIES;
    __atomic_store_n(word(setup.sq_off.tail), tail + 1, __ATOMIC_RELEASE);
}

// Submits what is queued, and waits for one result.
static int result(void) {
    must(syscall(SYS_io_uring_enter, ring, ENTRIES, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0));
    unsigned head = *word(setup.cq_off.head);
    while (__atomic_load_n(word(setup.cq_off.tail), __ATOMIC_ACQUIRE) == head) sched_yield();
    int value = ((struct io_uring_cqe *)word(setup.cq_off.cqes))[head % setup.cq_entries].res;
    __atomic_store_n(word(setup.cq_off.head), head + 1, __ATOMIC_RELEASE);
    return value;
}

static int run(struct io_uring_sqe entry) {
    queue(entry);
    return result();
}

static int sink(void) {
    int ends[2];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    return ends[0];
}

// Returns the socket on the port, once a client has sent it these two texts.
static int client(int type, const char *first, const char *second) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int server = must(socket(AF_INET, type, 0)), peer = must(socket(AF_INET, type, 0));
    must(setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    must(bind(server, (struct sockaddr *)&address, sizeof address));
    if (type == SOCK_STREAM) must(listen(server, 1));
    must(connect(peer, (struct sockaddr *)&address, sizeof address));
    must(write(peer, first, strlen(first)));
    must(write(peer, second, strlen(second)));
    close(peer);
    return type == SOCK_STREAM ? must(accept(server, NULL, NULL)) : server;
}

// Sends bytes 5 to 8 of the flag, and then by splices 9 to 11.
static void send_flag(void) {
    char part[4] = "";
    int out = sink(), ends[2];
    must(pipe(ends));
    run((struct io_uring_sqe){.opcode = IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (long)"/missing"});
    int file = must(run((struct io_uring_sqe){.opcode = IORING_OP_OPENAT, .fd = AT_FDCWD, .addr = (long)"/flag"}));
    queue((struct io_uring_sqe){.opcode = IORING_OP_READ, .flags = IOSQE_IO_LINK, .fd = file, .addr = (long)part, .len = 4, .off = 5});
    must(run((struct io_uring_sqe){.opcode = IORING_OP_SEND, .fd = out, .addr = (long)part, .len = 4}));
    must(result());
    queue((struct io_uring_sqe){.opcode = IORING_OP_SPLICE, .flags = IOSQE_IO_LINK, .splice_fd_in = file, .splice_off_in = 9, .fd = ends[1], .off = -1, .len = 3});
    must(run((struct io_uring_sqe){.opcode = IORING_OP_SPLICE, .splice_fd_in = ends[0], .splice_off_in = -1, .fd = out, .off = -1, .len = 3}));
    must(result());
}

// Receives into buffers that the kernel chooses, from a fixed file, and sends the second on.
static void receive_many(void) {
    static char buffers[4][4];
    int in = client(SOCK_STREAM, "abcd", "efgh");
    must(syscall(SYS_io_uring_register, ring, IORING_REGISTER_FILES, &in, 1));
    must(run((struct io_uring_sqe){.opcode = IORING_OP_PROVIDE_BUFFERS, .fd = 4, .addr = (long)buffers, .len = 4, .buf_group = GROUP}));
    queue((struct io_uring_sqe){.opcode = IORING_OP_RECV, .flags = IOSQE_FIXED_FILE | IOSQE_BUFFER_SELECT, .ioprio = IORING_RECV_MULTISHOT, .buf_group = GROUP});
    while (must(result()) > 0) {}
    struct iovec second = {buffers[1], 4};
    must(run((struct io_uring_sqe){.opcode = IORING_OP_WRITEV, .fd = sink(), .addr = (long)&second, .len = 1}));
}

// A `recvmsg` whose buffer the kernel chooses.
static void receive_message(void) {
    static char buffer[8];
    struct msghdr header = {.msg_iov = &(struct iovec){NULL, sizeof buffer}, .msg_iovlen = 1};
    must(run((struct io_uring_sqe){.opcode = IORING_OP_PROVIDE_BUFFERS, .fd = 1, .addr = (long)buffer, .len = sizeof buffer, .buf_group = GROUP}));
    must(run((struct io_uring_sqe){.opcode = IORING_OP_RECVMSG, .flags = IOSQE_BUFFER_SELECT, .fd = client(SOCK_DGRAM, "ab", "cd"), .addr = (long)&header, .buf_group = GROUP}));
}

// Receives two datagrams at once, and sends them on in the other order.
static void batches(void) {
    char texts[2][3];
    struct iovec parts[2] = {{texts[0], 3}, {texts[1], 3}};
    struct mmsghdr in[2], out[2];
    for (int index = 0; index < 2; index++) {
        in[index] = out[1 - index] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[index], .msg_iovlen = 1}};
    }
    must(recvmmsg(client(SOCK_DGRAM, "abc", "def"), in, 2, 0, NULL));
    must(sendmmsg(sink(), out, 2, 0));
}

// A child passes a client's bytes on from a pipe, which may still be empty as it begins.
static void splices(void) {
    int in = client(SOCK_STREAM, "abcd", "efgh"), ends[2], copy[2];
    must(pipe(ends));
    must(pipe(copy));
    if (must(fork()) == 0) {
        must(splice(ends[0], NULL, sink(), NULL, 3, 0));
        must(tee(ends[0], copy[1], 2, 0));
        must(splice(ends[0], NULL, must(creat("/tmp/rest", 0600)), NULL, 5, 0));
        _exit(0);
    }
    usleep(10000);
    must(splice(in, NULL, ends[1], NULL, 8, 0));
    wait(NULL);
}

int main(int count, char **arguments) {
    if (count != 2) return 1;
    const char *way = arguments[1];
    open_ring(!strcmp(way, "polled") ? IORING_SETUP_SQPOLL : 0);
    if (!strcmp(way, "worker")) common_flags = IOSQE_ASYNC;
    if (!strcmp(way, "multishot")) receive_many();
    else if (!strcmp(way, "message")) receive_message();
    else if (!strcmp(way, "batches")) batches();
    else if (!strcmp(way, "splices")) splices();
    else if (!strcmp(way, "stdin")) must(splice(0, NULL, sink(), NULL, 4, 0));
    else send_flag();
    return 0;
}
