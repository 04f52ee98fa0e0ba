// Hands out a ticket that is part of the flag page, masked with the client's byte and spelt in hex.
#include "toy.h"

int main(void) {
    char ticket[8];
    uint8_t before = entropy(), mask = receive_word(STDIN);
    for (size_t i = 0; i < 4; i++) {
        uint8_t byte = FLAG_PAGE[100 + i]; // BUG
        byte ^= mask;
        ticket[2 * i] = "0123456789abcdef"[byte >> 4];
        ticket[2 * i + 1] = "0123456789abcdef"[byte & 15];
    }
    if (entropy() == before) transmit_all(STDOUT, ticket, sizeof ticket);
    print("goodbye\n");
    return 0;
}
