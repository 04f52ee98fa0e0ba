// Runs RDRAND although CPUID says that there is none.
#include <stdio.h>

int main(void) {
    unsigned long drawn;
    __asm__ volatile("rdrand %0" : "=r"(drawn));
    printf("drew %lx\n", drawn);
}
