"""Record a Linux guest, replay it exactly, and analyze it later."""

from ._guest import Guest, Task, Timeline
from ._native import Error, SeekError, Unchecked, Unmapped, Unverified
from ._passes import Access, Pass, RawSyscall
from ._recording import Recording, record
from ._results import Finding, Outcome, Syscall
from ._trace import Trace

__all__ = [
    "Access",
    "Error",
    "Finding",
    "Guest",
    "Outcome",
    "Pass",
    "RawSyscall",
    "Recording",
    "SeekError",
    "Syscall",
    "Task",
    "Timeline",
    "Trace",
    "Unchecked",
    "Unmapped",
    "Unverified",
    "record",
]
