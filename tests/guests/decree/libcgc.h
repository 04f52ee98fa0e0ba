// DECREE's seven calls, and the little else that the test programs need.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { EBADF = 1, EFAULT, EINVAL, ENOMEM, ENOSYS, EPIPE };
enum { STDIN, STDOUT, STDERR, REFEREE };

#define FLAG_PAGE ((const uint8_t *)0x4347c000)

typedef struct { uint32_t words[32]; } fd_set;
struct timeval { int seconds, microseconds; };

#define FD_SET(fd, set) ((set)->words[(fd) / 32] |= 1u << (fd) % 32)
#define FD_ISSET(fd, set) ((set)->words[(fd) / 32] >> (fd) % 32 & 1)

// Each returns 0 or an error.
int decree_call(int number, uint32_t ebx, uint32_t ecx, uint32_t edx, uint32_t esi, uint32_t edi);
_Noreturn void _terminate(int status);
int transmit(int fd, const void *buffer, size_t count, size_t *sent);
int receive(int fd, void *buffer, size_t count, size_t *received);
int fdwait(int count, fd_set *readable, fd_set *writable, const struct timeval *timeout, int *ready);
int allocate(size_t length, int executable, void **address);
int deallocate(void *address, size_t length);
int random(void *buffer, size_t count, size_t *made);

// Each returns how many bytes it moved, which is fewer only after an error or the end of the file.
size_t transmit_all(int fd, const void *buffer, size_t count);
size_t receive_all(int fd, void *buffer, size_t count);
// Reads a byte at a time, up to `limit` or a newline, which it does not store.
size_t receive_line(int fd, char *buffer, size_t limit);
void print(const char *text);

void *memcpy(void *to, const void *from, size_t count);
void *memset(void *to, int byte, size_t count);
int memcmp(const void *one, const void *other, size_t count);
size_t strlen(const char *text);
