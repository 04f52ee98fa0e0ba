#include <libcgc.h>

// Weak, so that a test can look at the state in which it starts.
__attribute__((naked, weak)) void _start(void) {
    asm("call main; push %eax; call _terminate");
}

int decree_call(int number, uint32_t ebx, uint32_t ecx, uint32_t edx, uint32_t esi, uint32_t edi) {
    asm volatile("int $0x80" : "+a"(number) : "b"(ebx), "c"(ecx), "d"(edx), "S"(esi), "D"(edi) : "memory");
    return number;
}

void _terminate(int status) {
    decree_call(1, status, 0, 0, 0, 0);
    __builtin_unreachable();
}

int transmit(int fd, const void *buffer, size_t count, size_t *sent) {
    return decree_call(2, fd, (uint32_t)buffer, count, (uint32_t)sent, 0);
}

int receive(int fd, void *buffer, size_t count, size_t *received) {
    return decree_call(3, fd, (uint32_t)buffer, count, (uint32_t)received, 0);
}

int fdwait(int count, fd_set *readable, fd_set *writable, const struct timeval *timeout, int *ready) {
    return decree_call(4, count, (uint32_t)readable, (uint32_t)writable, (uint32_t)timeout, (uint32_t)ready);
}

int allocate(size_t length, int executable, void **address) {
    return decree_call(5, length, executable, (uint32_t)address, 0, 0);
}

int deallocate(void *address, size_t length) {
    return decree_call(6, (uint32_t)address, length, 0, 0, 0);
}

int random(void *buffer, size_t count, size_t *made) {
    return decree_call(7, (uint32_t)buffer, count, (uint32_t)made, 0, 0);
}

size_t transmit_all(int fd, const void *buffer, size_t count) {
    size_t done = 0, sent;
    while (done < count && !transmit(fd, (const char *)buffer + done, count - done, &sent)) done += sent;
    return done;
}

size_t receive_all(int fd, void *buffer, size_t count) {
    size_t done = 0, got;
    while (done < count && !receive(fd, (char *)buffer + done, count - done, &got) && got) done += got;
    return done;
}

size_t receive_line(int fd, char *buffer, size_t limit) {
    size_t length = 0;
    for (char next; length < limit && receive_all(fd, &next, 1) && next != '\n';) buffer[length++] = next;
    return length;
}

void print(const char *text) {
    transmit_all(STDOUT, text, strlen(text));
}

void *memcpy(void *to, const void *from, size_t count) {
    // cppcheck-suppress useStandardLibrary ; this is the library
    for (size_t i = 0; i < count; i++) ((char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memset(void *to, int byte, size_t count) {
    for (size_t i = 0; i < count; i++) ((char *)to)[i] = byte;
    return to;
}

int memcmp(const void *one, const void *other, size_t count) {
    for (const uint8_t *a = one, *b = other; count--; a++, b++)
        if (*a != *b) return *a - *b;
    return 0;
}

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}
