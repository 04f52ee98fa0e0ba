// Draws a great many random numbers from the start of the flag page.
#include "toy.h"

int main(void) {
    uint32_t sum = 0;
    for (size_t i = 0; i < 70000; i++) sum += ((const volatile uint8_t *)FLAG_PAGE)[i % 16];
    acknowledge(sum);
    return 0;
}
