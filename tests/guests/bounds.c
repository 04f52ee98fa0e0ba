// A service with memory flaws, and its own client. Each argument is a request: `WAY NUMBER TEXT`.
//
// The service is a process of its own for each request. Its flag is the first line of /tmp/flag.

#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define OWN __attribute__((noipa))
#define ORDERED __attribute__((section(".data.ordered"), no_reorder, used))
#define SIZE 64
#define LONGEST 1024

static int client;
static char request[LONGEST], reply[2 * LONGEST];
static long number;
static const char *text;

// These lie in this order.
static ORDERED char motto[SIZE] = "fortune favours the bold";
static ORDERED char notes[4][32] = {"one", "two", "three", "four"};
static ORDERED char secret[SIZE] = "none";
static ORDERED const char *pages[4] = {"a", "b", "c", "d"};
static ORDERED const char *hidden = secret;
static ORDERED char label[SIZE] = "none";
static ORDERED const char *volatile greeting = "hello";

static OWN void load_flag(char *to) {
    int file = open("/tmp/flag", O_RDONLY);
    if (read(file, to, SIZE / 2) < 0) exit(1);
    close(file);
}

static OWN void send_bytes(const char *bytes, size_t length) {
    if (write(client, bytes, length) < 0) exit(1);
}

static OWN void send_text(const char *line) { send_bytes(line, strlen(line)); }

// The compiler knows nothing of this block, and so keeps each access to it.
static OWN void *allocate(size_t size) { return calloc(1, size); }

// An empty block, with the flag in the next one.
static OWN char *block_before_flag(void) {
    char *block = allocate(SIZE);
    load_flag(allocate(SIZE));
    return block;
}

static OWN void read_block(void) {
    char *block = block_before_flag();
    memcpy(reply, block, number);
    free(block);
    send_bytes(reply, number);
}

static OWN void send_block(void) { send_bytes(block_before_flag(), number); }

static OWN void encode_block(void) {
    const unsigned char *block = (unsigned char *)block_before_flag();
    for (long index = 0; index < number; index++) {
        reply[2 * index] = "0123456789abcdef"[block[index] >> 4];
        reply[2 * index + 1] = "0123456789abcdef"[block[index] & 15];
    }
    send_bytes(reply, 2 * number);
}

static OWN void *run_thread(void *unused) {
    read_block();
    return unused;
}

static OWN void read_in_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, run_thread, NULL);
    pthread_join(thread, NULL);
}

static OWN void read_global(void) {
    load_flag(secret);
    memcpy(reply, motto, number);
    send_bytes(reply, number);
}

static OWN void echo_frame(void) {
    char line[SIZE] = "echo";
    memcpy(reply, line, number);
    send_bytes(reply, number);
}

static OWN void read_stack(void) {
    char flag[SIZE] = "";
    load_flag(flag);
    echo_frame();
}

static OWN void index_global(void) {
    load_flag(secret);
    send_text(notes[number]);
}

static OWN void index_pointers(void) {
    load_flag(secret);
    send_text(pages[number]);
}

// The pointer in the second block is overwritten.
static OWN void write_block(void) {
    char *name = allocate(SIZE);
    const char *volatile *page = allocate(SIZE);
    *page = "hello";
    memcpy(name, text, number);
    send_text(*page);
}

static OWN void write_header(void) {
    char *name = allocate(SIZE);
    char *other = allocate(2 * LONGEST);
    memcpy(name, text, number);
    send_bytes(name, 1);
    free(other);
}

static OWN void write_global(void) {
    memcpy(label, text, number);
    send_text(greeting);
}

static OWN void write_stack(void) {
    char name[SIZE];
    memcpy(name, text, number);
    send_bytes(name, 1);
}

static OWN void win(void) {
    load_flag(reply);
    send_text(reply);
    _exit(0);
}

// The client would learn the address of `win` from another flaw.
static OWN void hijack(void) {
    for (size_t offset = 0; offset < LONGEST; offset += sizeof(uintptr_t))
        memcpy(reply + offset, &(uintptr_t){(uintptr_t)win}, sizeof(uintptr_t));
    text = reply;
    write_stack();
}

static OWN void run_away(void) {
    char *page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(page + 4096, 4096);
    char *copy = allocate(number);
    memcpy(copy, page, number);
    send_bytes(copy, 1);
    free(copy);
}

// None of the rest breaks a bound.

static OWN void index_within(void) {
    load_flag(notes[2]);
    send_text(notes[number]);
}

static OWN void index_from_one(void) {
    load_flag(notes[0]);
    send_text(notes[number - 1]);
}

// As an interpreter does, it makes its objects within one block.
static OWN void read_pool(void) {
    char *pool = allocate(LONGEST);
    load_flag(pool + SIZE);
    memcpy(reply, pool, number);
    send_bytes(reply, number);
}

// As a collector does, it moves an object and adjusts a pointer into it.
static OWN void read_moved(void) {
    char *old = allocate(number);
    char *volatile flag = old + SIZE;
    load_flag(flag);
    char *new = memcpy(allocate(number), old, number);
    volatile intptr_t distance = (intptr_t) new - (intptr_t)old;
    send_text(flag + distance);
}

static OWN void read_stale(void) {
    char *old = allocate(number);
    load_flag(old + SIZE);
    send_bytes(old, 1);
    free(old);
    send_bytes(malloc(number), number);
}

static OWN void give_up(void) { abort(); }

static OWN void follow_null(void) { send_text(*(const char **)number); }

static void serve(void) {
#define WAY(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } ways[] = {WAY(read_block),   WAY(send_block),   WAY(encode_block),   WAY(read_in_thread),    WAY(read_global),
                WAY(read_stack),   WAY(index_global), WAY(index_pointers), WAY(write_block),       WAY(write_header),
                WAY(write_global), WAY(write_stack),  WAY(hijack),         WAY(run_away),          WAY(index_within),
                WAY(read_pool),    WAY(read_moved),   WAY(index_from_one), WAY(read_stale),        WAY(give_up),
                WAY(follow_null)};
    if (read(client, request, sizeof request - 1) < 0) exit(1);
    char *rest = strchr(request, ' ');
    if (!rest) exit(1);
    *rest++ = 0;
    number = strtol(rest, &rest, 10);
    text = rest + 1;
    for (size_t index = 0; index < sizeof ways / sizeof *ways; index++) {
        if (strcmp(ways[index].name, request)) continue;
        // Each way then has a name of its own in the findings.
        prctl(PR_SET_NAME, ways[index].name);
        ways[index].run();
    }
    _exit(0);
}

int main(int count, char **words) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, length) || listen(listener, 1)) return 1;
    getsockname(listener, (struct sockaddr *)&address, &length);
    for (int index = 1; index < count; index++) {
        int server = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(server, (struct sockaddr *)&address, length)) return 1;
        client = accept(listener, NULL, NULL);
        if (fork() == 0) serve();
        close(client);
        if (write(server, words[index], strlen(words[index])) < 0) return 1;
        wait(NULL);
        close(server);
    }
    return 0;
}
