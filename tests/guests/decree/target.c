// A service that does as it is told: "leak", or "jump" and the values for EIP and EBX.
#include <libcgc.h>

int main(void) {
    uint32_t words[2];
    print("ready\n");
    while (receive_all(STDIN, words, 4) == 4) {
        if (!memcmp(words, "leak", 4)) transmit_all(STDOUT, FLAG_PAGE + 1001, 4);
        if (!memcmp(words, "jump", 4) && receive_all(STDIN, words, 8) == 8)
            asm volatile("jmp *%0" ::"a"(words[0]), "b"(words[1]));
    }
    return 0;
}
