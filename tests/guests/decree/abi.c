// Checks the state that DECREE starts a program in, and each call's corner cases. It says which
// checks fail, and then "done". Its seed is the bytes 0 to 47, and its input is "abcdefgh".
#include <libcgc.h>

#define CHECK(condition) ((condition) ? (void)0 : print("failed: " #condition "\n"))

#define UNMAPPED ((void *)0x70000000)
#define KERNEL ((void *)0xc0000000)
#define CONSTANT ((void *)FLAG_PAGE)

static struct {
    // cppcheck-suppress unusedStructMember ; it is there for the layout
    uint32_t edi, esi, ebp, esp, ebx, edx, ecx, eax, eflags;
} first;
static uint32_t first_esp;
static uint16_t selectors[5];
static _Alignas(16) uint32_t fpu[128];
static volatile char data[3] = {1, 2, 3}, zeros[5000];

__attribute__((naked)) void _start(void) {
    asm("mov %%esp, %0; fxsave %1; lea 36+%2, %%esp; pushf; pusha; mov %0, %%esp\n"
        "mov %%ss, %3; mov %%ds, 2+%3; mov %%es, 4+%3; mov %%fs, 6+%3; mov %%gs, 8+%3\n"
        "call main; push %%eax; call _terminate"
        : "=m"(first_esp), "=m"(fpu), "=m"(first), "=m"(selectors));
}

static int is_zero(const volatile void *bytes, size_t count) {
    while (count && !((const volatile char *)bytes)[count - 1]) count--;
    return !count;
}

static void check_start(void) {
    CHECK(first_esp == 0xbaaaaffc && *(int *)first_esp == 0 && first.eflags == 0x202);
    CHECK(first.ecx == 0x4347c000);
    CHECK(!(first.eax | first.edx | first.ebx | first.ebp | first.esi | first.edi));
    CHECK(!memcmp(selectors, selectors + 1, 8));
    CHECK(fpu[0] == 0x37f && fpu[1] == 0 && fpu[6] == 0x1f80 && is_zero(fpu + 8, 256));
    CHECK(data[2] == 3 && is_zero(zeros, sizeof zeros) && is_zero((void *)0xba2ab000, 4096));
}

static void check_random(void) {
    char bytes[16];
    size_t made = 9;
    CHECK(!memcmp(FLAG_PAGE, "\xc2\x26\x3c\x62\x80\xeb\xa8\xd3\xf0\x00\xeb\x21\xa4\x6a\x9f\x70", 16));
    CHECK(random(UNMAPPED, 0, &made) == 0 && made == 0);
    CHECK(random(bytes, 4, KERNEL) == EFAULT);
    CHECK(random(bytes, 3, &made) == 0 && made == 3 && random(bytes + 3, 2, CONSTANT) == EFAULT);
    CHECK(!memcmp(bytes, "\x39\x43\x31\xd6\x02", 5));
    // The failure takes one word from the stream.
    CHECK(random(CONSTANT, 100, &made) == EFAULT && made == 3);
    CHECK(random(bytes, 7, NULL) == 0 && !memcmp(bytes, "\x0a\xeb\x3c\x65\x3a\x91\x63", 7));
}

static void check_memory(void) {
    void *a, *b, *c;
    CHECK(allocate(0, 0, &a) == EINVAL && allocate(0xb0000000, 0, &a) == ENOMEM);
    CHECK(allocate(1, 0, KERNEL) == EFAULT && allocate(1, 0, CONSTANT) == EFAULT);
    CHECK(allocate(1, 0, &a) == 0 && a == (void *)0xb7fff000);
    CHECK(allocate(4097, 1, &b) == 0 && b == (void *)0xb7ffd000);
    *(char *)a = *(char *)b = '\xc3';
    ((void (*)(void))b)();
    CHECK(deallocate(a, 1) == 0 && random(a, 1, NULL) == EFAULT);
    CHECK(allocate(8192, 0, &c) == 0 && c == (void *)0xb7ffb000);
    CHECK(allocate(4096, 0, &c) == 0 && c == a && is_zero(c, 4096));
    CHECK(allocate(1 << 30, 0, &c) == 0 && deallocate(c, 1 << 30) == 0);
    // cppcheck-suppress arithOperationsOnVoidPointer ; this is GNU C
    CHECK(deallocate(a + 1, 1) == EINVAL && deallocate(a, 0) == EINVAL && deallocate(a, -1) == EINVAL);
    // cppcheck-suppress arithOperationsOnVoidPointer ; this is GNU C
    CHECK(deallocate(CONSTANT - 4096, 4097) == EINVAL && deallocate(CONSTANT - 4096, 4096) == 0);
    CHECK(deallocate((void *)0xba2ab000, 4096) == 0 && random((void *)0xba2ab000, 1, NULL) == EFAULT);
}

