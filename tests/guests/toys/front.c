// The first of a set of two. It drops a request's header, and passes the rest to back.c.
#include "toy.h"

int main(void) {
    static char body[128];
    receive_word(STDIN);
    uint32_t length = receive_all(STDIN, body, receive_word(STDIN) % sizeof body);
    transmit_all(3, &length, sizeof length);
    transmit_all(3, body, length);
    return 0;
}
