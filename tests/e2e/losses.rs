//! No command loses a trace or a guest's output and then says that all is well.

use std::fs::{self, File};
use std::io::Read;
use std::process::{Child, Command, Stdio};

use reprise_schema::Trace;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::cli::{Ran, User};
use crate::support::service::{Service, under};
use crate::support::{decree, text, until};

fn words(text: &str) -> Vec<&str> {
    text.split(' ').collect()
}

fn names(user: &User) -> Vec<String> {
    let mut names = Vec::from_iter(
        user.path("")
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    names
}

#[test]
fn a_recording_is_not_replaced_even_by_force() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    let recorders = [
        user.idle("-o live.trace", "live.trace"),
        user.idle("-o game.trace --rotate-every 600", "game.0001.trace"),
    ];
    let throw = format!(
        "cgc throw --cb {0} --pov {0} --force -o live.trace",
        decree::program("echo")
    );
    for (command, status) in [
        ("record --engine emu --force -o live.trace true", 125),
        (
            "record --engine emu --force -o game.trace --rotate-size 1M true",
            125,
        ),
        ("record --engine emu --force -o game.0001.trace true", 125),
        ("pack run.trace --force -o live.trace", 2),
        ("export pcap run.trace --force -o live.trace", 2),
        ("branch run.trace --at 100 --force -o live.trace", 2),
        (&throw, 2),
    ] {
        user.run(&words(command))
            .expect(status)
            .says("is still being recorded");
    }
    drop(recorders.map(Service::stop));
    user.run(&["verify", "live.trace", "game.0001.trace"])
        .expect(0);
}

#[test]
fn no_output_replaces_an_input() {
    let user = User::new();
    user.throw_actions(
        &[&decree::program("echo")],
        "<write><data>x</data></write>",
        &[],
    )
    .expect(1);
    user.run(&["keygen", "-o", "key"]).expect(0);
    user.run(&["analyze", "run.trace", "--db", "event.db"])
        .expect(0);
    std::os::unix::fs::symlink("run.trace", user.path("link.trace")).unwrap();
    let echo = decree::program("echo");
    let contents = || {
        names(&user)
            .iter()
            .map(|name| user.read(name))
            .collect::<Vec<_>>()
    };
    let before = contents();
    for command in [
        "export pcap run.trace -o run.trace",
        "export pcap link.trace -o ./run.trace",
        "export memory run.trace -o run.trace",
        "export symbols run.trace -o run.trace",
        "export listfile run.trace -o run.trace",
        "pack run.trace --from 1000 -o run.trace",
        "pack run.trace --sign key -o key",
        "branch run.trace --at 1000 -o run.trace",
        "model learn . -o run.trace",
        "model baseline run.trace -o run.trace",
        "report --db event.db -o event.db",
        "score cqe --db event.db --chart event.db",
        &format!("cgc throw --cb {echo} --pov pov.xml -o pov.xml"),
        &format!("cgc rethrow run.trace --cb {echo} -o ."),
        "record --copy key -o key --workdir / --engine emu --from none",
    ] {
        let ran = user
            .run(&words(&format!("{command} --force")))
            .says("would overwrite its own input");
        assert!(matches!(ran.status, Some(2 | 125)), "{command}");
    }
    assert!(contents() == before);
}

#[test]
fn a_recordings_images_are_not_removed() {
    let user = User::with_own_store();
    user.write("data", "only this recording has it");
    user.record(&[], &["true"]).expect(0);
    let recorder = user.idle("-o live.trace --copy data:/data", "live.trace");
    let copy = Trace::open(&user.path("live.trace"))
        .unwrap()
        .header
        .archives[0]
        .hash
        .to_string();

    user.run(&["store", "remove", "--unused-by", "run.trace"])
        .expect(0)
        .says("kept the copied files");
    for image in [&copy, "default-kernel"] {
        user.run(&["store", "remove", "busybox", image])
            .expect(2)
            .says("is in use");
    }
    recorder.stop();
    assert_eq!(
        user.run(&["verify", "--json", "live.trace"])
            .expect(0)
            .json()["absent_images"],
        0
    );
    user.run(&["store", "remove", "busybox", &copy]).expect(0);
}

