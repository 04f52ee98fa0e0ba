"""Connections to a game's services, each from a chosen address of the loopback."""

from __future__ import annotations

import gzip
import json
import socket
import ssl
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

# This only ends a game that hangs.
TIMEOUT_SECONDS = 900

Decoder = Callable[[bytes], bytes]


def piped(*command: str) -> Decoder:
    """Decodes with a program of the host."""
    return lambda data: subprocess.check_output(command, input=data)


CONTENT_CODINGS: dict[str, Decoder] = {"": bytes, "gzip": gzip.decompress, "br": piped("brotli", "-d")}


@dataclass
class Host:
    """Where the recording has published the guest's ports, and the folder with the game's keys."""

    ports: dict[int, int]
    keys: Path
    # Counts the requests of all clients.
    requests: int = 0


class Client(ABC):
    """One connection. Each request on it holds a marker that no other request has."""

    def __init__(self, host: Host, door: Door, address: str) -> None:
        self.host = host
        self.door = door
        published = ("127.0.0.1", host.ports[door.port])
        self.socket = socket.create_connection(published, TIMEOUT_SECONDS, source_address=(address, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if door.tls:
            context = ssl.create_default_context(cafile=host.keys / "tls.crt")
            self.socket = context.wrap_socket(self.socket, server_hostname="game.test")
        self.name = "{}:{}".format(*self.socket.getsockname())
        self.marker = ""
        self.requests = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def next_marker(self) -> str:
        self.requests += 1
        self.host.requests += 1
        self.marker = f"ref={self.host.requests:06}"
        return self.marker

    @abstractmethod
    def close(self) -> None: ...


class Http(Client):
    def __init__(self, host: Host, door: Door, address: str) -> None:
        super().__init__(host, door, address)
        # If set, this runs while the next request is sent but for its last two bytes.
        self.interruption: Callable[[], None] | None = None

    def get(self, path: str, fields: dict[str, str] | None = None, *, coding: str = "") -> bytes:
        headers = [f"Accept-Encoding: {coding}"] if coding else []
        response = self._ask("GET", path, fields or {}, headers, "")
        assert response.getheader("Content-Encoding", "") == coding
        return CONTENT_CODINGS[coding](response.read())

    def post_form(self, path: str, fields: dict[str, str]) -> bytes:
        return self._post(path, "application/x-www-form-urlencoded", urlencode(fields))

    def post_json(self, path: str, fields: dict[str, str]) -> bytes:
        return self._post(path, "application/json", json.dumps(fields))

    def close(self) -> None:
        self.socket.close()

    def _post(self, path: str, kind: str, body: str) -> bytes:
        headers = [f"Content-Type: {kind}", f"Content-Length: {len(body)}"]
        return self._ask("POST", path, {}, headers, body).read()

    def _ask(
        self, method: str, path: str, fields: dict[str, str], headers: list[str], body: str
    ) -> HTTPResponse:
        query = f"{self.next_marker()}&{urlencode(fields, safe='/')}".removesuffix("&")
        start = f"{method} {self.door.prefix}{path}?{query} HTTP/1.1"
        request = "\r\n".join([start, "Host: game.test", *headers, "", body]).encode()
        if self.interruption:
            self.socket.sendall(request[:-2])
            self.interruption()
            self.interruption = None
            request = request[-2:]
        self.socket.sendall(request)
        response = HTTPResponse(self.socket)
        response.begin()
        assert response.status == 200, (start, response.status, response.read())
        return response


class Lines(Client):
    """For protocols in which a request is a line."""

    def __init__(self, host: Host, door: Door, address: str) -> None:
        super().__init__(host, door, address)
        self.replies = self.socket.makefile("rb")

    def send(self, line: str) -> None:
        self.socket.sendall(f"{line}\n".encode())

    def close(self) -> None:
        self.replies.close()
        self.socket.close()


class SizedReplies(Lines):
    """A reply is a line with a length, and then that many bytes."""

    def ask(self, line: str) -> bytes:
        self.send(f"{line} {self.next_marker()}")
        return self.replies.read(int(self.replies.readline()))

    def crash(self, line: str) -> None:
        self.send(f"{line} {self.next_marker()}")
        # Only the service's death closes the connection. A reply may or may not come first.
        self.replies.read()


@dataclass(frozen=True)
class Door:
    """A way to a service: a port of the guest, and how to speak there."""

    port: int
    prefix: str = ""
    tls: bool = False
    # Whether a recording can show a request's text. It can for OpenSSL, and not for Go's TLS or for ssh.
    readable: bool = True
    kind: type[Client] = Http

    def connect(self, host: Host, address: str) -> Client:
        return self.kind(host, self, address)
