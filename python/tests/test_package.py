"""What the examples leave out: errors, Ctrl-C, and the rarer callbacks."""

import io
import signal
import tempfile
import threading
import unittest
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import reprise
from reprise import Guest, Pass, Task, Trace


class Package(unittest.TestCase):
    folder: Path
    trace: Trace

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        with cls.record("crash", "echo $WORD >&2; sh -c 'kill -SEGV $$'; exit 3", env={"WORD": "hi"}) as run:
            said = run.communicate()
        if (said, run.wait()) != (b"hi\nSegmentation fault\n", 3):
            raise AssertionError(said)
        cls.trace = Trace(cls.folder / "crash")

    @classmethod
    def record(cls, name: str, script: str, **options: Any) -> reprise.Recording:
        return reprise.record(
            cls.folder / name, ["sh", "-c", script], engine="emu", merge_stderr=True, **options
        )

    def test_mistakes_are_named(self) -> None:
        guest = self.trace.timeline(1000)
        mistakes: list[tuple[type[Exception], str, Callable[[], object]]] = [
            (reprise.Error, "not a Reprise trace", lambda: Trace(__file__)),
            (reprise.Error, "exists", lambda: self.record("crash", "true")),
            (ValueError, "--memroy", lambda: self.record("x", "true", memroy="1G")),
            (ValueError, "4M to 64G", lambda: self.record("x", "true", memory="1M")),
            (ValueError, "only one", lambda: self.record("x", "true", user=["a", "b"])),
            (ValueError, "True or False", lambda: self.record("x", "true", fresh="yes")),
            (ValueError, "need a tap", lambda: self.record("x", "true", address="10.1.0.5/24")),
            (ValueError, "letters, digits", lambda: self.record("x", "true", hostname="a b")),
            (TypeError, "list of words", lambda: reprise.record("x", "ls -l")),
            (ValueError, "the passes are", lambda: self.trace.findings("nonesuch")),
            (ValueError, "does nothing without", lambda: self.trace.findings("processes", calls="read")),
            (reprise.SeekError, "beyond", lambda: guest.seek(1 << 40)),
            (reprise.SeekError, "stops before", lambda: guest.seek(timedelta(hours=1))),
            (reprise.SeekError, "before", lambda: guest.step(-1001)),
            (ValueError, "not a position", lambda: guest.seek("soon")),
            (reprise.Unmapped, "0x0", lambda: guest.read(0, 1)),
            (reprise.Unmapped, "0xffffffffffffffff", lambda: guest.read(2**64 - 1, 9)),
            (reprise.Unmapped, "0x10000000000", lambda: guest.read_physical(1 << 40, 1)),
            (ValueError, "1 GiB", lambda: guest.read(0, 1 << 40)),
            (KeyError, "nonesuch", lambda: guest.kernel_symbol("nonesuch")),
        ]
        for kind, phrase, mistake in mistakes:
            with self.subTest(phrase), self.assertRaisesRegex(kind, phrase):
                mistake()
        self.assertEqual(guest.at, 1000)
        with reprise.record(self.folder / "x", ["no-such"], engine="emu", merge_stderr=True) as run:
            self.assertIn(b"no-such: command not found", run.communicate())
        self.assertEqual(run.wait(), 127)

    def test_a_trace_that_is_cut_short_never_looks_clean(self) -> None:
        (self.folder / "cut").write_bytes(self.trace.path.read_bytes()[:-1])
        cut = Trace(self.folder / "cut")
        for replay in (cut.replay, lambda: list(cut.syscalls()), lambda: cut.run(Pass())):
            self.assertRaisesRegex(reprise.Unverified, "incomplete", replay)

    def test_parts_are_vetted_as_one_and_none_alone_looks_clean(self) -> None:
        with self.record("game.trace", "sleep 0.5", rotate_every=0.1) as run:
            run.wait()
        first, *later = sorted(self.folder.glob("game.*.trace"))
        self.assertEqual(list(Trace(first, *later).findings()), [])
        self.assertRaisesRegex(reprise.Unchecked, "not vetted the rest", list, Trace(first).findings())
        self.assertRaisesRegex(reprise.Error, "does not continue", Trace(later[0], first).replay)

    def test_the_rarer_callbacks(self) -> None:
        seen: set[object] = set()

        class Everything(Pass):
            def on_exec(self, guest: Guest) -> None:
                self.single_step(user=True)
                self.guest = guest

            def on_instruction(self, guest: Guest, pc: int, code: bytes) -> None:
                seen.add(("step", guest.read(pc, len(code)) == code))
                self.single_step(user=False)

            def on_fault(self, guest: Guest, pc: int, vector: int) -> None:
                seen.add(("fault", vector))

            def on_switch(self, guest: Guest, task: Task) -> None:
                seen.add(task.comm)

            def on_signal(self, guest: Guest, signal: int) -> None:
                seen.add(("signal", signal))

            def on_exit(self, guest: Guest, status: int) -> None:
                seen.add(("exit", status))

        everything = Everything()
        self.assertEqual(self.trace.run(everything).status, 3)
        self.assertLess(
            {("step", True), ("fault", 14), "sh", ("signal", 11), ("exit", -11), ("exit", 3)}, seen
        )
        self.assertRaisesRegex(reprise.Error, "during a callback", lambda: everything.guest.at)

    def test_an_exception_in_a_callback_ends_the_replay(self) -> None:
        class Failing(Pass):
            calls = 0

            def on_syscall(self, guest: Guest, call: reprise.RawSyscall) -> None:
                self.calls += 1
                raise ZeroDivisionError

        failing = Failing()
        self.assertRaises(ZeroDivisionError, self.trace.run, failing)
        self.assertEqual(failing.calls, 1)

    def test_ctrl_c_is_heard_and_other_threads_run(self) -> None:
        def interrupted(work: Callable[[], object]) -> None:
            # The timer's thread needs the GIL, so it fires only if the work lets go of that.
            threading.Timer(0.01, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
            self.assertRaises(KeyboardInterrupt, work)

        self.addCleanup(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        with self.record("long", "seq 300000 | md5sum; while :; do :; done") as run:
            run.stdout.readline()
            interrupted(run.wait)
            run.stop()
        self.assertEqual(run.wait(), 130)

        class Watching(Pass):
            last = 0

            def on_finish(self, guest: Guest) -> None:
                self.last = guest.at

        long, output, watching = Trace(self.folder / "long"), io.BytesIO(), Watching()
        guest = long.timeline(0)
        interrupted(lambda: long.replay(stdout=output))
        interrupted(lambda: long.run(watching))
        interrupted(lambda: list(long.findings()))
        interrupted(guest.seek_to_end)
        self.assertEqual((output.getvalue(), watching.last), (b"", 0))
        self.assertLess(guest.at, guest.seek_to_end().at)
