//! The referee's table and its rounds: in the terminal, the database and the report.

use serde_json::{Value, json};

use super::MARKUP;
use crate::support::cli::User;
use crate::support::decree;

/// Vets a trace of team `red` with one crash, and then gives it a game's findings in place of its
/// own. The game begins at 23:59:00.
fn game(user: &User) {
    user.record(
        &["--team", "red"],
        &["sh", "-c", "sh -c 'kill -SEGV $$'; true"],
    )
    .expect(0);
    user.vet(&["run.trace"]).expect(1);
    let leak = |flag: &str, time: &str, seconds: f64, client: &str, service: &str| {
        json!({
            "flag": flag, "time": time, "seconds": seconds, "client": client, "service": service,
            "port": 80, "request": format!("GET /{service} HTTP/1.1\r\nCookie: {MARKUP}\r\n\r\n"),
        })
    };
    let cause = |explains: u64, flaw: &str, program: &str, certain: bool| {
        json!({
            "explains": explains, "flaw": flaw, "program": program, "key": program,
            "certain": certain,
        })
    };
    let first = |flag| {
        leak(
            flag,
            "2027-01-03T23:59:59.999Z",
            59.999,
            "10.0.0.9:4000",
            "nginx",
        )
    };
    let second = leak(
        "FLAG{c}",
        "2027-01-04T00:00:00.000Z",
        60.0,
        "10.0.0.10:4001",
        "node",
    );
    let third = leak(
        MARKUP,
        "2027-01-04T00:10:30.000Z",
        690.0,
        "10.0.0.9:4002",
        "caddy",
    );
    let findings = [
        ("leak", "alert", 100, first("FLAG{a}")),
        ("leak", "alert", 100, first("FLAG{b}")),
        ("leak", "info", 150, first("FLAG{checker}")),
        ("leak", "alert", 200, second),
        ("leak", "alert", 300, third),
        ("crash", "alert", 400, json!({})),
        (
            "root-cause",
            "info",
            90,
            cause(100, "path", "php-fpm", true),
        ),
        (
            "root-cause",
            "info",
            190,
            cause(200, "sql-injection", "node", false),
        ),
        (
            "root-cause",
            "info",
            300,
            cause(300, "unknown", "caddy", false),
        ),
    ];
    let mut sql = "DELETE FROM result_findings WHERE analyzer = 'pov-classify';".to_string();
    for (number, (kind, severity, at, details)) in findings.iter().enumerate() {
        let message = details
            .get("flag")
            .map_or(*kind, |it| Value::as_str(it).unwrap());
        sql += &format!(
            "INSERT INTO result_findings
             SELECT trace, pass, {number}, name, '{kind}', '{severity}', {at}, 7, 7, 'vault', '0x1',
                    '{message}', '{details}'
             FROM asked WHERE name = 'pov-classify';"
        );
    }
    user.query("e.db", &sql);
}

#[test]
fn a_theft_and_a_crash_each_have_their_client_request_and_round() {
    let user = User::new();
    let requests = [("127.0.0.4", "/cgi-bin/die"), ("127.0.0.3", "/flag")];
    user.serve_flag("run.trace", "FLAG{served}", &requests);

    let words = [
        "run.trace",
        "--flag",
        "/tmp/www/flag",
        "--round-length",
        "1h",
    ];
    let shown = user
        .run(&[&["analyze"][..], &words].concat())
        .expect(1)
        .text();
    let table = shown.split_once("\n\n").unwrap().1;
    let lines = Vec::from_iter(table.lines().skip(3));
    let [crash, crash_request, leak, leak_request] = lines[..] else {
        panic!("{table}");
    };
    for (line, flag, client) in [
        (crash, "(crash)", "127.0.0.4:"),
        (leak, "FLAG{served}", "127.0.0.3:"),
    ] {
        let cells = Vec::from_iter(line.split_whitespace());
        assert_eq!([cells[0], cells[2]], [flag, "4"], "{table}");
        assert!(
            cells[3].starts_with(client) && cells[4].ends_with(":80"),
            "{table}"
        );
    }
    assert!(
        crash_request.ends_with(" GET /cgi-bin/die HTTP/1.1"),
        "{table}"
    );
    assert!(leak_request.ends_with(" GET /flag HTTP/1.1"), "{table}");
    assert!(user.vet(&words).expect(1).text().ends_with(table));
}

