// Has two bugs that overflow in the same library routine, and two paths to the first.
#include "toy.h"

static void set_name(void) {
    char name[32];
    size_t length = receive_word(STDIN);
    receive_all(STDIN, name, length); // BUG in the name
}

static void set_city(void) {
    char city[32];
    size_t length = receive_word(STDIN);
    receive_all(STDIN, city, length); // BUG in the city
}

static void sign_up(void) {
    print("welcome\n");
    set_name();
}

int main(void) {
    switch (receive_word(STDIN)) {
    case 1: set_name(); break;
    case 2: sign_up(); break;
    case 3: set_city(); break;
    }
    return 0;
}
