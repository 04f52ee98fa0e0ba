/* A C service with planted bugs, which socat runs for each client. It keeps secrets in files.
 *
 * A request is a line of a command and its words. A reply is a line with a length, and then that many bytes.
 *
 *   PUT ID TOKEN BODY   stores a secret
 *   GET ID TOKEN        fetches it
 *   LOCK ID             loads a record into the heap, and says nothing of it
 *   PIN ID              loads a record into a global, likewise
 *   MOTD LENGTH         sends the start of a message in the heap
 *   BANNER LENGTH       sends the start of a message in a global
 *   HELLO NAME          greets
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct record {
    char token[32];
    char body[64];
};

/* These lie in this order, by -fno-toplevel-reorder. */
char banner[32] = "This is the vault, version 1.0.";
struct record pinned = {.token = "none"};

static char *motd;
static struct record *locked;

static void reply(const char *bytes, size_t length) {
    printf("%zu\n", length);
    fwrite(bytes, 1, length, stdout);
    fflush(stdout);
}

static void say(const char *text) { reply(text, strlen(text)); }

static int open_record(const char *id, int flags) {
    char path[128];
    snprintf(path, sizeof path, "/srv/vault/%s", id);
    return strchr(id, '/') ? -1 : open(path, flags, 0600);
}

static int load(const char *id, struct record *record) {
    int file = open_record(id, O_RDONLY);
    int is_loaded = read(file, record, sizeof *record) == sizeof *record;
    close(file);
    return is_loaded;
}

static void put(const char *id, const char *token, const char *body) {
    struct record record = {0};
    snprintf(record.token, sizeof record.token, "%s", token);
    snprintf(record.body, sizeof record.body, "%s", body);
    int file = open_record(id, O_WRONLY | O_CREAT | O_EXCL);
    say(write(file, &record, sizeof record) == sizeof record ? "stored" : "refused");
    close(file);
}

static void get(const char *id, const char *token) {
    struct record record;
    say(load(id, &record) && !strcmp(record.token, token) ? record.body : "refused");
}

/* Planted bug: the length is held against the reply's size, and not the message's. */
static void send_start(const char *message, size_t length) {
    char start[256];
    if (length > sizeof start) {
        length = sizeof start;
    }
    memcpy(start, message, length);
    reply(start, length);
}

/* Planted bug: a long name overflows the buffer. */
static void hello(const char *name) {
    char greeting[48] = "hello ";
    memcpy(greeting + 6, name, strlen(name) + 1);
    say(greeting);
}

static const char *word(char *line) {
    const char *next = strtok(line, " \n");
    return next ? next : "";
}

static void serve(char *line) {
    const char *command = word(line);
    const char *first = word(NULL);
    const char *second = word(NULL);
    if (!strcmp(command, "PUT")) {
        put(first, second, word(NULL));
    } else if (!strcmp(command, "GET")) {
        get(first, second);
    } else if (!strcmp(command, "LOCK")) {
        say(load(first, locked) ? "loaded" : "refused");
    } else if (!strcmp(command, "PIN")) {
        say(load(first, &pinned) ? "loaded" : "refused");
    } else if (!strcmp(command, "MOTD")) {
        send_start(motd, strtoul(first, NULL, 10));
    } else if (!strcmp(command, "BANNER")) {
        send_start(banner, strtoul(first, NULL, 10));
    } else if (!strcmp(command, "HELLO")) {
        hello(first);
    } else {
        say("what?");
    }
}

int main(void) {
    motd = malloc(40);
    locked = calloc(1, sizeof *locked);
    if (!motd || !locked) {
        return 1;
    }
    strcpy(motd, "The message of the day: all is well.");

    char line[512];
    while (fgets(line, sizeof line, stdin)) {
        serve(line);
    }
    return 0;
}
