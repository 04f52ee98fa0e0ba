//! The traces in `traces/`, which hold the format and the machine still.

use std::fs;
use std::path::Path;

use reprise_emulator::{Backend, host};
use reprise_recorder::Recorder;
use reprise_replayer::Replayer;
use reprise_schema::Trace;
use reprise_store::Store;
use tempfile::TempDir;

use crate::support::cli::User;
use crate::support::library::{self, Order};
use crate::support::project;

/// With `REPRISE_BLESS=NAME`, adds a recording as the sample `KIND-NAME`. No sample is ever
/// replaced.
pub fn bless(store: &Store, folder: &Path, recording: &str, kind: &str) {
    let Ok(name) = std::env::var("REPRISE_BLESS") else {
        return;
    };
    for extension in ["trace", "out"] {
        let sample = project(&format!("traces/{kind}-{name}.{extension}"));
        assert!(
            !sample.exists(),
            "{sample:?} exists, and users have traces like it; choose another name"
        );
        fs::copy(folder.join(format!("{recording}.{extension}")), sample).unwrap();
    }
    let header = Trace::open(&folder.join(format!("{recording}.trace")))
        .unwrap()
        .header;
    for image in [header.snapshot, header.kernel.hash] {
        Store::at(project("traces/store"))
            .put(&store.get(image).unwrap())
            .unwrap();
    }
}

#[test]
fn the_tiny_guest_records_on_the_emu_engine() {
    let folder = TempDir::new().unwrap();
    let store = Store::at(folder.path().join("store"));
    // Recording in the interpreter keeps the sample short.
    let recorder = Recorder::emulated(
        &store,
        host::measurement().profile.clone(),
        Backend::Interpreter,
    );
    Order::tiny(&store, "count").record(&recorder, folder.path());
    let (report, _) = library::verify(
        &mut Replayer::new(&store, Backend::Jit),
        folder.path(),
        "tiny-count",
    )
    .unwrap();
    assert!(report.tally.interrupts >= 3);
    bless(&store, folder.path(), "tiny-count", "emu");

    // What KVM cannot record, this engine can.
    Order::tiny(&store, "rdtsc").record(&recorder, folder.path());
    library::verify(
        &mut Replayer::new(&store, Backend::Jit),
        folder.path(),
        "tiny-rdtsc",
    )
    .unwrap();
}

#[test]
fn every_sample_replays() {
    let user = User::with_images(&project("traces/store"));
    let files = project("traces")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let samples =
        Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "trace")));
    assert!(samples.len() >= 3);
    for sample in samples {
        let trace = sample.to_str().unwrap();
        assert_eq!(
            user.run(&["replay", trace]).expect(0).stdout,
            fs::read(sample.with_extension("out")).unwrap()
        );
        let [fast, slow] = [&[][..], &["--interpreter"]].map(|backend| {
            user.run(&[&["replay", "--json", trace], backend].concat())
                .json()
        });
        assert_eq!(fast, slow);

        // Their tiny kernel is no Linux, so nothing but the calls is known.
        let findings = user
            .run(&["analyze", "--json", "-a", "syscalls", trace])
            .expect(3)
            .json_lines();
        let calls: Vec<_> = findings
            .iter()
            .filter_map(|call| Some((call["name"].as_str()?, call["result"].as_i64())))
            .collect();
        assert_eq!(
            calls,
            [
                ("write", Some(17)),
                ("write", Some(17)),
                ("exit_group", None)
            ]
        );
    }
}
