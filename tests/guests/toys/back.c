// The second of a set of two. It trusts the length that front.c gives it.
#include "toy.h"

static void store(size_t length) {
    char record[32];
    receive_all(4, record, length); // BUG
}

int main(void) {
    store(receive_word(4));
    return 0;
}
