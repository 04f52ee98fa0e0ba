"""The first game's doors, and the clients that only it needs."""

import subprocess
import time

from common.clients import TIMEOUT_SECONDS, Client, Door, Host, Lines, SizedReplies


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


FLASK = Door(5000)
FLASK_BY_NGINX = Door(80, "/flask")
FLASK_BY_HTTPS = Door(443, "/flask", tls=True)
PHP = Door(80, "/php")
PHP_BY_HTTPS = Door(443, "/php", tls=True)
STATIC = Door(80)
NODE = Door(3000)
NODE_BY_CADDY = Door(8443, tls=True, readable=False)
JAVA = Door(8080)
VAULT = Door(9000, kind=SizedReplies)
REDIS = Door(6379, kind=Redis)
SSH = Door(22, readable=False, kind=Ssh)

PORTS = (22, 80, 443, 3000, 5000, 6379, 8080, 8443, 9000)
