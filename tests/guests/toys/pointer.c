// A name overflows into the pointer to a motto, which is then sent.
#include "toy.h"

static struct {
    char name[16];
    const char *motto;
} user = {.motto = "none"};

int main(void) {
    size_t length = receive_word(STDIN) % 64;
    receive_all(STDIN, user.name, length); // BUG
    transmit_all(STDOUT, user.motto, 4);
    return 0;
}
