// Sends its argument to the toy service as one line, and prints the reply.
//
// It stands in for nc, which a guest without busybox may lack.
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count != 2) {
        fputs("usage: client REQUEST\n", stderr);
        return 2;
    }
    struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}, {0}};
    int service = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(service, (struct sockaddr *)&address, sizeof address)) {
        perror("cannot reach the toy service");
        return 1;
    }
    dprintf(service, "%s\n", words[1]);

    char reply[256];
    for (ssize_t size; (size = read(service, reply, sizeof reply)) > 0;) fwrite(reply, 1, size, stdout);
    return 0;
}
