"""The machine at one instant, and moving that instant about."""

from datetime import timedelta
from typing import NamedTuple, Self

from . import _native
from ._native import SeekError, Unmapped
from ._options import instant

PAGE_SIZE = 4096


class Task(NamedTuple):
    pid: int
    tid: int
    comm: str


class Guest:
    """The machine, to read. The one that a pass is given can be read only during its callbacks."""

    def __init__(self, view: _native.View) -> None:
        self._view = view

    @property
    def at(self) -> int:
        """Instructions retired."""
        return self._view.at()

    @property
    def registers(self) -> dict[str, int]:
        """`rax` to `r15`, `rip`, `rflags`, `cs`, `fs_base`, `gs_base`, `cr0` to `cr4`, `xmm0` to `xmm15`.

        `ymm0h` to `ymm15h` are the upper halves of the YMM registers.
        """
        return self._view.registers()

    @property
    def task(self) -> Task | None:
        """The running thread, if the kernel is understood."""
        task = self._view.task()
        return Task(*task) if task else None

    def read(self, address: int, size: int) -> bytes:
        """Memory of the running process or of the kernel. Raises `Unmapped` unless all of it is there."""
        return self._view.read(address, size)

    def read_physical(self, address: int, size: int) -> bytes:
        return self._view.read_physical(address, size)

    def read_string(self, address: int, limit: int = 4096) -> bytes:
        """The bytes before the next NUL, and at most `limit`."""
        text = bytearray()
        for start, size in pages(address, limit):
            piece, ended, _ = self.read(start, size).partition(b"\0")
            text += piece
            if ended:
                break
        return bytes(text)

    def physical(self, address: int) -> int:
        """Where an address is in RAM, by the page tables now in use."""
        physical = self._view.physical(address)
        if physical is None:
            raise Unmapped(f"{address:#x} is not in the page tables")
        return physical

    def symbolize(self, address: int) -> str | None:
        """Such as `libc.so.6!write+0x10`, for an address of the kernel or of the running process."""
        return self._view.symbolize(address)

    def kernel_symbol(self, name: str) -> int:
        address = self._view.kernel_symbol(name)
        if address is None:
            raise KeyError(f"the guest's kernel has no known symbol {name}")
        return address


def pages(address: int, size: int) -> list[tuple[int, int]]:
    """Splits a range where its pages end, into starts and sizes."""
    end = address + size
    starts = [address, *range((address // PAGE_SIZE + 1) * PAGE_SIZE, end, PAGE_SIZE)]
    return [(start, stop - start) for start, stop in zip(starts, [*starts[1:], end], strict=True)]


class Timeline(Guest):
    """A guest that can be taken to any point of its trace."""

    def __init__(self, trace: _native.Trace) -> None:
        self._timeline = _native.Timeline(trace)
        super().__init__(_native.View(self._timeline))

    def seek(self, at: int | str | timedelta) -> Self:
        """Goes to a count of instructions, or a time such as `"1.5s"`. A `SeekError` leaves it in place."""
        if isinstance(at, int) and at < 0:
            raise SeekError(f"instruction {at} is before the run's start")
        self._timeline.seek(instant(at))
        return self

    def seek_to_end(self) -> Self:
        """Goes as far as the trace replays."""
        self._timeline.seek_to_end()
        return self

    def step(self, count: int = 1) -> Self:
        """Runs this many instructions, backwards if it is negative."""
        return self.seek(self.at + count)
