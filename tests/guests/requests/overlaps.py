"""An event loop that takes its steps in a fixed order, so that each race always goes one way.

In each case it opens REF.late for `GET /REF`, when the last thing that it did was for another client.
"""

import _thread
import os
import select
import signal
import socket
import ssl
import time

REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
loop = select.epoll()
first_port = socket.create_server(("0.0.0.0", 80))
second_port = socket.create_server(("0.0.0.0", 81))


def mark(name: str) -> None:
    os.close(os.open(f"/tmp/seen/{name}", os.O_CREAT))


def take(port: socket.socket) -> socket.socket:
    client, _ = port.accept()
    client.recv(1000)
    return client


def overlap(name: str) -> None:
    """Reads another client's request, and then goes on with the one for `name`."""
    other = take(second_port)
    loop.poll(0)
    mark(f"{name}.late")
    other.sendall(REPLY)
    other.close()


def ticket() -> None:
    """Sends TLS's session tickets after it has read the request, as Node may."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/tls.pem")
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = context.wrap_bio(incoming, outgoing, server_side=True)
    client, _ = first_port.accept()
    tickets = b""
    while True:
        incoming.write(client.recv(10000))
        try:
            tls.read(1000)
            break
        except ssl.SSLWantReadError:
            if tls.version():
                tickets += outgoing.read()
            else:
                client.sendall(outgoing.read())
    tickets += outgoing.read()
    assert tickets
    client.sendall(tickets)
    overlap("ticket1")
    tls.write(REPLY)
    client.sendall(outgoing.read())


def successor() -> None:
    """Reads what was written for a request only after the next one has come on its connection."""
    client = take(first_port)
    output, child_output = os.pipe()
    if os.fork() == 0:
        os.write(child_output, b"late")
        os._exit(0)
    client.sendall(REPLY)
    client.recv(1000)
    os.read(output, 10)
    overlap("successor")
    client.sendall(REPLY)


def forwarded(family: int, address: tuple[str, int] | str, name: str) -> None:
    """Is asked by a proxy that has two clients, so that it is not known for which."""
    backend = socket.create_server(address, family=family)
    if os.fork() == 0:
        clients = [take(first_port), take(first_port)]
        select.epoll().poll(0)
        with socket.socket(family) as server:
            server.connect(address)
            server.sendall(b"ask")
            server.recv(1000)
        for client in clients:
            client.sendall(REPLY)
        os._exit(0)
    proxy = take(backend)
    overlap(name)
    proxy.sendall(REPLY)


def reaped() -> None:
    """Clears up after a child of an earlier request, and starts the next, as redis does."""
    client = take(first_port)
    output, child_output = os.pipe()
    child = os.fork()
    if child == 0:
        os.write(child_output, b"done")
        os._exit(0)
    client.sendall(REPLY)
    other = take(second_port)
    os.waitpid(child, 0)
    mark("reaped.late")
    os.read(output, 10)
    child = os.fork()
    if child == 0:
        mark("scheduled.late")
        os._exit(0)
    os.waitpid(child, 0)
    other.sendall(REPLY)


def handed_over() -> None:
    """Leaves a connection to a child, and then works for nobody."""
    client, _ = first_port.accept()
    marked, has_marked = os.pipe()
    if os.fork() == 0:
        os.read(marked, 1)
        client.recv(1000)
        mark("handed.child")
        client.sendall(REPLY)
        os._exit(0)
    mark("nobody.parent")
    os.write(has_marked, b"x")


def pooled() -> None:
    """Makes a pool's thread for one client, which first takes the work of another."""
    client = take(first_port)
    other = take(second_port)
    _thread.start_new_thread(mark, ("pooled.late",))
    while not os.path.exists("/tmp/seen/pooled.late"):
        time.sleep(0.05)
    other.sendall(REPLY)
    client.sendall(REPLY)


def alone() -> None:
    """With all of that answered, one request is in progress, and so it is known."""
    client = take(second_port)
    loop.poll(0)
    mark("alone.late")
    client.sendall(REPLY)


ticket()
successor()
forwarded(socket.AF_INET, ("127.0.0.1", 5000), "loopback")
forwarded(socket.AF_UNIX, "/tmp/backend", "unix")
reaped()
handed_over()
pooled()
alone()
signal.pause()
