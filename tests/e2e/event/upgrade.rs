//! Databases of earlier versions.

use std::fs;

use super::event;
use crate::support::cli::User;

/// A leak and its root cause, with only the fields that version 0.1.0 gave them.
const OLD_ROWS: &str = r#"
    PRAGMA application_id = 0x52505253;
    PRAGMA user_version = 1;
    INSERT INTO traces VALUES (1, 'hash', 1, 'emu', '2026-01-01T00:00:00Z', '[]', 'red', 4, 'web', '{}');
    INSERT INTO files VALUES ('/elsewhere/web.trace', 'stamp', 1, NULL);
    INSERT INTO passes VALUES (1, 'pov-classify', 'old', '{"--flag":["/srv/flag"]}');
    INSERT INTO asked VALUES (1, 'pov-classify', 1);
    INSERT INTO results VALUES (1, 1, 'alert', NULL, 900, '{}');
    INSERT INTO result_findings VALUES
        (1, 1, 1, 'pov-classify', 'leak', 'alert', 500, 7, 7, 'httpd', '0x1000', 'leak',
         '{"connection":"TCP","flag":"FLAG{old}"}'),
        (1, 1, 2, 'pov-classify', 'root-cause', 'info', 400, 7, 7, 'httpd', '0x1000', 'root cause',
         '{"explains":500,"key":"httpd!open","flaw":"path","certain":true}')"#;

#[test]
fn the_released_database_gains_the_table() {
    let user = User::new();
    user.query(
        "e.db",
        &format!("BEGIN; {}{OLD_ROWS}; COMMIT", include_str!("version-1.sql")),
    );
    let mut page = user.page();
    assert_eq!(
        page.text("#incidents .choice"),
        "FLAG{old} 4 red httpd path"
    );
    page.press("#incidents .choice");
    assert_eq!(
        page.text(".command code"),
        "reprise debug /elsewhere/web.trace --flag /srv/flag --at 500 -p 7"
    );
    assert_eq!(user.query("e.db", "PRAGMA user_version"), "1");

    user.vet(&[&event("polls/1.trace")]).expect(0);
    assert_eq!(user.query("e.db", "PRAGMA user_version"), "3");
    // `analyze` has stopped counting the file, which is not here.
    let row = "INSERT INTO files VALUES ('web.trace', '', 1, NULL, 0, x'00');
               SELECT flag, time, round, client, service, flaw FROM incidents";
    assert_eq!(user.query("e.db", row), "FLAG{old}||4||httpd|path");
}

#[test]
fn version_2_gains_it_too_and_keeps_its_results() {
    let user = User::new();
    user.shell("sh -c 'kill -SEGV $$'; true").expect(0);
    user.vet(&["run.trace"]).expect(1);
    let downgrade = "DROP VIEW incidents; DROP TABLE rounds; PRAGMA user_version = 2";
    user.query("e.db", downgrade);
    let before = fs::read(user.path("e.db")).unwrap();
    assert!(
        user.page()
            .text("#incidents .choice")
            .starts_with("(crash)")
    );
    assert!(user.read("e.db") == before);
    user.vet(&["run.trace"]).expect(1).says("1 already vetted");
    assert_eq!(
        user.query("e.db", "SELECT kind, flag FROM incidents"),
        "crash|"
    );
}
