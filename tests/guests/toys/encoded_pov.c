// Undoes the encoding of encoded.c.
#include "toy.h"

static uint8_t digit(char letter) {
    return letter < 'a' ? letter - '0' : letter - 'a' + 10;
}

int main(void) {
    uint32_t type = 2, secret[3], mask = 0x5a;
    transmit_all(REFEREE, &type, sizeof type);
    receive_all(REFEREE, secret, sizeof secret);

    char ticket[8];
    uint8_t bytes[4];
    transmit_all(STDOUT, &mask, sizeof mask);
    receive_all(STDIN, ticket, sizeof ticket);
    for (size_t i = 0; i < 4; i++) bytes[i] = (digit(ticket[2 * i]) << 4 | digit(ticket[2 * i + 1])) ^ mask;
    transmit_all(REFEREE, bytes, sizeof bytes);
    return 0;
}
