//! What a recording of hours needs: keyframes, rotation, and surviving its recorder or its disk.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use reprise_schema::{Kind, Source};

use crate::support::cli::{Ran, User};
use crate::support::service::under;
use crate::support::{images, traces};

/// Prints the guest's uptime ten times a second.
const TICKER: &str = "while read time rest </proc/uptime; do echo $time; usleep 100000; done";

/// How many seconds of the guest's output `run.trace` has lost. It must say that it is
/// incomplete, and have lost less than one.
fn loss(user: &User, recorded: &str) -> f64 {
    let replayed = user
        .run(&["replay", "run.trace"])
        .expect(3)
        .says("incomplete")
        .text();
    assert!(recorded.starts_with(&replayed), "{replayed}");
    // A stalled host stretches the seconds, but cannot fit more than ten lines into one.
    assert!(
        recorded.lines().count() - replayed.lines().count() <= 10,
        "{replayed}"
    );
    let time = |line: Option<&str>| {
        line.or(recorded.lines().next())
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    time(recorded.lines().last()) - time(replayed.lines().last())
}

#[test]
fn a_killed_recorder_loses_less_than_a_second() {
    let user = User::new();
    let mut random = fastrand::Rng::with_seed(1);
    let kills = std::env::var("REPRISE_KILLS").map_or(3, |count| count.parse().unwrap());
    let losses = (0..kills).map(|_| {
        let mut recorder = user.recorder(&["--keyframes", "1.3"], &["sh", "-c", TICKER]);
        let mut child = recorder.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let mut printed = String::new();
        output.read_line(&mut printed).unwrap();
        std::thread::sleep(Duration::from_millis(random.u64(..3000)));
        child.kill().and_then(|()| child.wait()).unwrap();
        loss(
            &user,
            &(printed + &std::io::read_to_string(output).unwrap()),
        )
    });
    println!(
        "{kills} kills lost at most {:.2} s",
        losses.fold(0.0, f64::max)
    );
}

#[test]
#[ignore = "it needs user namespaces; `cargo xtask test` runs it where there are some"]
fn a_full_disk_ends_the_recording_and_keeps_it_with_namespaces() {
    // The first fills up with the log, and the second in the middle of a keyframe.
    for (size, keyframes) in [("4k", "0"), ("32k", "1")] {
        let user = User::new();
        let script = format!(
            "mount -t tmpfs -o size={size} none disk; \"$@\"; s=$?; cp disk/run.trace .; exit $s"
        );
        user.write("disk/empty", "");
        let recorder = user.command(&[
            "record",
            "--engine",
            "emu",
            "--keyframes",
            keyframes,
            "-o",
            "disk/run.trace",
            "sh",
            "-c",
            TICKER,
        ]);
        let recorded = Ran::from(
            under(&["unshare", "-rm", "sh", "-c", &script, "sh"], &recorder)
                .output()
                .unwrap(),
        );
        let recorded = recorded
            .expect(125)
            .says("No space left on device")
            .says("still replays");
        println!(
            "a disk of {size} lost {:.2} s",
            loss(&user, &recorded.text())
        );
    }
}

#[test]
fn replay_resumes_at_a_keyframe_and_reports_the_gap() {
    let user = User::new();
    let script = "date >/kept; sync; echo 3 >/proc/sys/vm/drop_caches; sleep 0.6; cat /kept";
    let recorded = user
        .record(
            &["--rootfs", images::services(), "--keyframes", "0.2"],
            &["sh", "-c", script],
        )
        .expect(0);
    user.replays_as(&recorded);
    traces::alter(
        &user.path("run.trace"),
        &user.path("altered.trace"),
        |event| match &mut event.kind {
            Kind::Input {
                source: Source::WallClock,
                bytes,
            } => std::mem::replace(bytes, vec![1; 8]) != *bytes,
            _ => false,
        },
    );
    let replayed = user
        .run(&["replay", "altered.trace"])
        .expect(3)
        .says("diverged")
        .says("is unvetted");
    assert_eq!(replayed.says("replayed exactly").stdout, recorded.stdout);
    let alerts = user
        .run(&["analyze", "--json", "altered.trace"])
        .expect(3)
        .json_lines();
    assert!(
        alerts.len() == 1 && alerts[0]["kind"] == "diverged" && alerts[0]["resumed_at"].is_u64(),
        "{alerts:?}"
    );
}

#[test]
fn each_part_of_a_rotated_recording_replays_alone() {
    let user = User::new();
    let script = "for n in $(seq 12); do echo $n $RANDOM >>/log; sync; echo 3 >/proc/sys/vm/drop_caches; \
                  md5sum /log; sleep 0.1; done; exit 7";
    let options = [
        "--rootfs",
        images::services(),
        "--rotate-every",
        "0.5",
        "--keyframes",
        "0.3",
    ];
    let recorded = user.record(&options, &["sh", "-c", script]).expect(7);
    let parts: Vec<_> = (1..)
        .map(|part| format!("run.{part:04}.trace"))
        .take_while(|name| user.path(name).exists())
        .collect();
    assert!(parts.len() >= 3 && !user.path("run.trace").exists());
    let replay = |part: &String| user.run(&["replay", part]).expect(0).text();
    assert_eq!(
        parts.iter().map(replay).collect::<String>(),
        recorded.text()
    );

    user.run(&["pack", &parts[1], "-o", "pack.trace"]).expect(0);
    let packed = User::stranger()
        .run(&["replay", user.path("pack.trace").to_str().unwrap()])
        .expect(0);
    assert_eq!(packed.says("next part").text(), replay(&parts[1]));
    user.run(&["verify", &parts[0], &parts[1], &parts[2]])
        .expect(0);
    user.run(&["verify", &parts[0], &parts[2]])
        .expect(1)
        .says("it is part 3, and was given after part 1");

    std::fs::remove_file(user.path(&parts[0])).unwrap();
    user.run(&["record", "--rotate-size", "1M", "-o", "run.trace", "true"])
        .expect(125)
        .says("run.0002.trace exists");
}

#[test]
fn a_part_ends_at_its_size() {
    let user = User::new();
    let mut random = fastrand::Rng::with_seed(1);
    user.write(
        "noise",
        std::iter::repeat_with(|| random.u8(..))
            .take(5 << 20)
            .collect::<Vec<_>>(),
    );
    let mut recorder = user.recorder(&["--rotate-size", "2M"], &["md5sum"]);
    let recorded = Ran::from(
        recorder
            .stdin(std::fs::File::open(user.path("noise")).unwrap())
            .output()
            .unwrap(),
    )
    .expect(0);
    assert!(
        (2 << 20..7 << 19).contains(&user.read("run.0001.trace").len())
            && !user.path("run.0004.trace").exists()
    );
    let last = ["run.0003.trace", "run.0002.trace"]
        .into_iter()
        .find(|part| user.path(part).exists())
        .unwrap();
    assert_eq!(
        user.run(&["replay", last]).expect(0).stdout,
        recorded.stdout
    );
}

#[test]
fn keyframes_that_are_always_due_leave_the_guest_its_interrupts() {
    let user = User::new();
    let options = ["--keyframes", "0.000001", "--timeout", "60"];
    user.replays_as(&user.record(&options, &["sleep", "0.01"]).expect(0));
}
