// Does what each line's first letter says, so that a poll can end in every way.
#include <libcgc.h>

int main(void) {
    char line[64];
    while (receive_line(STDIN, line, sizeof line)) {
        switch (line[0]) {
        case 'r':
            random(line, 4, NULL);
            transmit_all(STDOUT, line, 4);
            break;
        case 'p':
            transmit(STDOUT, "piece", 5, NULL);
            print("\n");
            break;
        case 'c':
            __builtin_trap();
        case 'q':
            return 0;
        }
    }
    // As many real services do.
    for (;;) {}
}
