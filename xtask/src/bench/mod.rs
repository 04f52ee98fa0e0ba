//! The benchmark: the same workloads run natively, under QEMU's record and replay, and under ours.
//!
//! A guest's clock cannot be trusted to time its own emulator, so the host notes when each `@` line
//! of the output arrives. Each round runs every contender, so that a busy host slows them alike.

mod beside_native;
mod chart;
mod contenders;
mod game;
mod kvm;
mod report;
mod spread;
mod taint;
mod timing;
mod workdir;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};

use contenders::Contender;
use report::{Report, Round};
use workdir::Workdir;

#[derive(clap::Args)]
pub struct Options {
    /// How many rounds to take the medians of
    #[arg(long, value_name = "N", default_value = "3")]
    runs: NonZeroUsize,
    /// A script of workloads to run in place of xtask/bench/debian
    #[arg(long, value_name = "FILE")]
    work: Option<PathBuf>,
    /// The program to measure, in place of a fresh release build
    #[arg(long, value_name = "FILE")]
    reprise: Option<PathBuf>,
    /// An earlier build, to replay the programs and the loops beside
    #[arg(long, value_name = "FILE")]
    before: Option<PathBuf>,
    /// Measure only one part; the programs need root and mmdebstrap
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
    /// How many rounds the game has, each of 50 flags and 1,000 requests
    #[arg(long, value_name = "N", default_value = "2")]
    game_rounds: NonZeroUsize,
    /// Draw the times of the replays, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Emu,
    Programs,
    Loops,
    Kvm,
    Taint,
    Game,
}

/// Returns the results as Markdown.
pub fn run(options: &Options) -> Result<String> {
    let reprise = crate::dist::program(options.reprise.as_deref())?;
    let workdir = Workdir::prepare(reprise, options.work.as_deref())?;
    let runs = options.runs.get();
    let mut text = format!("Medians of {runs} rounds, and in brackets the least and the most.\n");
    let wants = |part| options.only.is_none_or(|only| only == part);
    if wants(Part::Emu) {
        let report = emulators(&workdir, runs)?;
        if let Some(path) = &options.chart {
            fs::write(path, report.chart())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        text += &report.to_string();
    }
    let before = options.before.as_deref();
    if wants(Part::Programs) {
        text += &beside_native::programs(&workdir, before, runs)?.to_string();
    }
    if wants(Part::Loops) {
        text += &beside_native::loops(&workdir, before, runs)?.to_string();
    }
    if wants(Part::Taint) {
        text += &taint::run(&workdir, runs)?.to_string();
    }
    if wants(Part::Game) {
        text += &game::run(&workdir, runs, options.game_rounds.get())?.to_string();
    }
    if wants(Part::Kvm) {
        text += &kvm::run(&workdir, runs)
            .with_context(|| format!("{text}\ncannot measure KVM"))?
            .to_string();
    }
    Ok(text)
}

fn emulators(workdir: &Workdir, runs: usize) -> Result<Report> {
    let mut rounds = Vec::new();
    for number in 1..=runs {
        let mut round = Round::default();
        for contender in Contender::ALL {
            eprintln!("Round {number} of {runs}: {}", contender.name());
            let added = workdir.time(contender).and_then(|timing| round.add(timing));
            added.with_context(|| format!("cannot measure {}", contender.name()))?;
        }
        round.costs = workdir.costs()?;
        rounds.push(round);
    }
    Ok(Report(rounds))
}
