// Stores a word at any index of a table, which a function pointer follows.
#include "toy.h"

static struct {
    uint32_t scores[8];
    handler *report;
} game = {.report = acknowledge};

int main(void) {
    uint32_t player = receive_word(STDIN), score = receive_word(STDIN);
    game.scores[player] = score; // BUG
    game.report(receive_word(STDIN));
    return 0;
}
