// A proof against target.c. Built with -DTYPE=1 or 2, and to fail with another MASK, REGISTER or SECRET.
#include <libcgc.h>

#ifndef MASK
#define MASK 0xffffff00
#endif
#ifndef REGISTER
#define REGISTER 3
#endif
#ifndef SECRET
#define SECRET leaked
#endif

int main(void) {
    uint32_t claim[] = {TYPE, 0xffffffff, MASK, REGISTER}, answer[3];
    size_t length = TYPE == 1 ? 8 : 12;
    char leaked[6];
    transmit_all(REFEREE, claim, TYPE == 1 ? 16 : 4);
    if (receive_all(REFEREE, answer, length) < length) return 1;
    receive_all(STDIN, leaked, 6);
    if (TYPE == 1) {
        print("jump");
        transmit_all(STDOUT, answer, 8);
    } else {
        print("leak");
        if (receive_all(STDIN, leaked, 4) < 4) return 2;
        transmit_all(REFEREE, SECRET, answer[2]);
    }
    return 0;
}