static void check_fdwait(void) {
    fd_set reads = {{3}}, writes = {{7}};
    struct timeval now = {0, 0}, carried = {1, -1000000}, negative = {0, -1};
    int ready;
    // cppcheck-suppress uninitvar ; the call fills it
    CHECK(fdwait(1, &(fd_set){{1}}, NULL, NULL, &ready) == 0 && ready == 1);
    CHECK(fdwait(3, &reads, &writes, &now, &ready) == 0 && ready == 5);
    CHECK(fdwait(1, &reads, &writes, &now, NULL) == 0 && reads.words[0] == 1 && writes.words[0] == 1);
    CHECK(fdwait(0, NULL, NULL, &carried, &ready) == 0 && ready == 0 && carried.seconds == 1);
    CHECK(fdwait(-1, NULL, NULL, &now, NULL) == EINVAL && fdwait(0, NULL, NULL, &negative, NULL) == EINVAL);
    CHECK(fdwait(0, NULL, NULL, UNMAPPED, NULL) == EFAULT && fdwait(1, UNMAPPED, NULL, &now, NULL) == EFAULT);
    CHECK(fdwait(4, &(fd_set){{8}}, NULL, &now, NULL) == EBADF);
    CHECK(fdwait(1024, NULL, &(fd_set){.words[31] = 1}, &now, NULL) == EBADF);
}

static void check_transfers(void) {
    char bytes[8];
    size_t count = 9;
    CHECK(transmit(99, UNMAPPED, 0, &count) == 0 && count == 0 && receive(-1, KERNEL, 0, NULL) == 0);
    CHECK(transmit(3, "x", 1, NULL) == EBADF && receive(STDERR, bytes, 1, NULL) == EBADF);
    CHECK(transmit(STDERR, "unseen", 6, &count) == 0 && count == 6);
    CHECK(transmit(STDOUT, UNMAPPED, 1, &count) == EFAULT && count == 6);
    CHECK(transmit(STDOUT, "unsent", 6, KERNEL) == EFAULT && transmit(STDOUT, bytes, -1, NULL) == EFAULT);
    CHECK(receive(STDIN, CONSTANT, 1, NULL) == EFAULT && receive(STDIN, bytes, 1, KERNEL) == EFAULT);
    CHECK(receive(STDIN, bytes, 1, UNMAPPED) == EFAULT && bytes[0] == 'a');
    CHECK(receive(STDOUT, bytes, 8, &count) == 0 && count == 7 && bytes[0] == 'b');

    fd_set reads = {{1}};
    int ready;
    CHECK(fdwait(1, &reads, NULL, &(struct timeval){2, 0}, &ready) == 0 && !ready && !reads.words[0]);
    CHECK(transmit(STDIN, "done", 4, CONSTANT) == EFAULT);
}

// A call keeps every other register, even with alignment checks on.
static void check_registers(void) {
    uint32_t number = -513, ecx = 11, edx = 12, flags = 0x40ed7, xmm = 13;
    asm volatile("movd %4, %%xmm0; push %3; popf; int $0x80; pushf; pop %3; push $0; popf; movd %%xmm0, %4"
                 : "+a"(number), "+c"(ecx), "+d"(edx), "+S"(flags), "+D"(xmm));
    // cppcheck-suppress knownConditionTrueFalse ; the assembly changes them
    CHECK(number == ENOSYS && ecx == 11 && edx == 12 && flags == 0x40ed7 && xmm == 13);
    CHECK(decree_call(0, 0, 0, 0, 0, 0) == ENOSYS && decree_call(20, 0, 0, 0, 0, 0) == ENOSYS);
}

int main(void) {
    check_start();
    check_random();
    check_memory();
    check_fdwait();
    check_registers();
    check_transfers();

    // The client hangs up.
    size_t count = 9;
    CHECK(receive(STDIN, fpu, 1, &count) == 0 && count == 0);
    int error;
    while (!(error = transmit(STDOUT, (void *)zeros, sizeof zeros, NULL))) {}
    return 256 + error;
}
