"""A proxy that acknowledges a request, and forwards it only once its client has said more."""

import fcntl
import os
import signal
import socket
import termios

backend = socket.create_server(("127.0.0.1", 5000))
if os.fork() == 0:
    proxy, _ = backend.accept()
    proxy.recv(100)
    with open("/tmp/seen/late.handler", "w", encoding="ascii"):
        proxy.sendall(b"done")
    os._exit(0)

client, _ = socket.create_server(("0.0.0.0", 80)).accept()
client.recv(100)
client.sendall(b"ack")
# A thread that waited after a reply would have laid its work down. Go's goroutines keep theirs.
while fcntl.ioctl(client, termios.FIONREAD, bytes(4)) == bytes(4):
    pass
with socket.create_connection(("127.0.0.1", 5000)) as server:
    server.sendall(b"GET /late HTTP/1.1\r\n\r\n")
    client.sendall(server.recv(100))
signal.pause()
