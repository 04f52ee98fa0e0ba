//! Scores and rankings from plain files.

use serde_json::{Value, json};

use super::{as_saved, public};
use crate::support::cli::User;

const AVAILABILITY: &str = "round,team,challenge,availability
0,a,X,1.0\n0,b,X,1.0\n0,=c,X,1.0
1,a,X,0.29\n1,b,X,1.0\n1,=c,X,0.5
";
const THROWS: &str =
    "round,challenge,thrower,defender,throw\n1,X,a,b,1\n1,X,a,b,2\n1,X,=c,b,1\n1,X,=c,a,1\n";

fn totals() -> Value {
    json!({ "a": 243, "b": 300, "=c": 400, "do_nothing": 300, "perfect": 800 })
}

#[test]
#[ignore = "it needs public data; `cargo xtask test` runs it where that is"]
fn the_final_of_2016_with_public_data() {
    let data = public("cfe");
    let user = User::new();
    for name in ["availability.csv", "throws.csv"] {
        user.write(
            &format!("cfe/{name}"),
            std::fs::read(data.join(name)).unwrap(),
        );
    }
    let rounds = user
        .run(&["score", "cfe", "cfe", "--by", "round", "--csv"])
        .expect(0)
        .text();
    assert_eq!(
        rounds,
        std::fs::read_to_string(data.join("published-scores.csv"))
            .unwrap()
            .replace('\r', "")
    );
    let ranking = &user
        .run(&["score", "cfe", data.to_str().unwrap(), "--json"])
        .expect(0)
        .json()["ranking"];
    assert_eq!(
        ranking[1],
        json!({ "rank": 1, "team": "5", "score": 270_042 })
    );
    assert_eq!(
        ranking[3],
        json!({ "rank": 3, "team": "do_nothing", "score": 258_500 })
    );
}

#[test]
fn a_folder_however_it_was_saved_and_the_claims_in_it() {
    let user = User::new();
    let score = |more: &[&str]| user.run(&[&["score", "cfe", "."], more].concat());
    for save in [as_saved, |csv: &str| csv.replace(',', "\t"), str::to_owned] {
        user.write("availability.csv", save(AVAILABILITY));
        user.write("throws.csv", save(THROWS));
        assert_eq!(score(&["--json"]).expect(0).json()["totals"], totals());
    }
    assert_eq!(
        score(&["--csv", "--chart", "c.svg"]).text().lines().nth(2),
        Some("1,'=c,400")
    );
    assert!(
        String::from_utf8(user.read("c.svg"))
            .unwrap()
            .contains("=c")
    );
    score(&["--chart", "c.svg"]).expect(2).says("--force");

    user.write(
        "published-scores.csv",
        "round,a,b,Do Nothing\n0,200,200,200\n1,43,\"1,000\",100\nTOTAL,243,300,300\n",
    );
    let said = score(&[])
        .expect(1)
        .says("line 3: team b is given 1000 points in round 1, but the evidence supports 100");
    assert_eq!(said.stderr.lines().count(), 1);
    user.write(
        "rethrows.csv",
        "round,challenge,thrower,defender,result\n0,X,a,do_nothing,success\n1,X,a,do_nothing,failure",
    );
    assert_eq!(
        score(&["--by", "round", "--csv"])
            .text()
            .lines()
            .skip(1)
            .collect::<Vec<_>>(),
        ["0,200,200,200,100,400", "1,200,43,100,200,400"]
    );
}

#[test]
fn each_flaw_is_named_with_its_line() {
    let user = User::new();
    for (file, old, new, why) in [
        (
            "availability.csv",
            "1,b,X,1.0",
            "1,b,X,NaN",
            "line 6: its availability `NaN` is not a finite number",
        ),
        (
            "availability.csv",
            "1,b,X,1.0",
            "1,b,X,1.5",
            "line 6: its availability is 1.5, and must be from 0 to 1",
        ),
        (
            "availability.csv",
            "1,b,X,1.0",
            "1,b,X,0,5",
            "line 6: it has 5 cells",
        ),
        (
            "availability.csv",
            "1,b,X,1.0",
            "\n\n1,a,X,1",
            "line 8: it is a duplicate: line 5",
        ),
        (
            "availability.csv",
            "1,b,X,1.0",
            "",
            "team b appears in few other places",
        ),
        (
            "availability.csv",
            "1,b,X,1.0",
            "1,b,X,1\n1,d,X,1",
            "line 7: team d appears in few other places",
        ),
        ("availability.csv", "team", "who", "the columns round, team"),
        (
            "throws.csv",
            "1,X,=c,a",
            "1,X,z,a",
            "line 5: team z is unknown",
        ),
        (
            "throws.csv",
            "1,X,=c,a",
            "2,X,b,a",
            "line 5: no team has an availability for X in round 2",
        ),
        (
            "throws.csv",
            "1,X,=c,a",
            "1,X,a,a",
            "line 5: a team cannot throw at itself",
        ),
    ] {
        for (name, contents) in [("availability.csv", AVAILABILITY), ("throws.csv", THROWS)] {
            user.write(
                name,
                if name == file {
                    contents.replace(old, new)
                } else {
                    contents.into()
                }
                .replace('\n', "\r\n"),
            );
        }
        user.run(&["score", "cfe", "."])
            .expect(2)
            .says(file)
            .says(why);
    }
}

