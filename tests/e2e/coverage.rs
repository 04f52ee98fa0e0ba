//! The `coverage` pass.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::instructions::{analyze, subject};
use crate::support::cli::User;
use crate::support::guests::program;
use crate::support::{decree, text};

/// Each byte that a drcov file says was run: its module's path and base, and its offset from there.
fn covered(user: &User, finding: &Value) -> BTreeSet<(String, u64, u64)> {
    let file = user.read(&format!("out/run/{}", finding["file"].as_str().unwrap()));
    let (head, blocks) =
        file.split_at(file.len() - 8 * finding["blocks"].as_u64().unwrap() as usize);
    let head = text(head);
    let [
        "DRCOV VERSION: 2",
        _,
        table,
        "Columns: id, base, end, entry, path",
        modules @ ..,
        count,
    ] = &head.lines().collect::<Vec<_>>()[..]
    else {
        panic!("{head}")
    };
    assert_eq!(
        *table,
        format!("Module Table: version 2, count {}", modules.len())
    );
    assert_eq!(*count, format!("BB Table: {} bbs", finding["blocks"]));
    let bytes = |&block: &[u8; 8]| {
        let block = u64::from_le_bytes(block);
        let offset = block & 0xffff_ffff;
        let length = block >> 32 & 0xffff;
        let [_, base, end, _, path] = modules[(block >> 48) as usize]
            .split(", ")
            .collect::<Vec<_>>()[..]
        else {
            panic!("{head}")
        };
        let [base, end] =
            [base, end].map(|address| u64::from_str_radix(&address[2..], 16).unwrap());
        assert!(base + offset + length <= end);
        (offset..offset + length).map(move |offset| (path.to_owned(), base, offset))
    };
    blocks.as_chunks().0.iter().flat_map(bytes).collect()
}

#[test]
fn the_blocks_are_the_instructions_that_ran() {
    let (user, _) = subject();
    let found = analyze(
        &user,
        "run.trace",
        &[
            "coverage,instructions",
            "-o",
            "out",
            "-p",
            "subject",
            "--mode",
            "user",
        ],
    );
    let (logs, steps): (Vec<_>, Vec<_>) = found
        .iter()
        .partition(|finding| finding["kind"] == "coverage");
    let [log] = logs[..] else { panic!("{logs:?}") };
    let covered = covered(&user, log);
    let mut ran = BTreeSet::new();
    for step in steps {
        // RDTSC faults, and the shim does it.
        let length = step["code"]
            .as_str()
            .map_or(if step["vector"] == 13 { 2 } else { 0 }, |code| {
                code.len() / 2
            });
        ran.extend((step["pc"].as_u64().unwrap()..).take(length));
    }
    assert!(
        covered
            .iter()
            .map(|(_, base, offset)| base + offset)
            .collect::<BTreeSet<_>>()
            == ran
    );

    // A disassembler adds the offsets to the lowest address in the file, which here is zero.
    let symbols = text(
        &std::process::Command::new("nm")
            .arg(program("subject"))
            .output()
            .unwrap()
            .stdout,
    );
    for (name, expected) in [(" countdown", true), (" never", false)] {
        let address = u64::from_str_radix(
            &symbols.lines().find(|line| line.ends_with(name)).unwrap()[..16],
            16,
        );
        let here = |(path, _, offset): &(String, _, _)| {
            path.ends_with("/subject") && address == Ok(*offset)
        };
        assert_eq!(covered.iter().any(here), expected, "{name}");
    }
}

#[test]
fn programs_add_up_their_processes_and_nothing_is_overwritten() {
    let user = User::new();
    let subject = program("subject");
    let script = format!("cp {subject} '/tmp/a, b'; '/tmp/a, b'; '/tmp/a, b' again");
    user.record(&["--copy", &subject], &["sh", "-c", &script])
        .expect(0);
    let offsets = |options: &[&str]| -> Vec<BTreeSet<_>> {
        let found = analyze(
            &user,
            "run.trace",
            &[&["coverage", "-o", "out"], options].concat(),
        );
        let own = found
            .iter()
            .filter(|finding| finding["program"] == "/tmp/a, b");
        own.map(|log| {
            covered(&user, log)
                .into_iter()
                .map(|(path, _, offset)| (path, offset))
                .collect()
        })
        .collect()
    };
    let each = offsets(&[]);
    assert!(each.len() == 2 && each[0] != each[1]);
    user.run(&["analyze", "run.trace", "-a", "coverage", "-o", "out"])
        .expect(2)
        .says("--force");
    assert!(offsets(&["--by-program", "--force"]) == [&each[0] | &each[1]]);
    user.run(&[
        "analyze",
        "a/x.trace",
        "b/x.trace",
        "-a",
        "coverage",
        "-o",
        "out",
    ])
    .expect(2)
    .says("would share");
}

#[test]
fn a_decree_program_is_told_from_its_loader() {
    let user = User::new();
    user.write(
        "run.xml",
        "<pov><cbid>toy</cbid><replay><write><data>hi</data></write></replay></pov>",
    );
    let echo = decree::program("echo");
    user.run(&[
        "cgc", "poll", "--engine", "emu", "--cb", &echo, "--xml", "run.xml", "-o", "polls",
    ])
    .expect(0);
    let found = analyze(&user, "polls", &["coverage", "-o", "out", "--by-program"]);
    let log = found
        .iter()
        .find(|log| log["program"].as_str().unwrap().ends_with("/echo"))
        .unwrap();
    assert_eq!(
        log["modules"],
        serde_json::json!([{ "path": log["program"], "blocks": log["blocks"] }])
    );
}
