"""Connections to the game's services, each from a chosen address of the loopback."""

import gzip
import json
import socket
import ssl
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

# This only ends a game that hangs.
TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Door:
    """A way to a service: a port of the guest, and how to speak there."""

    port: int
    prefix: str = ""
    tls: bool = False
    # Whether a recording can show a request's text. It can for OpenSSL, and not for Go's TLS or for ssh.
    readable: bool = True


FLASK = Door(5000)
FLASK_BY_NGINX = Door(80, "/flask")
FLASK_BY_HTTPS = Door(443, "/flask", tls=True)
PHP = Door(80, "/php")
PHP_BY_HTTPS = Door(443, "/php", tls=True)
STATIC = Door(80)
NODE = Door(3000)
NODE_BY_CADDY = Door(8443, tls=True, readable=False)
JAVA = Door(8080)
VAULT = Door(9000)
REDIS = Door(6379)
SSH = Door(22, readable=False)

PORTS = (22, 80, 443, 3000, 5000, 6379, 8080, 8443, 9000)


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
        if door.tls:
            context = ssl.create_default_context(cafile=host.keys / "tls.crt")
            self.socket = context.wrap_socket(self.socket, server_hostname="game.test")
        # If set, this runs while the next request is sent but for its last two bytes.
        self.interruption: Callable[[], None] | None = None

    def get(self, path: str, fields: dict[str, str] | None = None, *, gzipped: bool = False) -> bytes:
        headers = ["Accept-Encoding: gzip"] if gzipped else []
        response = self._ask("GET", path, fields or {}, headers, "")
        assert (response.getheader("Content-Encoding") == "gzip") == gzipped
        return gzip.decompress(response.read()) if gzipped else response.read()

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


class Vault(Lines):
    def ask(self, line: str) -> bytes:
        self.send(f"{line} {self.next_marker()}")
        return self.replies.read(int(self.replies.readline()))


class Redis(Lines):
    def get(self, key: str) -> bytes:
        # The marker is a second key, which has no value.
        self.send(f"MGET {key} {self.next_marker()}")
        assert self.replies.readline() == b"*2\r\n"
        value = b"" if self.replies.readline() == b"$-1\r\n" else self.replies.readline().strip()
        assert self.replies.readline() == b"$-1\r\n"
        return value


class Ssh(Client):
    """OpenSSH's client, on our own socket so that its port is known. Commands share the connection."""

    def __init__(self, host: Host, door: Door, address: str) -> None:
        super().__init__(host, door, address)
        # A socket's path must be short, so this one is relative to the keys' folder.
        self.control = f"control-{self.name}"
        options = {
            "BatchMode": "yes",
            "ControlPath": self.control,
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "IdentityFile": "ssh_key",
            "KexAlgorithms": "curve25519-sha256",
            "LogLevel": "error",
            "ProxyCommand": "-",
            "ServerAliveInterval": "0",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
        }
        self.ssh = ["ssh", "-F", "none", *(f"-o{name}={value}" for name, value in options.items())]
        self.ssh.append("backup@game.test")
        stream = self.socket.fileno()
        self.master = subprocess.Popen([*self.ssh, "-MN"], stdin=stream, stdout=stream, cwd=self.host.keys)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (self.host.keys / self.control).exists():
            assert self.master.poll() is None and time.monotonic() < deadline, "ssh could not log in"
            time.sleep(0.02)

    def run(self, command: str, stdin: str = "") -> bytes:
        words = [*self.ssh, f"{command} # {self.next_marker()}"]
        return subprocess.check_output(
            words, input=stdin.encode(), cwd=self.host.keys, timeout=TIMEOUT_SECONDS
        )

    def close(self) -> None:
        # ssh can miss a SIGTERM that comes just before it sleeps.
        self.master.kill()
        self.master.wait()
        (self.host.keys / self.control).unlink()
        self.socket.close()


def connect(host: Host, door: Door, address: str) -> Client:
    kinds: dict[Door, Callable[[Host, Door, str], Client]] = {VAULT: Vault, REDIS: Redis, SSH: Ssh}
    return kinds.get(door, Http)(host, door, address)
