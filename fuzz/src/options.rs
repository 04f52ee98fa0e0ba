//! The values that users type. The first byte chooses what the rest is a value of.

#[path = "../../src/units.rs"]
mod units;

use std::fmt::{Debug, Display};
use std::path::Component;
use std::str::FromStr;

use reprise_decree::{Launch, Seed};
use reprise_guest::CopySpec;
use reprise_net::{Allow, Publish};
use reprise_pass::PassInfo;
use reprise_pass::files::FileGlob;
use reprise_recovery::Edit;
use reprise_replayer::At;
use reprise_schema::ImageId;

use crate::Target;
use crate::parts::{choose, numbered};

pub const OPTIONS: Target = Target {
    name: "options",
    run: |input| {
        choose(&VALUES, input)
            .is_some_and(|((accepts, _), text)| str::from_utf8(text).is_ok_and(accepts))
    },
    seeds: || numbered(VALUES.iter().map(|(_, samples)| samples.to_vec())),
};

/// A parser, and samples of what it accepts.
type Value = (fn(&str) -> bool, &'static [&'static str]);

pub const IMAGE: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";
const SEED: &str = concat!(
    "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff",
    "00112233445566778899aabbccddeeff",
);

const VALUES: [Value; 21] = [
    (|text| units::memory(text).is_ok(), &["256M", "1 GiB"]),
    (|text| units::cpu(text).is_ok(), &["x86-64-v3"]),
    (|text| units::time(text).is_ok(), &["1.5", "1h30m"]),
    (|text| units::count(text).is_ok(), &["1.5G", "1,000"]),
    (|text| units::variable(text).is_ok(), &["A=b"]),
    (|text| units::address(text).is_ok(), &["10.1.0.5/24"]),
    (parses::<At>, &["1_000", "90s"]),
    (
        parses::<Allow>,
        &["a.test:443", "192.0.2.0/24", "host:80", "any"],
    ),
    (parses::<Publish>, &["8080:80/tcp", "[::1]:0:53/UDP"]),
    (parses::<Edit>, &["rax=-5", "rip=0x10", "0x404000=c0ffee"]),
    (round_trips::<ImageId>, &[IMAGE]),
    (round_trips::<Seed>, &[SEED]),
    (launch, &["193 1 2 3"]),
    (parses::<CopySpec>, &["a:b:/c/d"]),
    (glob, &["/home/*/fl[a-z]?\n/home/a/flag"]),
    (
        |text| reprise_guest::check_kernel_arguments(text).is_ok(),
        &["quiet \"a=b c\""],
    ),
    (
        |text| takes(reprise_taint::PASS, "source", text),
        &["file:/a/*", "port:80", "memory:sshd:0x404000+32@1s"],
    ),
    (
        |text| takes(reprise_pov_classify::PASS, "checker", text),
        &["192.0.2.0/24", "::1"],
    ),
    (
        |text| takes(reprise_syscalls::PASS, "calls", text),
        &["read,%network"],
    ),
    (
        |text| takes(reprise_listings::strings::PASS, "find", text),
        &["text"],
    ),
    (
        |text| takes(reprise_listings::strings::PASS, "find-hex", text),
        &["7f 0x45 4c46"],
    ),
];

/// Whether a pass accepts this value for one of its options.
pub fn takes(pass: PassInfo, option: &str, value: &str) -> bool {
    let command = (pass.options)(clap::Command::new(pass.name));
    let arguments = [pass.name, &format!("--{option}={value}")];
    command.try_get_matches_from(arguments).is_ok()
}

fn parses<T: FromStr>(text: &str) -> bool {
    text.parse::<T>().is_ok()
}

fn round_trips<T: FromStr + Display + Debug + PartialEq>(text: &str) -> bool {
    let Ok(value) = text.parse::<T>() else {
        return false;
    };
    assert_eq!(value.to_string().parse().ok(), Some(value));
    true
}

/// The loader's arguments, after its seed.
fn launch(text: &str) -> bool {
    let Some(launch) = Launch::parse([SEED].into_iter().chain(text.split(' '))) else {
        return false;
    };
    let arguments = launch.arguments();
    assert_eq!(
        Launch::parse(arguments.iter().map(String::as_str)),
        Some(launch)
    );
    true
}

/// One line is the glob, and the next a path.
fn glob(text: &str) -> bool {
    let (given, path) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(glob) = FileGlob::parse(given) else {
        return false;
    };
    assert!(glob.matches(given));
    let is_match = glob.matches(path);
    if let Some(Component::Normal(name)) = std::path::Path::new(path).components().next_back() {
        assert!(!is_match || glob.may_end_in(&name.to_string_lossy()));
    }
    is_match
}
