use std::io::{PipeReader, Write};
use std::thread;

use rustix::process::{WaitOptions, waitpid};

use super::*;
use crate::abi::Stream;
use crate::channel::{CLOSED, RESIZE, STDIN, STDIN_END};
use crate::job::Terminal;
use crate::testing::FakeHost;
use crate::user::User;
use crate::{launch, streams};

/// The real reaper would take other tests' children, so a thread waits and writes the status here.
impl ExitSource for PipeReader {
    fn collect(&mut self) -> io::Result<Vec<(Pid, Exit)>> {
        let mut report = [0; 5];
        io::read(self, &mut report)?;
        let [status, pid @ ..] = report;
        Ok(vec![(
            Pid::from_raw(i32::from_ne_bytes(pid)).unwrap(),
            Exit::Code(status),
        )])
    }
}

fn shell(host: &mut FakeHost, terminal: Option<Terminal>, script: &str) -> u8 {
    let command = ["sh", "-c", script].map(Into::into).into();
    let job = Description {
        command,
        terminal,
        ..Description::default()
    };
    let (inner, outer) = streams::open(terminal, &User::root()).unwrap();
    let child = launch::start(&job, &User::root(), inner, launch::Role::Ordinary).unwrap();
    let pid = child.pid;
    let (ending, mut report) = std::io::pipe().unwrap();
    thread::spawn(move || {
        let (_, status) = waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap();
        report.write_all(
            &[
                &[Exit::from(status).status()][..],
                &pid.as_raw_pid().to_ne_bytes(),
            ]
            .concat(),
        )
    });
    Pump::new(ending)
        .run(host, &job, Some((child, outer)))
        .unwrap()
        .status()
}

fn text(host: &FakeHost, stream: Stream) -> &str {
    str::from_utf8(&host.output[stream as usize]).unwrap()
}

#[test]
fn streams_are_binary_safe_and_separate() {
    let input: Vec<u8> = (0..3_000_000_u32).map(|i| (i ^ i >> 9) as u8).collect();
    let mut host = FakeHost::new();
    host.stdin.extend(&input);
    host.messages.push_back(vec![STDIN_END]);
    assert_eq!(shell(&mut host, None, "cat; echo done >&2; exit 7"), 7);
    assert!(host.output[Stream::Stdout as usize] == input);
    assert_eq!(text(&host, Stream::Stderr), "done\n");
}

#[test]
fn unread_input_stays_with_the_host_and_waiting_costs_nothing() {
    for script in ["sleep 0.2", "exec <&- >&- 2>&-; sleep 0.2"] {
        let mut host = FakeHost::new();
        host.stdin.resize(1 << 20, 0);
        assert_eq!(shell(&mut host, None, script), 0);
        assert!(host.stdin.len() >= (1 << 20) - 2 * ROOM as usize);
        assert!(host.calls <= 3, "{} calls", host.calls);
    }
}

#[test]
fn a_closed_output_raises_sigpipe() {
    let mut host = FakeHost::new();
    host.replies.push(vec![CLOSED, Stream::Stdout as u8]);
    // Unlike the agent, a test ignores the signal, and its children inherit that.
    assert_eq!(
        shell(&mut host, None, "exec env --default-signal=PIPE yes"),
        128 + 13
    );
}

#[test]
fn processes_left_behind_do_not_hold_the_run_up() {
    let mut host = FakeHost::new();
    assert_eq!(
        shell(
            &mut host,
            None,
            "yes >&2 & exec 3<&0; cat <&3 & echo last; kill -KILL $$"
        ),
        128 + 9
    );
    assert_eq!(text(&host, Stream::Stdout), "last\n");
}

#[test]
fn the_environment_is_fixed() {
    let mut host = FakeHost::new();
    shell(&mut host, None, "echo $HOME $TERM $CARGO_PKG_NAME");
    assert_eq!(text(&host, Stream::Stdout), "/root\n");
}

#[test]
fn a_terminal_has_a_size_and_an_end() {
    let mut host = FakeHost::new();
    host.replies = vec![vec![RESIZE, 50, 0, 44, 1], vec![STDIN_END]];
    let terminal = Terminal {
        rows: 24,
        columns: 80,
        stderr: false,
    };
    assert_eq!(
        shell(
            &mut host,
            Some(terminal),
            "stty size </dev/tty; cat; stty size; echo $TERM >&2"
        ),
        0
    );
    assert_eq!(text(&host, Stream::Stdout), "24 80\r\n50 300\r\n");
    assert_eq!(text(&host, Stream::Stderr), "xterm\n");
}

#[test]
fn a_terminal_is_drained_and_can_interrupt() {
    let terminal = Some(Terminal {
        rows: 24,
        columns: 80,
        stderr: true,
    });
    let mut host = FakeHost::new();
    assert_eq!(
        shell(&mut host, terminal, "head -c 300000 /dev/zero >&2"),
        0
    );
    assert_eq!(host.output[Stream::Stdout as usize].len(), 300_000);

    host.replies.push(vec![STDIN, 3]);
    assert_eq!(shell(&mut host, terminal, "echo ready; read line"), 128 + 2);
}
