// Sends flags to itself over TCP, in the ways that its arguments name.

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define FAR 4200000
// More than both ends of a connection hold.
#define FLOOD (24 << 20)

static int server, client;
static char big[FAR + 100];

static void connect_to_self(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &size) == 0);
    client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(client, (void *)&address, size) == 0);
    server = accept(listener, NULL, NULL);
}

static void discard_replies(void) {
    if (fork() != 0) return;
    close(server);
    while (read(client, big, sizeof big) > 0) {}
    _exit(0);
}

static void put(int fd, const char *text) {
    CHECK(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
}

static void store(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    put(file, text);
    close(file);
}

static struct iovec far_into(const char *flag) {
    memset(big, ' ', FAR);
    return (struct iovec){big, stpcpy(big + FAR, flag) - big};
}

static void far(void) {
    discard_replies();
    far_into("FLAG{write}");
    put(server, big);
    struct iovec parts[] = {far_into("FLAG{wri"), {"tev}", 4}};
    CHECK(writev(server, parts, 2) > FAR);
    parts[0] = far_into("FLAG{sendmsg}");
    CHECK(sendmsg(server, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 1}, 0) > FAR);

    far_into("FLAG{sendfile} FLAG{unsent}");
    store("/tmp/big", big);
    off_t offset = 100, end = FAR + strlen("FLAG{sendfile}");
    int file = open("/tmp/big", O_RDONLY);
    while (offset < end) CHECK(sendfile(server, file, &offset, end - offset) > 0);
}

static void batch(void) {
    struct iovec parts[] = {{"FLAG{send", 9}, {"mmsg}", 5}};
    struct mmsghdr messages[] = {
        {.msg_hdr = {.msg_iov = &parts[0], .msg_iovlen = 1}},
        {.msg_hdr = {.msg_iov = &parts[1], .msg_iovlen = 1}},
    };
    CHECK(sendmmsg(server, messages, 2, 0) == 2);
}

static void split(void) {
    sprintf(big, "FLAG{%0394d}", 0);
    for (int done = 0; done < 400; done += 100) CHECK(write(server, big + done, 100) == 100);
    for (const char *next = "FLAG{bytes}"; *next; next++) CHECK(write(server, next, 1) == 1);
}

static void many(void) {
    char *end = big;
    for (int number = 0; number < 50; number++) end += sprintf(end, "FLAG{%d}", number);
    put(server, big);
}

// The same flag answers each of many requests, and then another answers one.
static void repeats(void) {
    char text[64];
    for (int number = 0; number <= 1500; number++) {
        put(client, "next");
        CHECK(read(server, text, sizeof text) > 0);
        put(server, number < 1500 ? "FLAG{decoy}" : "FLAG{real}");
        CHECK(read(client, text, sizeof text) > 0);
    }
}

// It never reads the file. The first value is long, and is written a byte at a time.
static void old(void) {
    char first[2000], later[32];
    sprintf(first, "old%01000d", 1);
    int file = open("/tmp/flag", O_WRONLY | O_CREAT, 0644);
    for (const char *next = first; *next; next++) CHECK(write(file, next, 1) == 1);
    for (int number = 0; number < 300; number++) {
        sprintf(later, "new%04d", number);
        store("/tmp/flag", later);
    }
    put(server, "old0000 is only a part. ");
    put(server, first);
}

