"""A recording on disk, and the ways to run it again."""

import json
from collections.abc import Iterator, Mapping
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from . import _native
from ._guest import Timeline
from ._options import Option, flags, instant, keywords
from ._passes import Pass
from ._recording import Recording
from ._results import Finding, Outcome, Syscall


class Trace:
    """A trace, a pack, or parts of one recording in order.

    A replay of all of it raises `Unverified` at the end if it fell short.
    """

    def __init__(self, path: str | PathLike[str], *later_parts: str | PathLike[str]) -> None:
        self._trace = _native.Trace(path, later_parts)
        self._is_joined = bool(later_parts)
        self.path = Path(path)
        self.command = self._trace.command
        self.engine = self._trace.engine

    def __repr__(self) -> str:
        return f"Trace({str(self.path)!r})"

    def replay(
        self, *, stdout: BinaryIO | None = None, stderr: BinaryIO | None = None, jobs: int | None = None
    ) -> Outcome:
        """Verifies it, and writes the command's output to these files."""
        return Outcome._parse(self._trace.replay(stdout, stderr, jobs))

    def findings(self, *passes: str, **options: Option) -> Iterator[Finding]:
        """Runs built-in passes, by default those that vet. The keywords are their flags.

        If there was no alert and a check could not be made in full, it raises `Unchecked` at the end.
        """
        if "reference" in options:
            raise ValueError("only `reprise analyze` can compare one trace with another")
        lines = _native.Findings(self._trace, passes, flags(options))
        return (_finding(analyzer, line) for analyzer, line in lines)

    def syscalls(self, **options: Option) -> Iterator[Syscall]:
        """Each system call, as it returns. The keywords are the flags of the `syscalls` pass."""
        return (finding for finding in self.findings("syscalls", **options) if isinstance(finding, Syscall))

    def timeline(self, at: int | str | timedelta | None = None) -> Timeline:
        """A guest of its own, at the start or at `at`."""
        timeline = Timeline(self._trace)
        return timeline if at is None else timeline.seek(at)

    def run(self, analysis: Pass) -> Outcome:
        """Replays it under a pass. An exception in a callback ends the replay, and is raised here."""
        return Outcome._parse(_native.run_pass(self._trace, analysis._dispatch))

    def diff(self, other: "Trace", **options: Option) -> dict[str, Any]:
        """Where the two runs part ways, as `reprise diff --json` says it. The keywords are its flags."""
        text = self._only_file().diff(other._only_file(), keywords(options))
        difference: dict[str, Any] = json.loads(text)
        if not difference["verified"]:
            raise _native.Unverified("a trace diverges or is incomplete; its `replay` says where")
        return difference

    def branch(
        self,
        output: str | PathLike[str],
        at: int | str | timedelta,
        *,
        registers: Mapping[str, int] | None = None,
        memory: Mapping[int, bytes] | None = None,
        merge_stderr: bool = False,
        **options: Option,
    ) -> Recording:
        """Goes live from `at`, with these changes. The other keywords are the flags of `reprise branch`."""
        edits = {**(registers or {}), **{hex(start): data.hex() for start, data in (memory or {}).items()}}
        given = keywords({"set": edits, **options})
        recording = _native.Recording.branch(self._only_file(), output, instant(at), merge_stderr, given)
        return Recording(recording)

    def export_memory(
        self, output: str | PathLike[str], at: int | str | timedelta | None = None, *, force: bool = False
    ) -> int:
        """Writes a core for Volatility 3 or GDB, by default of the end, and returns its position."""
        return self._only_file().export_memory(output, None if at is None else instant(at), force)

    def export_symbols(self, output: str | PathLike[str], *, force: bool = False) -> None:
        """Writes the kernel's symbol table for Volatility 3."""
        self._only_file().export_symbols(output, force)

    def _only_file(self) -> _native.Trace:
        if self._is_joined:
            raise ValueError("this takes one file; join the parts into one with `cat`")
        return self._trace


def _finding(analyzer: str, line: str) -> Finding:
    fields = json.loads(line)
    return (Syscall if fields["kind"] == "syscall" else Finding)._parse(analyzer, fields)
