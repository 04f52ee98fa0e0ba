// Fills as much memory as it is asked to.
#include "toy.h"

static char area[64];

int main(void) {
    size_t length = receive_word(STDIN);
    memset(area, '.', length); // BUG
    return 0;
}
