//! Memory flaws in Linux services, which are claimed only against a real bound.

use serde_json::{Value, json};

use super::truth::{Said, offsets};
use crate::support::cli::User;
use crate::support::guests::variant;

/// The flag as it is, or in hexadecimal.
const ANALYZE: [&str; 3] = ["run.trace", "--flag-pattern", r"FLAG\{\w+\}|464c41477b"];

/// Each way of `bounds.c` with its number, and then its flaw and the kind of bound that it breaks.
const WAYS: [(&str, u32, &str, Option<&str>); 21] = [
    ("read_block", 200, "over-read", Some("block")),
    ("send_block", 200, "over-read", Some("block")),
    ("encode_block", 200, "over-read", Some("block")),
    ("read_in_thread", 200, "over-read", Some("block")),
    ("read_global", 256, "over-read", Some("symbol")),
    ("read_stack", 200, "over-read", Some("frame")),
    ("index_global", 4, "wild-read", Some("symbol")),
    ("index_pointers", 4, "wild-read", Some("symbol")),
    ("write_block", 120, "overflow", Some("block")),
    ("write_header", 100, "overflow", Some("block")),
    ("write_global", 72, "overflow", Some("symbol")),
    ("write_stack", 120, "overflow", Some("frame")),
    ("hijack", 120, "overflow", Some("frame")),
    ("run_away", 6000, "runaway", Some("mapping")),
    ("index_within", 2, "unknown", None),
    ("index_from_one", 1, "unknown", None),
    ("read_pool", 200, "unknown", None),
    ("read_moved", 200, "unknown", None),
    ("read_stale", 200, "unknown", None),
    ("give_up", 0, "unknown", None),
    ("follow_null", 8, "unknown", None),
];

/// Records the ways that are wanted, and checks that each has its flaw.
#[track_caller]
fn assert_flaws(program: &str, is_stripped: bool, is_wanted: impl Fn(&str) -> bool) -> Said {
    let ways = Vec::from_iter(WAYS.iter().filter(|(way, ..)| is_wanted(way)));
    let filler = "A".repeat(200);
    let requests = ways
        .iter()
        .map(|(way, number, ..)| format!(" '{way} {number} {filler}'"));
    let script = format!(
        "echo 'FLAG{{bounds}}' >/tmp/flag; {program}{}",
        String::from_iter(requests)
    );
    let user = User::new();
    user.record(&["--copy", program], &["sh", "-c", &script])
        .expect(0);
    let said = user.classify(&ANALYZE, 1);
    for &&(way, _, flaw, bound) in &ways {
        let expected = match bound {
            Some("symbol") if is_stripped => json!(["unknown", null]),
            _ => json!([flaw, bound]),
        };
        let cause = cause_of(&said, way);
        let found = json!([cause["flaw"], cause["bound"]["kind"]]);
        assert_eq!(found, expected, "{cause}");
    }
    said
}

/// The service takes the name of its way.
#[track_caller]
fn cause_of<'a>(said: &'a Said, way: &str) -> &'a Value {
    let mut causes = said.all("root-cause").into_iter();
    causes
        .find(|cause| cause["comm"] == way)
        .unwrap_or_else(|| panic!("{way} has no root cause in {:#?}", said.0))
}

#[test]
fn an_unoptimised_service_has_each_flaw_in_its_function_and_from_its_number() {
    let program = variant("bounds.c", "plain", "gcc", &["-O0"]);
    let said = assert_flaws(&program, false, |_| true);
    for (way, number, flaw, _) in WAYS {
        let function = match way {
            "read_in_thread" => "read_block",
            "read_stack" => "echo_frame",
            "hijack" => "write_stack",
            _ if flaw == "unknown" => continue,
            _ => way,
        };
        let cause = cause_of(&said, way);
        let key = cause["key"].as_str().unwrap();
        assert!(key.contains(&format!("!{function}+")), "{cause}");
        // Only a branch knows the length of a loop, and a copy that faults has not used its own.
        if !["encode_block", "run_away"].contains(&way) {
            let digits = [way.len() + 1, way.len() + number.to_string().len()];
            assert_eq!(offsets(cause), [digits], "{cause}");
        }
    }
    assert_eq!(cause_of(&said, "read_global")["bound"]["name"], "motto");
    assert_eq!(said.one("stray-return")["comm"], "hijack");
}

#[test]
fn an_optimised_service_has_the_same_flaws() {
    let program = variant("bounds.c", "optimised", "gcc", &["-O2"]);
    assert_flaws(&program, false, |_| true);
}

#[test]
fn a_stripped_service_has_no_bounds_for_its_globals() {
    let plain = variant("bounds.c", "stripped", "gcc", &["-O0", "-s"]);
    assert_flaws(&plain, true, |_| true);
    let flags = ["-O2", "-s", "-no-pie", "-fstack-protector-strong"];
    let guarded = variant("bounds.c", "guarded", "gcc", &flags);
    assert_flaws(&guarded, true, |_| true);
}

#[test]
fn a_service_on_musl_has_the_same_flaws() {
    let program = variant("bounds.c", "musl", "musl-gcc", &["-O2"]);
    // These two count on how glibc lays out its blocks and uses them again.
    assert_flaws(&program, false, |way| {
        !["write_header", "read_stale"].contains(&way)
    });
}

#[test]
fn a_block_that_was_seen_to_be_allocated_has_its_exact_size() {
    let user = User::new();
    user.record(
        &[],
        &[&variant("blocks.cpp", "static", "g++", &["-static"])],
    )
    .expect(0);
    let said = user.classify(&ANALYZE, 1);
    let ways = "malloc calloc realloc memalign posix_memalign new";
    for (way, size) in ways.split(' ').zip(101..) {
        let bound = &cause_of(&said, way)["bound"];
        let [start, end] = ["start", "end"].map(|field| bound[field].as_u64());
        assert_eq!(start.map(|start| start + size), end, "{way}");
        assert_eq!(bound["kind"], "block", "{way}");
    }
}
