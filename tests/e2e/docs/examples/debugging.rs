//! The pages on debugging and the libraries.

use std::process::Stdio;

use crate::docs::page::Page;
use crate::support::project;

pages! {
    branching: "docs/reference/diff-and-branch.md",
    debugging: "docs/reference/debugger.md",
    guide: "docs/guides/debug.md",
    library: "docs/reference/api/rust.md",
    python: "docs/reference/api/python.md",
    tutorial: "docs/tutorial.md",
    writing_a_pass: "docs/reference/api/writing-a-pass.md",
}

fn branching(page: &mut Page) {
    for (file, name) in [("/etc/hosts", "good.trace"), ("/absent", "bad.trace")] {
        page.record(&[], &["sort", file]);
        page.keep(name);
    }
    page.prints("No such file or directory");

    let mut silent = page.recorder(&["--timeout", "2"], &["sh", "-c", "printf 'say '; cat"]);
    let mut recorder = silent
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let _open = recorder.stdin.take();
    recorder.wait().unwrap();
    let calls = page
        .run(&[
            "analyze",
            "run.trace",
            "--json",
            "-a",
            "syscalls",
            "-p",
            "sh",
        ])
        .json_lines();
    let write = calls.iter().find(|call| call["name"] == "write").unwrap();
    page.instead("5012345", &write["at"].to_string());
    page.instead(
        "0x404020",
        &format!("{:#x}", write["args"][1].as_u64().unwrap()),
    );
    page.prints("other input");
}

fn debugging(page: &mut Page) {
    page.crash("throw.trace");
    page.prints("0x41414141 in ?? ()");
    page.copy(
        project("investigator/debugger/clients/reprise.gdb"),
        "reprise.gdb",
    );
    page.prints("_start ()");
}

fn guide(page: &mut Page) {
    page.prints_what_it_shows();
}

fn library(page: &mut Page) {
    page.builds();
}

fn python(page: &mut Page) {
    page.builds();
}

fn tutorial(page: &mut Page) {
    page.copy(project("demo/notes.c"), "demo/notes.c");
    page.prints_what_it_shows();
}

fn writing_a_pass(page: &mut Page) {
    page.builds();
}
