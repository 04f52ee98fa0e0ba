// One binary of a set of three, which passes a byte on to the next with 1 added. The last has its own
// generator's first byte too. Built with -DPLACE=0, 1 or 2.
#include <libcgc.h>

int main(void) {
    static const int from[] = {STDIN, 4, 8}, to[] = {3, 7, STDOUT};
    uint8_t bytes[2];
    random(bytes + 1, 1, NULL);
    while (receive_all(from[PLACE], bytes, 1)) {
        if (PLACE == 1 && bytes[0] == 0) __builtin_trap();
        bytes[0]++;
        transmit_all(to[PLACE], bytes, PLACE == 2 ? 2 : 1);
    }
    return transmit(9, bytes, 1, NULL);
}