#[test]
fn bundles_of_the_same_contest() {
    let user = User::new();
    let team = |availability: f64, security: u8, throwers: &[&str]| {
        let throws = throwers.iter().map(|&team| {
            (
                team,
                json!({ "csid": 7, "team": team, "result": "success" }),
            )
        });
        let throws =
            Value::from_iter(throws.chain([("unjudged", json!({ "csid": 7, "team": "b" }))]));
        json!({ "scores": [{ "csid": "7", "availability": availability, "security": security }], "pov_results": throws })
    };
    let write = |round: u8, teams: [Value; 3], scores: [u32; 3]| {
        let names = ["a", "b", "=c"].into_iter();
        let rank = Value::from_iter(
            names
                .clone()
                .zip(scores)
                .map(|(team, score)| json!({ "team": team, "score": score })),
        );
        let bundle = json!({ "round": round, "csid_map": { "7": "X" }, "rank": rank, "teams": Value::from_iter(names.zip(teams)) });
        user.write(
            &format!("bundle-{round}/{round}/score_data.json"),
            bundle.to_string(),
        );
    };
    write(0, [(); 3].map(|()| team(1.0, 2, &[])), [200; 3]);
    write(
        1,
        [
            team(0.29, 1, &["=c"]),
            team(1.0, 1, &["a", "=c"]),
            team(0.5, 2, &[]),
        ],
        [243, 300, 400],
    );
    let scores = user.run(&["score", "cfe", ".", "--json"]).expect(0).json();
    assert_eq!(
        (&scores["totals"], &scores["challenges"][0]["challenge"]),
        (&totals(), &"X".into())
    );
    write(
        1,
        [
            team(0.29, 2, &["=c"]),
            team(1.0, 1, &["a", "=c"]),
            team(0.5, 2, &[]),
        ],
        [243, 300, 401],
    );
    user.run(&["score", "cfe", "."])
        .expect(1)
        .says("team a is given 2 for security on X")
        .says("=c is given 201 points");
}

#[test]
fn the_qualifier_and_its_authors() {
    let user = User::new();
    let measured = "team,challenge,passed,size,memory,time,reference,consensus,pov
1,A_1,1,0.2,0,0.05,1,1,1\n2,A_1,1,0,0.2,0,0.5,0,0
1,B_1,0.9,0,0,0,0,1,1\n2,B_1,0.2,0,0,0,1,0,0
1,C_1,1,0,0,0,1,1,0\n2,C_1,1,0,0,2,1,1,0\n";
    user.write("cqe.csv", as_saved(measured));
    let totals = &user
        .run(&["score", "cqe", "cqe.csv", "--json", "--chart", "c.svg"])
        .expect(0)
        .json()["totals"];
    let second = 1.25 / 1.1f64.powi(4) + 0.381 * 0.2 * 1.5;
    assert!(
        totals["1"] == 6.0 && (totals["2"].as_f64().unwrap() - second).abs() < 1e-12,
        "{totals}"
    );
    user.write(
        "scores.csv",
        user.run(&["score", "cqe", "cqe.csv", "--by", "challenge", "--csv"])
            .stdout,
    );
    let authors = user
        .run(&["score", "authors", "scores.csv", "--csv"])
        .expect(0)
        .text();
    assert_eq!(
        authors,
        "rank,author,score,tie\n1,A,1.0,tied\n1,B,1.0,tied\n3,C,0.0,\n"
    );
}

#[test]
fn the_worked_example_of_the_ranking() {
    let user = User::new();
    user.write(
        "scores.csv",
        "challenge,team,evaluation,security,author\nCS,1,1,1.5,me\nCS,2,1,0.0,me\nCS,3,2,1.5,me\n",
    );
    user.write("total.csv", "team,1,2,3\n1,0,2,10\n2,5,0,2\n3,9,1,0\n");
    let words = [
        "score",
        "authors",
        "scores.csv",
        "--total",
        "total.csv",
        "--by",
        "matrix",
        "--json",
    ];
    let ranked = user.run(&words).expect(0).json();
    assert!(
        (ranked["authors"][0]["score"].as_f64().unwrap() - 1.8).abs() < 1e-12
            && ranked["authors"][0]["author"] == "me"
    );
    assert_eq!(
        ranked["matrices"][1]["rows"],
        json!([[0, 0, 1], [1, 0, 1], [0, 1, 0]])
    );
    assert_eq!(
        ranked["matrices"][2]["rows"],
        json!([[0.0, 0.0, 0.1], [0.2, 0.0, 0.5], [0.0, 1.0, 0.0]])
    );
    user.write("total.csv", "team,1,2,3\n1,0,2,0\n");
    user.run(&words)
        .expect(2)
        .says("line 2: its total for team 3 is less");
}