#[test]
fn each_alert_has_a_row_with_its_cause_in_the_database_and_the_terminal() {
    let user = User::new();
    game(&user);
    let rows =
        "SELECT substr(flag, 1, 7), client, service, flaw, program FROM incidents ORDER BY at, 1";
    assert_eq!(
        user.query("e.db", rows),
        "FLAG{a}|10.0.0.9:4000|nginx|path|php-fpm\n\
         FLAG{b}|10.0.0.9:4000|nginx|path|php-fpm\n\
         FLAG{c}|10.0.0.10:4001|node|sql-injection|node\n\
         </scrip|10.0.0.9:4002|caddy|unknown|caddy\n\
         ||vault||"
    );
    let long_request = format!("\x1b[2J{}", "x".repeat(200));
    let lengthen = format!(
        "UPDATE result_findings SET details = json_set(details, '$.request', '{long_request}', '$.flag', 'F\x07')
         WHERE kind = 'leak' AND at = 300"
    );
    user.query("e.db", &lengthen);
    let shown = user
        .vet(&["run.trace", "--round-length", "1m"])
        .expect(1)
        .text();
    let table = shown.split_once("\n\n").unwrap().1;
    let expected = r"Leaks and crashes in run.trace, team red, on 2027-01-03 (UTC):
Flag                            When      Round  Who             Service
  Flaw                          Request
FLAG{a}                         23:59:59  1      10.0.0.9:4000   nginx:80
  path in php-fpm               GET /nginx HTTP/1.1
FLAG{b}                         23:59:59  1      10.0.0.9:4000   nginx:80
  path in php-fpm               GET /nginx HTTP/1.1

Leaks and crashes in run.trace, team red, on 2027-01-04 (UTC):
Flag                            When      Round  Who             Service
  Flaw                          Request
FLAG{c}                         00:00:00  2      10.0.0.10:4001  node:80
  likely sql-injection in node  GET /node HTTP/1.1
F\u{7}                          00:10:30  12     10.0.0.9:4002   caddy:80
  unknown in caddy              \u{1b}[2Jxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx...
(crash)                         -         -      -               vault
  -                             -
";
    assert_eq!(table, expected);
    let json = user.vet(&["run.trace", "--json"]).expect(1).text();
    assert!(json.lines().all(|line| line.starts_with('{')), "{json}");
}

#[test]
fn rounds_come_from_the_clock_and_the_database_keeps_it() {
    let user = User::new();
    game(&user);
    let rounds = |options: &[&str]| {
        user.vet(&[&["run.trace"], options].concat())
            .expect(1)
            .says("already vetted");
        let query = "SELECT coalesce(round, '-') FROM incidents GROUP BY at";
        user.query("e.db", query).replace('\n', " ")
    };
    let from = |first| ["--round-length", "60s", "--first-round", first];
    assert_eq!(rounds(&[]), "- - - -");
    assert_eq!(rounds(&from("2027-01-03T23:58Z")), "2 3 13 -");
    assert_eq!(rounds(&from("2027-01-04T01:00+01:00")), "0 1 11 -");
    assert_eq!(rounds(&[]), "0 1 11 -");

    // A trace with no label is in the round in which it began.
    user.query("e.db", "UPDATE traces SET started = '2027-01-04T00:02:00Z'");
    assert_eq!(user.query("e.db", "SELECT round FROM verdicts"), "3");
    user.query("e.db", "UPDATE traces SET round = 5");
    assert_eq!(user.query("e.db", "SELECT round FROM verdicts"), "5");
    assert_eq!(rounds(&["--round-length", "30"]), "6 7 28 -");
    user.query("e.db", "DELETE FROM rounds");
    assert_eq!(rounds(&[]), "5 5 5 5");

    for (options, complaint) in [
        (
            &["--first-round", "2027-01-03T23:58Z"][..],
            "--round-length",
        ),
        (&["--round-length", "0.0001"], "from a millisecond"),
        (&from("2027-01-03 23:58"), "and a zone"),
    ] {
        user.vet(&[&["run.trace"], options].concat())
            .expect(2)
            .says(complaint);
    }
}

#[test]
fn a_poll_with_no_round_is_scored_in_the_one_in_which_it_began() {
    let user = User::new();
    let steps = r"<write><data>hi\n\n</data></write><read><delim>\n</delim></read>";
    user.write(
        "poll.xml",
        format!("<pov><cbid>echo</cbid><replay>{steps}</replay></pov>"),
    );
    let echo = decree::program("echo");
    let poll = [
        "cgc", "poll", "--engine", "emu", "--team", "red", "--xml", "poll.xml",
    ];
    user.run(&[&poll[..], &["--cb", &echo, "-o", "polls"]].concat())
        .expect(0);
    let clock = ["--round-length", "1h", "--first-round", "2000-01-01T00:00Z"];
    user.vet(&[&["polls"][..], &clock].concat()).expect(0);
    user.query("e.db", "UPDATE traces SET started = '2000-01-01T06:30:00Z'");
    let scores = user
        .run(&["score", "cfe", "--db", "e.db", "--json"])
        .expect(0)
        .json();
    assert_eq!(scores["rounds"][0]["round"], 7);
}

#[test]
fn the_reports_table_sorts_and_filters_and_leads_to_each_finding() {
    let user = User::new();
    game(&user);
    user.vet(&["run.trace", "--round-length", "1m"]).expect(1);
    let mut page = user.page();
    let services = "#incidents [data-title=Service]";
    assert!(page.is_in_sight("#incidents"));
    assert_eq!(
        page.text("#incidents .choice:has([data-key='incident 2'])"),
        "FLAG{c} 2027-01-04 00:00:00 2 10.0.0.10:4001 GET /node HTTP/1.1 red node:80 \
         likely sql-injection in node"
    );
    page.press("[data-key='sort client']");
    assert_eq!(
        page.texts(services),
        ["vault", "nginx:80", "nginx:80", "caddy:80", "node:80"]
    );
    page.press("[data-key='sort round']");
    page.press("[data-key='sort round']");
    assert_eq!(
        page.texts(services),
        ["caddy:80", "node:80", "nginx:80", "nginx:80", "vault"]
    );

    for (name, value, expected) in [
        ("flag", "FLAG{b}", &["nginx:80"][..]),
        ("client", "10.0.0.9", &["caddy:80", "nginx:80", "nginx:80"]),
        ("service", "node", &["node:80"]),
        ("flaw", "unknown", &["caddy:80"]),
        ("round", "2", &["node:80"]),
        ("cause", "sh: caddy", &["caddy:80"]),
    ] {
        page.select(name, value);
        assert_eq!(page.texts(services), expected, "{name}");
        assert_eq!(page.text("#shown"), "1 to 1 of 1");
        page.back();
    }
    page.select("round", "2");
    page.select("service", "nginx");
    assert_eq!(
        [page.text("#rows-shown"), page.text("#shown")],
        ["No matches"; 2]
    );
    page.press("[type=reset]");
    page.type_in("[name=text]", "php-fpm flag{b}");
    page.resize(390);
    assert_eq!(page.on("html", "it.scrollWidth > it.clientWidth"), false);

    page.press(services);
    assert!(page.is_in_sight("tr[aria-current]"));
    let finding = page.text("tr[aria-current]");
    assert!(
        finding.contains("FLAG{b} GET /nginx HTTP/1.1 Cookie: </script><img"),
        "{finding}"
    );
    assert!(page.text(".command code").ends_with("--at 100 -p 7"));
    assert!(page.texts("img").is_empty());
    assert!(page.complaints.is_empty(), "{:?}", page.complaints);
}

#[test]
fn a_flood_is_counted_and_a_row_beyond_the_traces_list_still_leads_to_its_finding() {
    let user = User::new();
    game(&user);
    let flood = "
        INSERT INTO result_findings
        SELECT trace, pass, value, name, 'leak', 'alert', value, 7, 7, 'vault', '0x1', 'decoy',
               json_object('flag', iif(value = 12000, 'FLAG{last}', 'FLAG{decoy}'))
        FROM asked, generate_series(1001, 12000) WHERE name = 'pov-classify'";
    user.query("e.db", flood);
    user.vet(&["run.trace"])
        .expect(1)
        .says("the table leaves out 10,005 more");
    let mut page = user.page();
    assert!(page.text("#incidents").ends_with("holds 1,005 more rows."));
    page.select("flag", "FLAG{last}");
    page.press("#incidents .choice");
    assert!(page.text(".command code").contains("--at 12000 "));
    page.select("flag", "FLAG{decoy}");
    let address = page.address();
    page.load(&format!("{address}&rows=400"));
    page.press("#incidents .choice");
    assert!(page.text("tr[aria-current]").starts_with("8,981 leak"));
}
