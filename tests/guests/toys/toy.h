// What the toy services share. The line at fault in each ends with a comment that the tests look for.
#pragma once

#include <libcgc.h>

// Takes its argument in EAX.
typedef void __attribute__((regparm(1))) handler(uint32_t);

static inline uint32_t receive_word(int fd) {
    uint32_t word = 0;
    if (receive_all(fd, &word, sizeof word) < sizeof word) _terminate(0);
    return word;
}

static inline void __attribute__((regparm(1))) acknowledge(uint32_t word) {
    transmit_all(STDOUT, &word, sizeof word);
}

// As real services do, this reads all of the flag page and gives none of it away.
static inline uint8_t entropy(void) {
    uint8_t sum = 0;
    for (size_t i = 0; i < 4096; i++) sum += FLAG_PAGE[i];
    return sum;
}