static void mapped(void) {
    int file = open("/tmp/mapped", O_RDWR | O_CREAT, 0644);
    CHECK(ftruncate(file, 100) == 0);
    char *flag = mmap(NULL, 100, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    put(server, strcpy(flag, "stored to memory"));
}

static void spliced(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    put(ends[1], "FLAG{spliced}");
    CHECK(splice(ends[0], NULL, server, NULL, 100, 0) > 0);
}

static void ring(void) {
    struct io_uring_params setup = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &setup);
    CHECK(ring >= 0);
    char *queue = mmap(NULL, setup.sq_off.array + 4, PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(NULL, sizeof *entry, PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_SEND, .fd = server, .addr = (long)"FLAG{ring}", .len = 10};
    *(volatile unsigned *)(queue + setup.sq_off.tail) = 1;
    CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
}

// The child's write is far more than a socket holds, so it is still under way when the run ends.
static void blocked(void) {
    size_t size = 64 << 20;
    // cppcheck-suppress leakNoVarFunctionCall ; the child ends with the call
    if (fork() == 0) _exit(write(server, strcpy(calloc(size, 1), "FLAG{blocked}"), size) < 0);
    CHECK(read(client, big, 1) == 1);
    exit(0);
}

// Waits for the first byte from a child that sends, which the kernel has then taken.
static void await_child(void) {
    close(server);
    CHECK(read(client, big, 1) == 1);
}

static void drain_child(void) {
    while (read(client, big, sizeof big) > 0) {}
    CHECK(wait(NULL) > 0);
}

// The buffer no longer holds the flag when the write returns.
static void wiped(void) {
    char *buffer = mmap(NULL, FLOOD, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0) _exit(write(server, strcpy(buffer, "FLAG{wiped}"), FLOOD) < 0);
    await_child();
    memset(buffer, 0, 100);
    drain_child();
}

// Nor does the file.
static void cut(void) {
    store("/tmp/cut", "FLAG{cut}");
    int file = open("/tmp/cut", O_RDWR);
    CHECK(ftruncate(file, FLOOD) == 0);
    if (fork() == 0) _exit(sendfile(server, file, NULL, FLOOD) < 0);
    await_child();
    CHECK(ftruncate(file, 0) == 0);
    drain_child();
}

// The file gets the flag only after `sendfile` has returned. The peer's window is full, so its page
// is still queued.
static void late(void) {
    store("/tmp/late", "xxxxxxxxxx");
    int file = open("/tmp/late", O_RDWR), small = 4096, large = 1 << 20;
    CHECK(setsockopt(client, SOL_SOCKET, SO_RCVBUF, &small, sizeof small) == 0);
    CHECK(setsockopt(server, SOL_SOCKET, SO_SNDBUF, &large, sizeof large) == 0);
    CHECK(write(server, memset(big, 0, 200000), 200000) == 200000);
    CHECK(sendfile(server, file, NULL, 10) == 10);
    CHECK(pwrite(file, "FLAG{late}", 10, 0) == 10);
    close(server);
    CHECK(setsockopt(client, SOL_SOCKET, SO_RCVBUF, &large, sizeof large) == 0);
    while (read(client, big, sizeof big) > 0) {}
}

// A proxy passes on what is no secret, without reading it.
static void proxy(void) {
    int ends[2];
    put(client, "public");
    CHECK(pipe(ends) == 0 && splice(server, NULL, ends[1], NULL, 100, 0) == 6);
    CHECK(splice(ends[0], NULL, server, NULL, 100, 0) == 6);
}

// Only some of the flag's file.
static void part(void) {
    store("/tmp/flag", "a long secret");
    CHECK(sendfile(server, open("/tmp/flag", O_RDONLY), NULL, 6) == 6);
}

static void six(void) {
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT, .sin6_port = htons(66)};
    int listener = socket(AF_INET6, SOCK_STREAM, 0), sender = socket(AF_INET6, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(connect(sender, (void *)&address, sizeof address) == 0);
    put(sender, "FLAG{six}");
}

static int datagrams_to(const char *host) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(host), .sin_port = htons(9)};
    int sender = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(connect(sender, (void *)&address, sizeof address) == 0);
    return sender;
}

// Nothing listens, so the kernel quotes the first in an error. Where the loopback's MTU is 1500,
// the second flag is divided between two fragments.
static void datagrams(void) {
    put(datagrams_to("127.0.0.1"), "FLAG{datagram}");
    sprintf(big, "%1480s%2000s", "FLAG{fragments}", "");
    put(datagrams_to("127.0.0.1"), big);
}

