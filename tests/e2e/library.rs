//! The Rust library, as a user's crate calls it.

use std::fs;

use reprise::pass::SeekError;
use reprise::{
    AnalyzeOptions, At, EngineChoice, Error, Output, PackOptions, RecordOptions, ReplayOptions,
    Reprise, Store, Stream, Streams, Trace, Verdict,
};

use crate::support::cli::{Ran, User};
use crate::support::project;

fn on_emu(command: &[&str]) -> RecordOptions {
    let mut options = RecordOptions::new(command);
    options.run.machine.engine = EngineChoice::Emu;
    options
}

mod example {
    include!("../../examples/record_and_analyze.rs");

    pub fn run() {
        main().unwrap();
    }
}

/// The example takes its folder and its store from its process, so this test starts itself again
/// as that process.
#[test]
fn the_example_records_and_analyzes_and_is_the_one_in_the_docs() {
    const IS_CHILD: &str = "RUN_THE_EXAMPLE";
    if std::env::var_os(IS_CHILD).is_some() {
        return example::run();
    }
    let mut user = User::new();
    user.program = std::env::current_exe().unwrap();
    let mut child = user.command(&["library::the_example_records", "--nocapture"]);
    let ran = Ran::from(child.env(IS_CHILD, "1").output().unwrap()).expect(0);
    let printed = ran.text();
    assert!(printed.contains("status: 3\n"), "{printed}");
    let lists_date = |line: &str| line.starts_with("processes: ") && line.contains("date");
    assert!(printed.lines().any(lists_date), "{printed}");
    assert!(printed.contains("verdict: clean\n"), "{printed}");
    assert_eq!(ran.stderr, "");

    let read = |path| fs::read_to_string(project(path)).unwrap();
    assert!(read("docs/reference/api/rust.md").contains(&read("examples/record_and_analyze.rs")));
}

#[test]
fn a_recording_replays_is_analyzed_is_sought_in_and_packs() {
    let user = User::new();
    let reprise = Reprise::with_store(Store::at(&user.home));
    let output = Output::new(user.path("run.trace"));
    let recorded = reprise.record(&output, &on_emu(&["echo", "hello"]), Streams::silent());
    assert_eq!(recorded.unwrap().status().unwrap(), 0);
    let trace = Trace::open(&output.path).unwrap();

    let mut write = None;
    let options = AnalyzeOptions::named(["syscalls"]).unwrap();
    let options = options
        .with_flags(["--calls", "write", "-p", "echo"])
        .unwrap();
    let analysis = reprise.analyze(&trace, &options, |_, finding| write = Some(finding));
    assert_eq!(analysis.unwrap().verdict(), Verdict::Clean);
    let at = write.unwrap().at;

    let running = reprise.seek(&trace, At::Count(at), |guest| guest.task().unwrap().comm);
    assert_eq!(running.unwrap(), "echo");
    let beyond = reprise.seek(&trace, At::Count(1 << 40), |_| ());
    assert!(matches!(beyond, Err(Error::Seek(why)) if !matches!(why, SeekError::Replay(_))));

    let pack = Output::new(user.path("pack.trace"));
    let packed = reprise.pack(&trace, &pack, &PackOptions::default());
    assert!(packed.unwrap().verified);

    let mut printed = Vec::new();
    let elsewhere = Reprise::with_store(Store::at(user.path("empty-store")));
    let pack = Trace::open(pack.path).unwrap();
    let report = elsewhere.replay(&pack, &ReplayOptions::default(), |stream, bytes| {
        if stream == Stream::Stdout {
            printed.extend_from_slice(bytes);
        }
        Ok(())
    });
    assert!(report.unwrap().is_verified());
    assert_eq!(printed, b"hello\n");

    let cancelled = reprise.cancel_when(&|_| true);
    let report = cancelled.replay(&trace, &ReplayOptions::default(), |_, _| Ok(()));
    assert!(matches!(report, Err(Error::Replay(_))));
}

#[test]
fn each_mistake_has_its_own_error_and_writes_nothing() {
    let user = User::stranger();
    let reprise = Reprise::with_store(Store::at(&user.home));
    let output = Output::new(user.path("run.trace"));
    let record = |change: fn(&mut RecordOptions)| {
        let mut options = on_emu(&["true"]);
        change(&mut options);
        reprise
            .record(&output, &options, Streams::silent())
            .unwrap_err()
    };
    let invalid: [fn(&mut RecordOptions); 5] = [
        |it| it.run.command.clear(),
        |it| it.run.machine.memory = Some(1),
        |it| it.run.machine.append = vec!["init=/bin/sh".into()],
        |it| it.run.hostname = Some("two words".into()),
        |it| it.run.network.tap = Some("no-address".into()),
    ];
    for change in invalid {
        assert!(matches!(record(change), Error::InvalidOption(_)));
    }
    let unprepared = record(|it| it.run.machine.from = Some("nonesuch".into()));
    assert!(matches!(unprepared, Error::Unavailable(_)));
    assert!(!output.path.exists());

    user.write("run.trace", "precious");
    assert!(matches!(record(|_| {}), Error::OutputRefused(_)));
    assert!(matches!(
        Trace::open(&output.path),
        Err(Error::ReadTrace { .. })
    ));
    let unknown = AnalyzeOptions::named(["nonesuch"]);
    assert!(matches!(unknown, Err(Error::InvalidOption(_))));
    let misplaced = AnalyzeOptions::default().with_flags(["--calls", "write"]);
    assert!(matches!(misplaced, Err(Error::InvalidOption(_))));
}
