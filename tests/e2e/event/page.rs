//! The report's page as people use it: with Back and links, on a phone, and by keyboard.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::browser::{Browser, PLAIN_HOST};
use super::current::THEFT;
use super::{BUDGET, event};
use crate::rotation::{PATTERN, SEND};
use crate::support::cli::User;

/// The page of the whole event.
fn whole_event(user: &User) -> Browser {
    user.vet(&[&event(""), BUDGET[0], BUDGET[1]]).expect(3);
    user.page()
}

fn summary(trace: &str) -> String {
    format!("[data-key='trace mixed/{trace}.trace']")
}

/// What the debugger says when it is opened by a command of the page's, and given one for GDB.
fn debug(user: &User, command: &str, gdb_command: &str) -> String {
    let command = shlex::split(command).unwrap();
    let words = command[1..].iter().map(String::as_str);
    let words = words.chain(["--", "-nx", "-batch", "-ex", gdb_command]);
    let ran = user.run(&Vec::from_iter(words)).expect(0);
    ran.text() + &ran.stderr
}

#[test]
fn the_address_holds_each_choice_and_back_undoes_it() {
    let user = User::new();
    let mut page = whole_event(&user);
    let front = page.address();
    page.press("nav .clean");
    page.press("#next");
    assert_eq!(page.text("#shown"), "51 to 100 of 100");
    let second_page = page.address();
    page.back();
    assert_eq!(page.text("#shown"), "1 to 50 of 100");
    page.back();
    assert_eq!(page.text("#shown"), "1 to 50 of 107");
    assert_eq!(page.on("[name=verdict]", "it.value"), "");

    for letters in ["po", "vs"] {
        page.type_in("[name=text]", letters);
    }
    assert_eq!(page.text("#shown"), "1 to 2 of 2");
    page.back();
    assert_eq!(page.address(), front);

    page.press(&summary("povs/red"));
    page.press("[data-point^=root-cause] .message");
    let command = page.text(".command code");
    let root_cause = page.address();
    page.back();
    assert_ne!(page.text(".command code"), command);
    page.back();
    assert!(page.texts(".story").is_empty());

    page.load(&second_page);
    assert_eq!(page.text("#shown"), "51 to 100 of 100");
    page.load(&root_cause);
    assert_eq!(page.text(".command code"), command);
    assert!(page.is_in_sight("tr[aria-current]"));
    page.load(&format!("{front}#trace=polls/99.trace"));
    assert_eq!(page.text("#shown"), "101 to 107 of 107");
    assert!(page.text(".story").contains("polls/99.trace"));

    page.load(&format!("{front}#team=nobody"));
    assert_eq!(page.text("#shown"), "No matches");
    assert_eq!(page.on("[name=team]", "it.value"), "nobody");
    page.load(&format!("{front}#trace=absent&page=x"));
    assert!(page.text("#traces").contains("absent, which is not in"));
    assert!(page.complaints.is_empty(), "{:?}", page.complaints);
}

#[test]
fn nothing_is_cut_off_at_any_width_and_verdicts_are_explained() {
    let user = User::new();
    let mut page = whole_event(&user);
    page.press(&summary("povs/red"));
    for width in [390, 800, 1280] {
        page.resize(width);
        assert_eq!(page.on("html", "it.scrollWidth > it.clientWidth"), false);
        let cut = "[...it.querySelectorAll('summary > :not(.why), .lane > span')]
                   .filter((cell) => cell.scrollWidth > cell.clientWidth)
                   .map((cell) => cell.innerText).join()";
        assert_eq!(page.on("#traces", cut), "", "at {width}");
        let row = page.text(&summary("povs/red"));
        assert!(
            row.starts_with("alert mixed/povs/red.trace red loop 2"),
            "{row}"
        );
        let message = page.on(".findings .message", "it.clientWidth");
        assert!(message.as_u64().unwrap() >= 300, "{message} at {width}");
    }
    assert!(
        page.text(".story")
            .contains("Verdict: alert. A check found")
    );
    assert_eq!(page.texts("#meanings dd").len(), 7);
    page.press("nav .over-budget");
    assert!(page.text("#meaning").contains("exceeded its budget"));
    assert!(page.text("summary").starts_with("over budget "));
}

#[test]
fn search_knows_teams_services_verdicts_and_flaws() {
    let user = User::new();
    let mut page = whole_event(&user);
    user.query(
        "e.db",
        "UPDATE result_findings SET message = '' WHERE kind = 'root-cause'",
    );
    user.report();
    let front = page.address();
    for (words, shown) in [
        ("red echo", "1 to 50 of 100"),
        ("talk", "1 to 3 of 3"),
        ("diverged talk", "1 to 2 of 2"),
        ("over-budget", "1 to 1 of 1"),
        ("overflow", "1 to 2 of 2"),
    ] {
        page.load(&front);
        page.type_in("[name=text]", words);
        assert_eq!(page.text("#shown"), shown, "{words}");
    }
}