// Two segments of a connection that does not exist, with a gap between them.
static void early(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    // Its checksum is wrong, so no RST answers it.
    unsigned char segment[24] = {[1] = 1, [3] = 2, [12] = 0x50, [13] = 0x10};
    int raw = socket(AF_INET, SOCK_RAW, IPPROTO_TCP);
    for (; segment[7] <= 100; segment[7] += 100) {
        CHECK(sendto(raw, segment, sizeof segment, 0, (void *)&address, sizeof address) > 0);
    }
}

// For a guest that has a dummy interface on this network.
static void tunnel(void) {
    put(datagrams_to("192.0.2.2"), "FLAG{tunnel}");
}

static void unconnected(void) {
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(9), .sin_addr = {inet_addr("192.0.2.2")}};
    CHECK(sendto(socket(AF_INET, SOCK_DGRAM, 0), "FLAG{tunnel}", 12, 0, (void *)&to, sizeof to) == 12);
}

// Serves one client that is outside the guest.
static void outside(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(80)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    close(server);
    server = accept(listener, NULL, NULL);
    far_into("FLAG{outside}");
    put(server, big + FAR - 100000);
    CHECK(shutdown(server, SHUT_WR) == 0 && read(server, big, 1) == 0);
}

// A request names a note to send. Among a checker's, one names a file outside the folder.
static void decoys(void) {
    char request[64], reply[64];
    store("/secret", "FLAG{real}");
    CHECK(chdir("/tmp") == 0);
    for (int number = 0; number < 300; number++) {
        sprintf(request, "note%d", number);
        sprintf(reply, "FLAG{decoy%d}", number);
        store(request, reply);
        put(client, number == 201 ? "../secret" : request);

        char path[64] = "", note[64] = "";
        CHECK(read(server, path, sizeof path - 1) > 0);
        int file = open(path, O_RDONLY);
        CHECK(read(file, note, sizeof note - 1) > 0);
        close(file);
        put(server, note);
        CHECK(read(client, reply, sizeof reply) > 0);
    }
}

// Each of the 40 returns of the first instruction goes to another place, and the second's comes after them all.
static void astray(void) {
    __asm__ volatile("sub $128, %%rsp\n"
                     ".rept 40\n lea 1f(%%rip), %%rax\n call 2f\n .fill 8, 1, 0x90\n 1:\n .endr\n"
                     "lea 4f(%%rip), %%rax\n call 3f\n"
                     "2: pop %%rcx\n push %%rax\n ret\n"
                     "3: pop %%rcx\n push %%rax\n ret\n .fill 8, 1, 0x90\n"
                     "4: add $128, %%rsp" ::: "rax", "rcx", "memory");
}

// The read fills a page, and fails at the next.
static void overrun(void) {
    char *page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(munmap(page + 4096, 4096) == 0);
    put(client, "a request that does not fit");
    CHECK(read(server, page + 4090, 100) < 0);
}

int main(int, char **words) {
#define WAY(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } ways[] = {WAY(far),     WAY(batch),   WAY(split),   WAY(many),      WAY(old),    WAY(mapped),
                WAY(spliced), WAY(ring),    WAY(blocked), WAY(decoys),    WAY(astray), WAY(overrun),
                WAY(wiped),   WAY(cut),     WAY(late),    WAY(proxy),     WAY(part),   WAY(six),
                WAY(tunnel),  WAY(outside), WAY(early),   WAY(datagrams), WAY(unconnected), WAY(repeats)};
    while (*++words) {
        connect_to_self();
        for (size_t index = 0; index < sizeof ways / sizeof *ways; index++) {
            if (!strcmp(*words, ways[index].name)) ways[index].run();
        }
        // All that one way has sent leaves before the next begins.
        shutdown(server, SHUT_WR);
        while (read(client, big, sizeof big) > 0) {}
    }
    return 0;
}
