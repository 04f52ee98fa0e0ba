// Sends each datagram that comes to port 7 back where it came from.

#include <netinet/in.h>
#include <sys/socket.h>

int main(void) {
    static char bytes[1 << 16];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(7)};
    socklen_t size = sizeof address;
    int port = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(port, &address, size) != 0) return 1;
    for (;;) {
        ssize_t length = recvfrom(port, bytes, sizeof bytes, 0, &address, &size);
        if (length < 0 || sendto(port, bytes, length, 0, &address, size) != length) return 1;
    }
}
