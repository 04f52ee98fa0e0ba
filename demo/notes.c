// A toy service with two deliberate bugs, for `reprise demo` to run inside its guest.
//
// It answers one request a connection, on the loopback port 7000: `hello NAME`, or `note NUMBER`.
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char notes[3][32] = {"buy milk", "patch the server", "call home"};

// It has a value from the start, so that it lies just after the notes.
static char flag[32] = "none";

static void greet(int client, const char *text) {
    char name[32];
    strcpy(name, text); // BUG: any length
    dprintf(client, "hello, %s\n", name);
}

static void show_note(int client, int number) {
    dprintf(client, "%s\n", notes[number]); // BUG: any number
}

static void serve(int client) {
    char request[256] = "";
    if (read(client, request, sizeof request - 1) < 0) return;
    request[strcspn(request, "\n")] = 0;
    if (!strncmp(request, "hello ", 6)) greet(client, request + 6);
    if (!strncmp(request, "note ", 5)) show_note(client, atoi(request + 5));
}

int main(void) {
    if (read(open("/tmp/flag", O_RDONLY), flag, sizeof flag - 1) < 0) return 1;
    flag[strcspn(flag, "\n")] = 0;

    struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8) || daemon(0, 0)) return 1;
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        if (fork() == 0) {
            serve(client);
            return 0;
        }
    }
    return 1;
}
