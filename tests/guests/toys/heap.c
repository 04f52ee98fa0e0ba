// A title overflows its block into the pointer of the next, through which a word is then stored.
#include "toy.h"

struct counter { uint32_t *total; };
struct job { handler *finish; };

static char *heap;

static void *take(size_t size) {
    heap += size;
    return heap - size;
}

static void retitle(char *title) {
    static char text[64];
    size_t length = receive_all(STDIN, text, receive_word(STDIN) % sizeof text);
    memcpy(title, text, length); // BUG
}

int main(void) {
    if (allocate(4096, 0, (void **)&heap)) return 1;
    struct job *job = take(sizeof *job);
    char *title = take(16);
    struct counter *counter = take(sizeof *counter);
    job->finish = acknowledge;
    counter->total = take(sizeof *counter->total);

    retitle(title);
    *counter->total = receive_word(STDIN);
    job->finish(receive_word(STDIN));
    return 0;
}