#[test]
fn the_keyboard_keeps_its_place() {
    let user = User::new();
    let mut page = whole_event(&user);
    for control in [
        "#next",
        "#next",
        "nav .alert",
        "#causes button",
        "[data-key='team red']",
        "summary",
        "[data-key^=root-cause]",
    ] {
        let before = page.address();
        page.enter(control);
        assert_ne!(page.address(), before, "{control}");
        assert_eq!(
            page.on(control, "it === document.activeElement"),
            true,
            "{control}"
        );
    }
}

/// Serves a page on the loopback, for as long as the tests run, and returns its address.
fn serve(page: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = BufReader::new(&client).lines().map_while(Result::ok);
            request.find(String::is_empty);
            let head = b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n";
            let _ = client.write_all(&[head, &page[..]].concat());
        }
    });
    format!("http://{PLAIN_HOST}:{port}/")
}

#[test]
fn the_command_is_copied_exactly_and_has_the_options_that_raised_the_alert() {
    let user = User::new();
    user.shell(&format!("{SEND}; {THEFT}")).expect(0);
    let name = "two  spaces.trace";
    fs::rename(user.path("run.trace"), user.path(name)).unwrap();
    user.vet(&[name, PATTERN[0], PATTERN[1]]).expect(1);
    // The alert outlives a rerun that lacks the option.
    user.vet(&[name]).expect(1);
    let mut page = user.page();

    let mut command = String::new();
    for (address, is_secure) in [(page.address(), true), (serve(user.read("e.html")), false)] {
        page.load(&address);
        assert_eq!(page.eval("isSecureContext"), is_secure);
        page.press("summary");
        // So the second copy differs from the first.
        if is_secure {
            page.press(".lane.choice");
        }
        page.press(".command button");
        while page.text(".command [role=status]").is_empty() {}
        assert_eq!(page.text(".command [role=status]"), "Copied");
        command = page.paste();
        assert_eq!(page.texts(".command code"), [command.as_str()]);
        assert!(command.contains(name), "{command}");
    }
    let said = debug(&user, &command, "monitor fault");
    assert!(
        said.contains("leak") && !said.contains("no alert"),
        "{command}: {said}"
    );
}

#[test]
fn a_click_anywhere_on_a_finding_marks_it_and_the_command_is_in_sight() {
    let user = User::new();
    let flags = "for n in $(seq 200); do echo FLAG{$n}; done";
    user.shell(&format!(
        r"{SEND}; ({flags}; printf '\r\n\r\n') | dd bs=1M iflag=fullblock | send"
    ));
    user.vet(&["run.trace", PATTERN[0], PATTERN[1]]).expect(1);
    let mut page = user.page();
    page.press("summary");
    for width in [1280, 390] {
        page.resize(width);
        for place in [100, 3, 190] {
            let row = format!(".findings tr:nth-child({place})");
            page.press(&format!("{row} .message"));
            assert_eq!(page.texts("tr[aria-current]"), page.texts(&row));
            let at = page.text(&format!("{row} button")).replace(',', "");
            assert!(page.text(".command").contains(&format!("--at {at} ")));
            assert!(page.is_in_sight(".command"), "{place} at {width}");
        }
    }
}

#[test]
fn what_is_of_no_new_process_opens_at_its_very_instruction() {
    let user = User::new();
    user.vet(&[&event("mixed/cut.trace")]).expect(3);
    let mut page = user.page();
    page.press("summary");
    assert!(
        page.text(".story")
            .contains("ends where the replay stopped")
    );
    for point in [
        ".process[title^='1 agent']",
        ".connection",
        "tr[data-point^=incomplete]",
    ] {
        page.click(point);
        let command = page.text(".command code");
        let at = command.split(" --at ").nth(1).unwrap().split(' ').next();
        let said = debug(&user, &command, "echo");
        assert!(
            said.contains(&format!("instruction {} (", at.unwrap())),
            "{command}: {said}"
        );
    }
}

#[test]
fn a_timeline_that_is_cut_says_so_and_has_both_ends_of_what_it_draws() {
    let user = User::new();
    // The sleeper begins just before the crash, and ends a hundred processes later.
    let script = "sleep 600 & sh -c 'kill -SEGV $$'
                  for n in $(seq 100); do /bin/true; done; kill $!; wait";
    user.shell(script).expect(0);
    user.vet(&["run.trace"]).expect(1);
    let count = "SELECT count(*) - 30 FROM findings WHERE kind = 'process'";
    let left_out = user.query("e.db", count);
    let mut page = user.page();
    page.press("summary");
    assert!(
        page.text(".cut")
            .contains(&format!("leaves out {left_out} more"))
    );
    let lanes = page.texts(".lane.choice");
    assert!(
        lanes
            .iter()
            .any(|lane| lane.contains("sleep, killed by SIGTERM")),
        "{lanes:?}"
    );
    assert_eq!(page.texts(".lane:has(.unended)").concat().trim(), "1 agent");
}
