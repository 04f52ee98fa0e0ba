//! `reprise report`, in a real browser.

use super::browser::Browser;
use super::{BUDGET, event};
use crate::support::cli::User;

#[test]
fn it_filters_and_leads_to_the_debugger_and_shows_guest_text_as_text() {
    let user = User::new();
    user.run(&[&["analyze", &event(""), "--db", "e.db"][..], &BUDGET].concat())
        .expect(3);
    user.run(&[
        "report",
        "--db",
        "e.db",
        "-o",
        "e.html",
        "--title",
        "<i>@data@",
    ])
    .expect(0)
    .says("107 traces");
    user.run(&["report", "--db", "e.db", "-o", "e.html"])
        .expect(2)
        .says("--force");
    user.run(&["report", "--db", "e.db", "-o", "e.db", "--force"])
        .expect(2)
        .says("would overwrite");

    let mut page = Browser::open(&user.path("e.html"));
    assert_eq!(page.text("h1"), "<i>@data@");
    assert_eq!(
        page.text("nav"),
        "2 alert 0 unchecked 2 diverged 1 over budget 2 unreadable 100 clean"
    );
    assert_eq!(
        page.text("#round"),
        "Clean Alert Other (none) 0 0 5 1 100 0 0 2 0 1 0 10 0 1 0"
    );
    assert!(
        page.text("#causes").ends_with("overflow 2 2 blue, red"),
        "{}",
        page.text("#causes")
    );
    page.click("#next");
    assert_eq!(page.text("#shown"), "51 to 100 of 107");

    page.click("#causes button");
    assert_eq!(page.text("#shown"), "1 to 2 of 2");
    page.click("#team button");
    assert_eq!(page.text("#shown"), "1 to 1 of 1");
    assert!(
        page.eval("location.hash")
            .as_str()
            .unwrap()
            .contains("team=blue")
    );
    page.click("summary");
    let story = page.text(".story");
    assert!(
        story.contains("loop, killed by SIGSEGV")
            && story.contains("connection: 68 bytes in, 1 out"),
        "{story}"
    );
    page.click(".mark[title^='root cause']");
    let command = shlex::split(&page.text(".command code")).unwrap();
    let words = command[1..]
        .iter()
        .map(String::as_str)
        .chain(["--", "-nx", "-batch", "-ex", "frame"]);
    let shown = user.run(&Vec::from_iter(words)).expect(0).text();
    assert!(shown.contains("// BUG"), "{command:?}: {shown}");

    page.click("[type=reset]");
    page.type_in("[name=text]", "STOPS before");
    assert_eq!(page.text("#shown"), "1 to 1 of 1");
    page.click("summary");
    let listing = page.text("#traces");
    for text in [
        "</script><img src=x onerror=alert(1)>\\u{1b}[2J",
        "<b>\\u{1b}[2J</b>",
        "TCP 127.0.0.1:",
    ] {
        assert!(listing.contains(text), "{text} in {listing}");
    }
    assert_eq!(
        page.eval("document.querySelectorAll('img, i, main b').length"),
        0
    );
    assert!(page.complaints.is_empty(), "{:?}", page.complaints);
}
