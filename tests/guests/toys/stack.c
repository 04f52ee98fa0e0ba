// Takes a name of any length into a buffer on the stack, after saying where that is.
#include "toy.h"

static void greet(size_t length) {
    char name[32];
    acknowledge((uint32_t)name);
#ifdef PATCHED
    if (length > sizeof name) return;
#endif
    receive_all(STDIN, name, length); // BUG
}

int main(void) {
    greet(receive_word(STDIN));
    return 0;
}
