// Says each line back, until an empty one.
#include <libcgc.h>

int main(void) {
    char line[256];
    for (size_t length; (length = receive_line(STDIN, line, sizeof line - 1));) {
        line[length] = '\n';
        transmit_all(STDOUT, line, length + 1);
    }
    return 0;
}
