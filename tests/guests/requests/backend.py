"""A web service that opens /tmp/seen/REF.PLACE in each place where it works for GET /REF."""

import http.client
import os
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

POOL = ThreadPoolExecutor(2)
REDIS: SimpleQueue[socket.socket] = SimpleQueue()
DAEMON = os.open("/tmp/daemon", os.O_WRONLY)
# Two writes to a pipe that are open at once may land in either order, and their work is unknown.
DAEMON_LOCK = threading.Lock()


def leave_mark(ref: str, place: str) -> str:
    path = f"/tmp/seen/{ref}.{place}"
    os.close(os.open(path, os.O_CREAT, 0o755))
    return path


def ask_redis(ref: str) -> None:
    """Has redis open a file, over one of the connections that all requests share."""
    path = leave_mark(ref, "redis")
    connection = REDIS.get()
    connection.sendall(f"MODULE LOAD {path}\r\n".encode())
    connection.recv(4096)
    REDIS.put(connection)


def ask_nginx(ref: str) -> None:
    leave_mark(ref, "nginx")
    connection = http.client.HTTPConnection("127.0.0.1")
    connection.request("GET", f"/seen/{ref}.nginx")
    connection.getresponse().read()
    connection.close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        ref = self.path[1:]
        ask_redis(ref)
        ask_nginx(ref)
        with DAEMON_LOCK:
            os.write(DAEMON, f"{ref}\n".encode())
        subprocess.run(["sh", "-c", f"echo | cat >/tmp/seen/{ref}.child"], check=True)
        POOL.submit(leave_mark, ref, "pool").result()
        leave_mark(ref, "handler")
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def tick() -> None:
    while True:
        time.sleep(0.05)
        leave_mark("nobody", "timer")


def main() -> None:
    REDIS.put(socket.create_connection(("127.0.0.1", 6379)))
    local = socket.socket(socket.AF_UNIX)
    local.connect("/tmp/redis")
    REDIS.put(local)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/tls.pem")
    secure = Server(("0.0.0.0", 5443), Handler)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    plain = Server(("0.0.0.0", 5000), Handler)
    threading.Thread(target=tick).start()
    threading.Thread(target=secure.serve_forever).start()
    Path("/tmp/ready").touch()
    plain.serve_forever()


main()
