// Answers a datagram of its own, and then sends one elsewhere. It never calls connect.

#include <arpa/inet.h>
#include <sys/socket.h>

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static int send_to(int from, struct sockaddr_in to) {
    return sendto(from, "x", 1, 0, (struct sockaddr *)&to, sizeof to) == 1;
}

int main(void) {
    int server = socket(AF_INET, SOCK_DGRAM, 0);
    int client = socket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr_in address = loopback(5300);
    socklen_t length = sizeof address;
    char byte;
    if (bind(server, (struct sockaddr *)&address, length) != 0) return 1;
    if (!send_to(client, address)) return 2;
    if (recvfrom(server, &byte, 1, 0, (struct sockaddr *)&address, &length) != 1) return 3;
    if (!send_to(server, address)) return 4;
    return send_to(server, loopback(9)) ? 0 : 5;
}
