// Sends more than a block holds, for each of the ways to allocate one. The flag is in a later block.

#include <arpa/inet.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

static int client;

static void send_past(const char *way, void *block, size_t size) {
    char *flag;
    do flag = static_cast<char *>(malloc(16));
    while (flag < static_cast<char *>(block));
    memset(block, 0, size);
    snprintf(flag, 16, "FLAG{%zu}", size);
    prctl(PR_SET_NAME, way);
    if (write(client, block, flag + 16 - static_cast<char *>(block)) < 0) exit(1);
    memset(flag, 0, 16);
}

int main() {
    sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, reinterpret_cast<sockaddr *>(&address), sizeof address) || listen(listener, 1)) return 1;
    if (connect(client, reinterpret_cast<sockaddr *>(&address), sizeof address)) return 1;

    void *aligned;
    send_past("malloc", malloc(101), 101);
    send_past("calloc", calloc(2, 51), 102);
    send_past("realloc", realloc(malloc(30), 103), 103);
    send_past("memalign", memalign(64, 104), 104);
    if (posix_memalign(&aligned, 64, 105)) return 1;
    send_past("posix_memalign", aligned, 105);
    send_past("new", new char[106], 106);
    return 0;
}
