// Reads a word at any index of a table.
#include "toy.h"

static uint32_t prices[8];

int main(void) {
    prices[0] = entropy();
    uint32_t item = receive_word(STDIN);
#ifdef PATCHED
    item %= 8;
#endif
    uint32_t price = prices[item]; // BUG
    acknowledge(price);
    return 0;
}
