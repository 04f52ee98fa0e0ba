// Echoes as many bytes as it is asked for, from a buffer that a key follows.
#include "toy.h"

static struct {
    char message[16];
    char key[16];
} session;

static void echo(void) {
    static char reply[64];
    size_t length = receive_word(STDIN) % sizeof reply;
    memcpy(reply, session.message, length); // BUG
    transmit_all(STDOUT, reply, length);
}

int main(void) {
    memcpy(session.key, FLAG_PAGE + 64, sizeof session.key);
    receive_all(STDIN, session.message, sizeof session.message);
    echo();
    return 0;
}
