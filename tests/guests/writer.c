// Writes files in the working folder, in each way that there is, and destroys most of them.
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static void must(long result) {
    if (result < 0) abort();
}

static int create(const char *name) {
    return open(name, O_RDWR | O_CREAT, 0700);
}

static int put(int file, const char *text) {
    must(write(file, text, strlen(text)));
    return file;
}

static char *map(int file, int rights, int flags) {
    char *pages = mmap(0, 8192, rights, flags, file, 0);
    assert(pages != MAP_FAILED);
    return pages;
}

static void by_calls(void) {
    int source = put(create("source"), "abcdef"), ends[2];
    must(writev(create("writev"), (struct iovec[]){{"one ", 4}, {"two", 3}}, 2));
    must(pwrite(create("hole"), "end", 3, 2));
    must(sendfile(create("sendfile"), source, &(off_t){1}, 3));
    must(copy_file_range(source, &(off_t){2}, create("copied"), 0, 3, 0));
    must(pipe(ends));
    put(ends[1], "piped");
    must(splice(ends[0], 0, create("splice"), 0, 5, 0));
    close(put(create("log"), "first "));
    close(put(open("log", O_WRONLY | O_APPEND), "second"));
    close(put(memfd_create("../\x1b[2J", 0), "in memory"));
    close(put(open(".", O_RDWR | O_TMPFILE, 0600), "nameless"));
}

static void destroyed(void) {
    close(put(create("deleted"), "gone"));
    must(unlink("deleted"));
    close(put(create("truncated"), "long ago"));
    close(put(open("truncated", O_WRONLY | O_TRUNC), "now"));
    must(pwrite(put(create("shredded"), "secret"), "xxxxxx", 6, 0));
    must(fallocate(put(create("punched"), "solid"), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 2));
    must(mkdir("before", 0700));
    close(put(create("before/target"), "old"));
    close(put(create("staged"), "new"));
    must(rename("before", "after") | rename("staged", "after/target"));
    for (int file = create("database"), round = 0; round < 20; round++) must(pwrite(file, &(char){'a' + round}, 1, 0));
}

static void unchanged_mappings(void) {
    int untouched = create("untouched");
    must(ftruncate(untouched, 6));
    map(untouched, PROT_READ | PROT_WRITE, MAP_SHARED);
    memcpy(map(-1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS), "no file", 7);
}

// The first version is replaced with no call at all.
static void mapped(void) {
    int file = create("mapped");
    must(ftruncate(file, 6));
    volatile char *bytes = memcpy(map(file, PROT_READ | PROT_WRITE, MAP_SHARED), "stared", 6);
    bytes[2] = 'o';
}

// Each is `mov eax, N; ret`, and the second is across two pages.
static void code(void) {
    char *pages = map(-1, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS);
    for (int number = 1; number <= 2; number++) {
        char *start = memcpy(pages + 4088 + 2 * number, (char[]){0xb8, number, 0, 0, 0, 0xc3}, 6);
        __builtin___clear_cache(start, start + 6);
        must(((int (*)(void))start)());
    }
    int dropped = put(memfd_create("dropped", 0), "\x90\xc3");
    ((void (*)(void))map(dropped, PROT_READ | PROT_EXEC, MAP_PRIVATE))();
}

// Its pages leave memory at once, and its extents are too many for the inode to hold.
static void scattered(void) {
    static _Alignas(4096) char block[4096];
    int file = open("scattered", O_RDWR | O_CREAT | O_DIRECT, 0600);
    for (int index = 0; index < 8; index++) must(pwrite(file, memset(block, 'a' + index, 4096), 4096, 8192 * index));
}

// No system call takes so long a path.
static void buried(void) {
    close(put(create("sunk"), "moved down"));
    int top = open(".", O_PATH);
    for (int depth = 0; depth < 2100; depth++) must(mkdir("d", 0700) | chdir("d"));
    close(put(create("buried"), "deep"));
    must(renameat(top, "sunk", AT_FDCWD, "sunk"));
}

int main(int count, char **arguments) {
    for (int index = 1; index < count; index++) {
        if (!strcmp(arguments[index], "scattered")) scattered();
        if (!strcmp(arguments[index], "buried")) buried();
        if (!strcmp(arguments[index], "mapped")) mapped();
    }
    if (count > 1) return 0;
    by_calls();
    destroyed();
    unchanged_mappings();
    code();
}
