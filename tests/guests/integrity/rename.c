// Takes each of its arguments as its name in turn, and then changes its user.
#include <sys/prctl.h>
#include <unistd.h>

int main(int count, char **arguments) {
    for (int index = 1; index < count; index++) {
        if (prctl(PR_SET_NAME, arguments[index])) return 1;
    }
    return setuid(7) != 0;
}