#[test]
fn an_image_is_synced_before_its_trace_and_the_trace_as_it_grows() {
    let user = User::with_own_store();
    user.write("data", "new to the store");
    let recorder = user.recorder(
        &["--copy", "data:/data"],
        &["sh", "-c", "for i in $(seq 50); do sleep 0.1; done"],
    );
    let strace = [
        "strace",
        "-f",
        "-y",
        "--seccomp-bpf",
        "-o",
        "calls",
        "-e",
        "fdatasync,fsync,write,renameat2",
    ];
    Ran::from(under(&strace, &recorder).output().unwrap()).expect(0);

    let calls = text(&user.read("calls"));
    let places = |call: &str, file: &str| {
        let lines = calls
            .lines()
            .enumerate()
            .filter(|(_, line)| line.contains(call) && line.contains(file));
        Vec::from_iter(lines.map(|(place, line)| (place, line.split(' ').next().unwrap())))
    };
    let writes = places(" write(", "run.trace>");
    let syncs = places(" fdatasync(", "run.trace>");
    let folder = format!("{}>", user.path("").canonicalize().unwrap().display());
    let steps = [
        places(" fdatasync(", "store/images/")[0].0,
        places(" renameat2(", "store/images/")[0].0,
        places(" fsync(", "store/images>")[0].0,
        places(" fsync(", &folder)[0].0,
        writes[0].0,
        syncs[0].0,
        writes.last().unwrap().0,
        syncs.last().unwrap().0,
    ];
    assert!(steps.is_sorted(), "{calls}");
    assert!(
        syncs.iter().all(|(_, thread)| *thread != writes[0].1),
        "the guest's thread syncs"
    );
}

fn into_full_disk(mut command: Command) -> Ran {
    command
        .stdout(File::create("/dev/full").unwrap())
        .output()
        .unwrap()
        .into()
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let user = User::with_own_store();
    let failure = "cannot write to standard output: No space left";
    into_full_disk(user.recorder(&[], &["seq", "1000"]))
        .expect(125)
        .says(failure);
    assert_eq!(
        user.run(&["replay", "run.trace"])
            .expect(0)
            .text()
            .lines()
            .count(),
        1000
    );
    into_full_disk(user.command(&words("branch run.trace --at 1000 -o branch.trace")))
        .expect(125)
        .says(failure);
    into_full_disk(user.recorder(&[], &["yes"]))
        .expect(125)
        .says(failure);
    into_full_disk(user.command(&words("prepare full --engine emu -- seq 9")))
        .expect(125)
        .says(failure);
    into_full_disk(user.command(&words("export pcap run.trace --force -o /dev/stdout")))
        .expect(2)
        .says("No space");

    let recorder = user.idle("-o live.trace", "live.trace");
    into_full_disk(user.command(&words("exec live.trace -- seq 9")))
        .expect(125)
        .says(failure);
    recorder.stop();
}

/// Nobody reads its output, and with `errors_too` nor what it says. The pipe stays open.
fn unread(
    user: &User,
    options: &[&str],
    command: &[&str],
    errors_too: bool,
) -> (Child, std::io::PipeReader) {
    let (reader, writer) = std::io::pipe().unwrap();
    let errors = if errors_too {
        writer.try_clone().unwrap().into()
    } else {
        Stdio::piped()
    };
    let _ = fs::remove_file(user.path("run.trace"));
    (
        user.recorder(options, command)
            .stdout(writer)
            .stderr(errors)
            .spawn()
            .unwrap(),
        reader,
    )
}

