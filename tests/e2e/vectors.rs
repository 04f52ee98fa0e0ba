//! Debian's programs that choose their code by the CPU, in a guest and on the host.

use std::fs;
use std::process::Command;
use std::time::Instant;

use crate::support::cli::User;
use crate::support::service::client;
use crate::support::{images, lasting, project, text};

const PACKAGES: &str = "python3-numpy,libopenblas0-pthread,openssl,ffmpeg,default-jdk-headless";

/// Each program, and how its output begins if it has chosen AVX2.
const PROGRAMS: [(&str, &str); 5] = [
    ("numpy", "AVX2 True\n"),
    ("openssl", "AVX2 1\n"),
    ("chacha20", "SHA2-512"),
    ("ffmpeg", "AVX2\n"),
    ("java", "UseAVX = 2\n"),
];

/// These keep a newer host to the code that x86-64-v3 has.
const AVX2_AT_MOST: [(&str, &str); 2] = [
    ("OPENBLAS_CORETYPE", "Haswell"),
    ("JAVA_TOOL_OPTIONS", "-XX:UseAVX=2"),
];

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

#[test]
#[ignore = "it is slow, and needs root and mmdebstrap"]
fn they_choose_avx2_and_print_what_they_print_on_the_host() {
    let archive = images::debian(&lasting("vectors"), PACKAGES);
    let archive = archive.to_str().unwrap();
    let fixtures = project("tests/guests/vectors");
    let fixtures = fixtures.to_str().unwrap();
    let user = User::with_store(&lasting("vectors").join("store"));
    let root = user.path("root");
    let root = root.to_str().unwrap();
    fs::create_dir(root).unwrap();
    client("tar", &["-xf", archive, "-C", root]);
    client("cp", &["-r", fixtures, root]);

    for (program, chosen) in PROGRAMS {
        let command = ["/vectors/run.sh", program];
        let mut on_host = Command::new("unshare");
        on_host.args(["--mount-proc", "--root", root]).args(command);
        let (native, seconds) = timed(|| on_host.envs(AVX2_AT_MOST).output().unwrap());
        assert!(native.status.success(), "{}", text(&native.stderr));
        println!("{program}: {seconds:.2} s on the host");

        let [_, output] = ["x86-64-v2", "x86-64-v3"].map(|level| {
            let copy = format!("--copy={fixtures}:/vectors");
            let flags = [
                "--force",
                "--memory=1G",
                "--cpu",
                level,
                "--rootfs",
                archive,
                &copy,
            ];
            let recorded = user.record(&flags, &command).expect(0).text();
            let (replay, seconds) = timed(|| user.run(&["replay", "--no-index", "run.trace"]));
            assert_eq!(replay.expect(0).text(), recorded);
            println!("{program}: {seconds:.2} s to replay on {level}");
            recorded
        });
        assert!(output.starts_with(chosen), "{output}");
        assert_eq!(output, text(&native.stdout));
    }
}
