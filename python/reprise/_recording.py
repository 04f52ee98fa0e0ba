"""Recording a guest, and talking to it meanwhile."""

import contextlib
import os
import threading
from collections.abc import Sequence
from typing import BinaryIO, Self

from . import _native
from ._options import Option, keywords


class Recording:
    """A command that is running in a guest. It is used as a `subprocess.Popen` is."""

    def __init__(self, recording: _native.Recording) -> None:
        self._recording = recording
        self._status: int | None = None
        self.stdin: BinaryIO = os.fdopen(recording.stdin, "wb", buffering=0)
        self.stdout: BinaryIO = os.fdopen(recording.stdout, "rb")
        self.ports = {guest: (address, port) for guest, address, port in recording.ports}
        """The host's address for each published port of the guest."""

    def communicate(self, data: bytes = b"") -> bytes:
        """Sends the last input, waits for the end, and returns the output that is left."""

        def send() -> None:
            with contextlib.suppress(BrokenPipeError), self.stdin:
                left = memoryview(data)
                while left:
                    left = left[self.stdin.write(left) :]

        if data or not self.stdin.closed:
            threading.Thread(target=send, daemon=True).start()
        output = self.stdout.read()
        self.wait()
        return output

    def wait(self) -> int:
        """The command's status: 128+N for signal N, 124 after its timeout, and 130 after `stop`."""
        if self._status is None:
            self._status = self._recording.wait()
        return self._status

    def stop(self) -> None:
        """Ends the run here, with a complete trace. Output that has not been read is dropped."""
        self._recording.stop()
        self.stdout.close()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Ends the input and waits for the command, or after an exception stops it."""
        with contextlib.suppress(*[_native.Error] if kind else []):
            try:
                self.stdin.close()
                while not (kind or self.stdout.closed) and self.stdout.read(1 << 16):
                    pass
            finally:
                self.stop()


def record(
    output: str | os.PathLike[str],
    command: Sequence[str] = (),
    *,
    merge_stderr: bool = False,
    **options: Option,
) -> Recording:
    """Starts a command in a guest. The keywords are the flags of `reprise record`."""
    if isinstance(command, str):
        raise TypeError(f"give the command as a list of words, such as ['sh', '-c', {command!r}]")
    given = keywords({"quiet": True, **options})
    return Recording(_native.Recording.record(output, command, merge_stderr, given))
