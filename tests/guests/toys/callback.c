// A name overflows into a function pointer, and the whole record is then copied, as it may be.
#include "toy.h"

static struct user {
    char name[16];
    uint32_t id;
    handler *greet;
} user = {.greet = acknowledge};

int main(void) {
    struct user copy;
    size_t length = receive_word(STDIN) % 64;
    receive_all(STDIN, user.name, length); // BUG
    memcpy(&copy, &user, sizeof copy);
    copy.greet(copy.id);
    return 0;
}
