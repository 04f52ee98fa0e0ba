//! Running the targets in `fuzz/` under libFuzzer.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo};
use crate::{target, workspace};

const TRIPLE: &str = "x86_64-unknown-linux-gnu";

#[derive(clap::Args)]
pub struct Options {
    /// [default: all of them]
    targets: Vec<String>,
    /// For each
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// How many run at once
    #[arg(short, long, default_value = "1")]
    jobs: std::num::NonZeroUsize,
}

/// Each target has a corpus, a log and whatever made it fail in target/fuzz.
pub fn run(options: &Options) -> Result<()> {
    let folder = target().join("fuzz");
    // Translated code is invisible to the sanitizers, and the rest is safe Rust. So the stable
    // compiler will do.
    let mut build = cargo();
    build.args([
        "fuzz",
        "build",
        "--sanitizer=none",
        "--codegen-units=16",
        "--features=libfuzzer",
        "--target-dir",
    ]);
    build
        .arg(&folder)
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .run()
        .context("it takes `cargo install cargo-fuzz`")?;
    let seeds = ["run", "--package=reprise-fuzz", "--example=seeds", "--"];
    let all = String::from_utf8(cargo().args(seeds).arg(&folder).read()?)?;
    let names =
        Vec::from_iter(all.lines().filter(|name| {
            options.targets.is_empty() || options.targets.iter().any(|it| it == name)
        }));
    ensure!(
        names.len() >= options.targets.len(),
        "the targets are: {}",
        all.replace('\n', " ")
    );

    let mut failed = Vec::new();
    for batch in names.chunks(options.jobs.get()) {
        let start = |name: &&str| {
            let mut fuzzer = Command::new(folder.join(TRIPLE).join("release").join(name));
            fuzzer.arg(folder.join(name)).args([
                "-timeout=20",
                "-rss_limit_mb=1024",
                "-max_len=131072",
            ]);
            fuzzer.arg(format!("-max_total_time={}", options.seconds));
            fuzzer.arg(format!("-artifact_prefix={}-", folder.join(name).display()));
            Ok(fuzzer
                .stderr(fs::File::create(folder.join(format!("{name}.log")))?)
                .current_dir(workspace())
                .spawn()?)
        };
        for (name, mut fuzzer) in batch
            .iter()
            .zip(batch.iter().map(start).collect::<Result<Vec<_>>>()?)
        {
            failed.extend((!fuzzer.wait()?.success()).then_some(*name));
            let log = fs::read(folder.join(format!("{name}.log")))?;
            println!(
                "{name}: {}",
                String::from_utf8_lossy(&log)
                    .lines()
                    .last()
                    .unwrap_or_default()
            );
        }
    }
    ensure!(
        failed.is_empty(),
        "{} failed; see the logs in {}",
        failed.join(", "),
        folder.display()
    );
    Ok(())
}
