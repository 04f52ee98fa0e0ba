//! Attack-defence games on Debian's servers, vetted as a referee would, and scored against their truth.
//!
//! The services and the drivers are in tests/game. docs/internals/testing.md says how to score a game again.

mod score;
mod scorer_tests;
mod truth;

use std::env::var_os;
use std::fs;
use std::path::{Path, PathBuf};

use xtask::game::{Edition, FIRST, Game, SECOND, TRACE, TRUTH};

use self::score::Score;
use self::truth::Truth;
use crate::support::cli::{HOME, REPRISE, Ran, User};
use crate::support::lasting;

#[test]
fn every_theft_is_found_and_no_innocent_is_accused() {
    let folder = given_or_recorded(&FIRST);
    let truth = read_truth(&folder);
    vet(&folder, &truth).assert_is_right();
    assert!(truth.thefts.len() >= 24);
    assert!(truth.routes() >= 12);
    assert!(truth.teams() >= 4);
    assert!(truth.innocent_requests >= 2_000);
}

#[test]
#[ignore = "slow"]
fn among_a_thousand_flags_each_theft_names_its_own() {
    let folder = record(&FIRST, 20);
    let truth = read_truth(&folder);
    vet(&folder, &truth).assert_is_right();
    assert!(truth.flags >= 1_000);
    assert!(truth.innocent_requests >= 20_000);
}

#[test]
#[ignore = "slow"]
fn the_verdicts_hold_for_other_programs_and_encodings() {
    let folder = given_or_recorded(&SECOND);
    let truth = read_truth(&folder);
    vet(&folder, &truth).assert_is_right();
    assert!(truth.routes() >= 16);
    assert!(truth.teams() >= 4);
    assert!(truth.innocent_requests >= 500);
}

fn given_or_recorded(edition: &Edition) -> PathBuf {
    var_os("REPRISE_GAME").map_or_else(|| record(edition, 2), PathBuf::from)
}

/// Returns the game's folder, which lasts until the next such game.
fn record(edition: &Edition, rounds: usize) -> PathBuf {
    let folder = lasting(&format!("{}-game-{rounds}", edition.name));
    let game = Game {
        edition,
        reprise: REPRISE.as_ref(),
        store: &HOME,
        folder: &folder,
        rounds,
    };
    game.record().unwrap();
    folder
}

fn read_truth(folder: &Path) -> Truth {
    serde_json::from_slice(&fs::read(folder.join(TRUTH)).unwrap()).unwrap()
}

fn vet(folder: &Path, truth: &Truth) -> Score {
    let findings = match var_os("REPRISE_GAME_FINDINGS") {
        Some(path) => fs::read_to_string(path).unwrap(),
        None => analyze(folder, truth),
    };
    let parse = |line| serde_json::from_str(line).unwrap();
    let score = Score::new(truth, &Vec::from_iter(findings.lines().map(parse)));
    println!("{score}");
    score
}

fn analyze(folder: &Path, truth: &Truth) -> String {
    let user = match var_os("REPRISE_GAME_STORE") {
        Some(store) => User::with_store(store.as_ref()),
        None => User::new(),
    };
    let mut command = user.command(&["analyze", "--json"]);
    command.arg(folder.join(TRACE).canonicalize().unwrap());
    let output = command.args(&truth.options).output().unwrap();
    Ran::from(output).expect(1).text()
}
