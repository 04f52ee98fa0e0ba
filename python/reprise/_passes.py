"""Passes that are written in Python."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from . import _native
from ._guest import Guest, Task, pages


class RawSyscall(NamedTuple):
    task: Task | None
    at: int
    pc: int
    abi: Literal["x86-64", "i386", "decree"]
    name: str
    number: int
    args: list[int]
    result: int | None
    """Negative for an error. `None` on entry, and if the call never returns."""


class Access(NamedTuple):
    pc: int | None
    """`None` for a device's store."""
    physical: int
    data: bytes
    replaced: bytes | None
    """`None` for a read."""


OnAddress: TypeAlias = Callable[[Guest], object]
OnAccess: TypeAlias = Callable[[Guest, Access], object]
Span: TypeAlias = tuple[int, int]


@dataclass
class _Subscriptions:
    """The native half reads these by name."""

    system_calls: bool
    lives: bool
    switches: bool
    faults: bool
    instructions: tuple[bool, bool] = (False, False)
    hooks: dict[int, OnAddress] = field(default_factory=dict)
    watches: list[tuple[Span, bool, OnAccess]] = field(default_factory=list)

    @property
    def addresses(self) -> set[int]:
        return set(self.hooks)

    @property
    def reads(self) -> list[Span]:
        return [span for span, reads, _ in self.watches if reads]

    @property
    def writes(self) -> list[Span]:
        return [span for span, _, _ in self.watches]


class Pass:
    """Override the callbacks that you want. The others cost nothing."""

    _changed = True

    def on_start(self, guest: Guest) -> None:
        """The replay begins, or goes on after a gap."""

    def on_finish(self, guest: Guest) -> None:
        """The replay ends, or comes to a gap."""

    def on_syscall_entry(self, guest: Guest, call: RawSyscall) -> None:
        """The kernel has yet to look at the call."""

    def on_syscall(self, guest: Guest, call: RawSyscall) -> None:
        """The call has returned, or is known never to. In that case its task may not be the one running."""

    def on_exec(self, guest: Guest) -> None:
        """The running task's new program is loaded, and has yet to run."""

    def on_signal(self, guest: Guest, signal: int) -> None:
        """The running task enters a handler, or dies of a signal that dumps core."""

    def on_exit(self, guest: Guest, status: int) -> None:
        """The running thread ends. The status is -N for signal N."""

    def on_switch(self, guest: Guest, task: Task) -> None:
        """The kernel is about to run this task."""

    def on_fault(self, guest: Guest, pc: int, vector: int) -> None:
        """An instruction in user mode has faulted, and the kernel's handler is about to begin."""

    def on_instruction(self, guest: Guest, pc: int, code: bytes) -> None:
        """An instruction has completed, while `single_step` is on."""

    def single_step(self, *, user: bool, kernel: bool = False) -> None:
        """Chooses the modes in which `on_instruction` is called."""
        self._change().instructions = (user, kernel)

    def hook(self, address: int, callback: OnAddress) -> None:
        """Calls back before the instruction at this address runs, in any process. It replaces any other."""
        self._change().hooks[address] = callback

    def watch(
        self, guest: Guest, address: int, size: int, callback: OnAccess, *, reads: bool = False
    ) -> None:
        """Calls back after each store to the RAM now behind these bytes, and with `reads` each load."""
        if size <= 0:
            raise ValueError(f"cannot watch {size} bytes")
        spans = [(first := guest.physical(start), first + length) for start, length in pages(address, size)]
        self._change().watches += [(span, reads, callback) for span in spans]

    def cancel(self, callback: OnAddress | OnAccess) -> None:
        """Removes this callback's hooks and watches."""
        current = self._change()
        current.hooks = {address: its for address, its in current.hooks.items() if its != callback}
        current.watches = [watch for watch in current.watches if watch[2] != callback]

    @cached_property
    def _subscriptions(self) -> _Subscriptions:
        def has(*names: str) -> bool:
            callbacks = ((getattr(self, name), getattr(Pass, name)) for name in names)
            return any(getattr(own, "__func__", own) is not default for own, default in callbacks)

        return _Subscriptions(
            system_calls=has("on_syscall_entry", "on_syscall"),
            lives=has("on_exec", "on_signal", "on_exit"),
            switches=has("on_switch"),
            faults=has("on_fault"),
        )

    def _change(self) -> _Subscriptions:
        self._changed = True
        return self._subscriptions

    def _dispatch(self, event: str, view: _native.View, arguments: tuple[Any, ...]) -> _Subscriptions | None:
        """Calls the event's callback, and returns the subscriptions if they have changed."""
        guest = Guest(view)
        match event:
            case "syscall_entry" | "syscall":
                task, *rest = arguments
                getattr(self, f"on_{event}")(guest, RawSyscall(task and Task(*task), *rest))
            case "switch":
                self.on_switch(guest, Task(*arguments))
            case "address":
                self._subscriptions.hooks[arguments[0]](guest)
            case "access":
                self._accessed(guest, Access(*arguments))
            case "unreadable":
                warnings.warn(f"a callback at {guest.at} was missed, because {arguments[0]}", stacklevel=3)
            case _:
                getattr(self, f"on_{event}")(guest, *arguments)
        changed = self._changed or event == "start"
        self._changed = False
        return self._subscriptions if changed else None

    def _accessed(self, guest: Guest, access: Access) -> None:
        first, last = access.physical, access.physical + len(access.data)
        for (start, end), reads, callback in self._subscriptions.watches.copy():
            if start < last and first < end and (reads or access.replaced is not None):
                callback(guest, access)
