//! `score ids`

use serde_json::json;

use super::public;
use crate::support::cli::User;

const KEY: &str = "1 0 -\n2 1 guess\n3 0 -\n4 1 phf\n5 0 -\n6 0 -\n";
const RESULTS: &str = "1 0.5\n2 0.5 guess\n3 -1\n4 2.5e1 phf\n5 0\n6 0.75\n";

#[test]
fn curves_with_ties_however_the_files_were_saved() {
    let user = User::new();
    let saved = |text: &str| {
        format!(
            "\u{feff}ID;Score\r\n{}",
            text.replace(' ', ";")
                .replace('.', ",")
                .replace('\n', "\r\n")
        )
    };
    for save in [
        saved,
        |text: &str| text.replace(' ', ","),
        |text: &str| text.replace(' ', " \t"),
        str::to_owned,
    ] {
        user.write("key", save(KEY));
        user.write("ours", save(RESULTS));
        let words = [
            "score",
            "ids",
            "--truth",
            "key",
            "ours",
            "key",
            "--false-alarms",
            "0.25,50%",
            "--json",
        ];
        let scored = user.run(&words).expect(0).json();
        let [ours, exact] = [0, 1].map(|place| &scored["systems"][place]);
        assert_eq!(
            [
                &scored["auc"],
                &ours["attacks"]["guess"]["auc"],
                &exact["auc"]
            ],
            [0.8125, 0.625, 1.0]
        );
        assert_eq!(
            ours["at"][0],
            json!({ "limit": 0.25, "threshold": 0.5, "false_alarms": 0.25, "detection": 0.5 })
        );
        assert_eq!(ours["at"][1]["detection"], 1.0);
    }
    let points = user
        .run(&[
            "score", "ids", "--truth", "key", "ours", "--by", "point", "--csv", "--chart", "c.svg",
        ])
        .text();
    assert!(
        points.contains("(all),ours,0.25,0.5\n(all),ours,0.5,1.0\n"),
        "{points}"
    );
    assert!(
        String::from_utf8(user.read("c.svg"))
            .unwrap()
            .contains("guess (0.625)")
    );
}

#[test]
fn flawed_results_are_refused() {
    let user = User::new();
    user.write("key", KEY);
    for (old, new, status, why) in [
        (
            "3 -1\n",
            "",
            2,
            "ours is incomplete, and so is not evaluated: it lacks 1 of the 6 sessions, first 3 (key, line 3)",
        ),
        (
            "3 -1",
            "3 nan",
            2,
            "ours, line 3: its score `nan` is not a finite number",
        ),
        ("1 0.5", "1 NaN", 2, "ours, line 1: its score `NaN`"),
        (
            "5 0",
            "5 0\n2 1",
            2,
            "ours, line 6: session 2 is a duplicate: line 2",
        ),
        ("5 0", "5", 2, "ours, line 5: it has no score"),
        (
            "5 0",
            "5 0\n9 1",
            0,
            "ours, line 6: session 9 is not in the truth file",
        ),
    ] {
        user.write("ours", RESULTS.replace(old, new));
        user.run(&["score", "ids", "--truth", "key", "ours"])
            .expect(status)
            .says(why);
    }
    user.run(&["score", "ids", "--truth", "ours", "key"])
        .expect(2)
        .says("line 1: its score is 0.5");
    user.write("key", KEY.replace("3 0", "1 0"));
    user.run(&["score", "ids", "--truth", "key", "ours"])
        .expect(2)
        .says("key, line 3: session 1 is a duplicate");
}

#[test]
#[ignore = "it needs public data; `cargo xtask test` runs it where that is"]
fn the_lists_of_1998_read_whole_with_public_data() {
    let data = public("ids-1998");
    for (name, repeats) in [("tcpdump.list", 0), ("bsm.list", 2)] {
        let path = data.join(name);
        let user = User::new();
        let list = std::fs::read_to_string(&path).unwrap();
        let path = path.to_str().unwrap();
        let scored = user
            .run(&["score", "ids", "--truth", path, path, "--json"])
            .expect(0)
            .json();
        let attacks = list.lines().filter(|line| !line.ends_with('-')).count();
        let counts = [
            &scored["systems"][0]["sessions"],
            &scored["systems"][0]["normal"],
        ];
        assert_eq!(counts, [attacks, list.lines().count() - attacks - repeats]);
        assert!(scored["auc"] == 1.0 && scored["notes"].as_array().unwrap().len() == repeats);
    }
}
