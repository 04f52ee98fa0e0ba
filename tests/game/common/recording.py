"""The recording in which a game is played."""

import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Self

from .clients import TIMEOUT_SECONDS

PUBLISHED = re.compile(r"127\.0\.0\.1:(\d+) leads to the guest's port (\d+)")
STATUS_WHEN_STOPPED = 130


class Recording:
    def __init__(self, reprise: Path, guest: str, trace: Path, ports: tuple[int, ...]) -> None:
        self.reprise = reprise
        self.trace = trace
        command = [str(reprise), "record", "--engine", "emu", "--force", "--from", guest, "-o", str(trace)]
        command += [f"--publish=127.0.0.1:0:{port}/tcp" for port in ports]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert self.process.stderr
        # For each port of the guest, the host's.
        self.ports = read_ports(self.process.stderr, len(ports))
        self.relay = threading.Thread(target=sys.stderr.writelines, args=[self.process.stderr])
        self.relay.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        status = self.process.wait()
        self.relay.join()
        assert status == STATUS_WHEN_STOPPED, f"the recording ended with status {status}"

    def exec(self, *command: str, stdin: str = "") -> None:
        words = [str(self.reprise), "exec", str(self.trace), "--", *command]
        subprocess.check_output(words, input=stdin, text=True, timeout=TIMEOUT_SECONDS)


def read_ports(messages: IO[str], count: int) -> dict[int, int]:
    ports = {}
    for line in messages:
        if match := PUBLISHED.search(line):
            ports[int(match[2])] = int(match[1])
        else:
            sys.stderr.write(line)
        if len(ports) == count:
            return ports
    raise RuntimeError("the recording ended before it published its ports")
