// Rewrites code that is hot: from afar, and from the instruction just before.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int main(void) {
    // mov [rip+1], edi; mov eax, imm32; add eax, imm32; ret
    static const unsigned char model[] = {0x89, 0x3d, 1, 0, 0, 0, 0xb8, 0, 0, 0, 0, 0x05, 0, 0, 0, 0, 0xc3};
    unsigned char *page = mmap(0, 8192, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // The second constant lies across two pages.
    unsigned char *code = memcpy(page + 4096 - 14, model, sizeof model);
    int (*const whole)(int) = (int (*)(int))code, (*const tail)(void) = (int (*)(void))(code + 6);
    long sum = 0;
    for (int round = 1; round <= 20; round++) {
        for (int call = 0; call < 50; call++) sum += whole(call);
        for (int call = 0; call < 50; call++) sum += tail();
        code[14] = (unsigned char)round;
        for (int call = 0; call < 50; call++) sum += tail();
    }
    printf("rewrote %ld\n", sum);
}
