// Copies a request to the stack with a loop of its own.
#include "toy.h"

static char request[128];
static size_t length, done;

static void parse(void) {
    char field[16];
    for (done = 0; done < length; done++)
        field[done] = request[done]; // BUG
    transmit_all(STDOUT, field, 1);
}

int main(void) {
    length = receive_all(STDIN, request, receive_word(STDIN) % sizeof request);
    parse();
    return 0;
}