fn wait(mut child: Child) -> Ran {
    until(|| child.try_wait().unwrap().is_some());
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_reader_who_stalls_holds_up_only_the_guest() {
    let user = User::new();
    for errors_too in [false, true] {
        let (recorder, _pipe) = unread(&user, &["--timeout", "1"], &["yes"], errors_too);
        let ran = wait(recorder).expect(124);
        assert!(
            errors_too || ran.stderr.contains("was not read in time"),
            "{}",
            ran.stderr
        );
        assert!(user.run(&["replay", "run.trace"]).expect(0).stdout.len() > 64 << 10);
    }

    let (recorder, _pipe) = unread(&user, &[], &["yes"], false);
    let has_events =
        || Trace::open(&user.path("run.trace")).is_ok_and(|trace| trace.events().next().is_some());
    until(has_events);
    kill_process(Pid::from_child(&recorder), Signal::TERM).unwrap();
    wait(recorder).expect(130);
    user.run(&["replay", "run.trace"]).expect(0);

    // The command has ended, and its output is still owed.
    let more_than_a_pipe = ["head", "-c", "200000", "/dev/zero"];
    let (recorder, _pipe) = unread(&user, &["--timeout", "3"], &more_than_a_pipe, false);
    wait(recorder).expect(124).says("was not read in time");
    let (recorder, mut pipe) = unread(&user, &[], &more_than_a_pipe, false);
    until(|| user.run(&["info", "run.trace"]).status == Some(0));
    assert_eq!(pipe.read_to_end(&mut Vec::new()).unwrap(), 200_000);
    wait(recorder).expect(0);
}

#[test]
fn a_killed_command_leaves_no_file_behind() {
    let user = User::new();
    user.shell("awk 'BEGIN { while (n < 3000000) n++ }'")
        .expect(0);
    fs::create_dir(user.path("tmp")).unwrap();
    for (command, signal) in [
        ("pack", Signal::TERM),
        ("export pcap", Signal::KILL),
        ("export memory", Signal::INT),
    ] {
        let mut command = user.command(&words(&format!(
            "{command} run.trace --interpreter -o result"
        )));
        let mut child = command.env("TMPDIR", user.path("tmp")).spawn().unwrap();
        let descriptors = format!("/proc/{}/fd", child.id());
        let open = || {
            fs::read_dir(&descriptors)
                .unwrap()
                .flatten()
                .flat_map(|it| fs::read_link(it.path()))
        };
        let folder = user.path("").canonicalize().unwrap();
        until(|| open().any(|file| file.parent() == Some(&folder) && !file.ends_with("run.trace")));
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();
        until(|| user.path("tmp").read_dir().unwrap().next().is_none());
        assert_eq!(names(&user), ["run.trace", "tmp"]);
    }
}

#[test]
fn a_pack_that_is_cut_anywhere_in_its_tail_is_incomplete() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    user.write("run.trace.bookmarks", r#"{"name": "noted", "at": 7}"#);
    user.run(&words("pack run.trace -o whole.trace")).expect(0);
    let pack = user.read("whole.trace");
    let frames = crate::support::traces::frames(&pack);
    let [.., notes, seal] = &frames[..] else {
        panic!("it has no seal")
    };
    for length in [pack.len() - 1, seal.start, notes.start + 9, notes.start] {
        user.write("cut.trace", &pack[..length]);
        for (command, status) in [("replay", 3), ("info", 3), ("analyze", 3), ("verify", 1)] {
            let ran = user.run(&[command, "cut.trace"]).expect(status);
            assert!(
                (ran.text() + &ran.stderr).contains("incomplete"),
                "{command}: {}",
                ran.stderr
            );
        }
    }
    user.write("long.trace", [&pack[..], b"more"].concat());
    user.run(&["replay", "long.trace"])
        .expect(2)
        .says("follows the run's end");
}

#[test]
fn kernel_arguments_that_could_do_nothing_are_refused() {
    let user = User::new();
    for (arguments, advice) in [
        ("init=/sbin/init", "after --"),
        ("quiet rdinit=/x", "after --"),
        ("root=/dev/vda", "--rootfs"),
    ] {
        user.record(&["--append", arguments], &["true"])
            .expect(125)
            .says("cannot take effect")
            .says(advice);
    }
}

#[test]
fn nor_is_a_trace_made_of_a_guests_own_input_or_output() {
    let user = User::new();
    user.write("data/in", "the only copy");
    let mut reading = user.command(&words("record --engine emu --force -o data/in -- cat"));
    Ran::from(
        reading
            .stdin(File::open(user.path("data/in")).unwrap())
            .output()
            .unwrap(),
    )
    .expect(125)
    .says("its own input");
    user.run(&words(
        "record --engine emu --force -o data/in --copy data:/data true",
    ))
    .expect(125)
    .says("its own input");
    assert_eq!(user.read("data/in"), b"the only copy");
    // To record again into a folder that is copied is no mistake.
    for _ in 0..2 {
        user.record(&["--copy", ".:/data"], &["true"]).expect(0);
    }
    for command in [
        "record --engine emu -o /dev/stdout --force echo",
        "pack run.trace --json -o /dev/stdout --force",
    ] {
        assert_eq!(
            user.run(&words(command))
                .says("is also standard output")
                .text(),
            ""
        );
    }
    user.write(
        "piped.trace",
        user.run(&words("pack run.trace -o /dev/stdout --force"))
            .expect(0)
            .stdout,
    );
    user.run(&["replay", "piped.trace"]).expect(0);
}

#[test]
fn an_exported_file_is_whole_or_absent() {
    let user = User::new();
    user.shell("head -c 3000000 /dev/urandom >/tmp/big")
        .expect(0);
    user.run(&["analyze", "run.trace"]).expect(0);
    let limited = [
        "sh",
        "-c",
        r#"trap '' XFSZ; exec prlimit --fsize=2900000 "$@""#,
        "sh",
    ];
    let export = under(
        &limited,
        &user.command(&words("export files run.trace -o out --interpreter")),
    )
    .output();
    Ran::from(export.unwrap())
        .expect(2)
        .says("cannot write out/run/0001-big");
    assert_eq!(user.path("out/run").read_dir().unwrap().count(), 1);
}
