// Can be talked into wasting its host's time in three ways.
#include "toy.h"

int main(void) {
    char byte;
    switch (receive_word(STDIN)) {
    case 1: for (;;) {}
    case 2: for (int i = 0; i < 2000; i++) receive(99, &byte, 1, NULL); break;
    case 3: while (receive_all(STDIN, &byte, 1)) {} break;
    }
    return 0;
}
