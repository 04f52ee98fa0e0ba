//! Builds the agent, DECREE's loader and the workloads as static programs without a C library, for
//! this crate to embed.
//!
//! Their hashes are part of every boot snapshot's recipe, so they must not depend on where the
//! sources are, or on the profile and flags of the build around them.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

const PROFILE: [&str; 9] = [
    r#"inherits="release""#,
    r#"opt-level="s""#,
    r#"panic="abort""#,
    "codegen-units=1",
    "debug=false",
    "debug-assertions=false",
    "incremental=false",
    "lto=true",
    "strip=true",
];

/// What every DECREE call or session runs.
const HOT: [&str; 2] = ["reprise-decree", "aes"];

fn main() {
    for input in [
        "agent",
        "decree",
        "workloads",
        "../machine/pc/src/abi.rs",
        "../Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!(
        "cargo::rustc-env=REPRISE_AGENT={}",
        build("agent", "reprise-agent", "static").display()
    );
    println!(
        "cargo::rustc-env=REPRISE_WORKLOADS={}",
        build("workloads", "reprise-workloads", "static").display()
    );
    // It must be out of the way of the program that it loads, and where that cannot guess.
    println!(
        "cargo::rustc-env=REPRISE_LOADER={}",
        build("decree", "reprise-loader", "pie").display()
    );
}

fn build(package: &str, program: &str, relocation: &str) -> PathBuf {
    // Beside the build scripts' own folders, so that `cargo clippy` and `cargo build` share it.
    let folder = PathBuf::from(variable("OUT_DIR")).join("../../reprise-guest-programs");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args([
        "rustc",
        "--locked",
        "--profile=agent",
        "--target",
        TARGET,
        "--bin",
        program,
    ]);
    cargo.arg(format!("--manifest-path={package}/Cargo.toml"));
    cargo
        .arg("--target-dir")
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder);
    cargo.args(PROFILE.map(|setting| format!("--config=profile.agent.{setting}")));
    cargo.args(HOT.map(|name| format!("--config=profile.agent.package.{name}.opt-level=3")));
    // All code is generated as the program is linked, so they can share their libraries' builds.
    cargo.args(["--", &format!("-Crelocation-model={relocation}")]);
    // Clippy and coverage tools get in through these.
    cargo
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("RUSTC_WRAPPER");
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags().join("\x1f"));

    let built = cargo.status().expect("cargo runs").success();
    assert!(
        built,
        "cannot build {program} for the guest, which takes Rust's {TARGET} target"
    );
    folder.join(TARGET).join("agent").join(program)
}

fn flags() -> Vec<String> {
    let sysroot = Command::new(variable("RUSTC"))
        .arg("--print=sysroot")
        .output()
        .expect("rustc runs")
        .stdout;
    let cargo_home = env::var("CARGO_HOME").unwrap_or_else(|_| variable("HOME") + "/.cargo");
    vec![
        "--cfg=freestanding".into(),
        "-Clink-arg=-nostdlib".into(),
        "-Clink-arg=-nostartfiles".into(),
        "-Ctarget-feature=+crt-static".into(),
        r#"--cfg=aes_backend="soft""#.into(),
        format!("--remap-path-prefix={cargo_home}=/cargo"),
        format!(
            "--remap-path-prefix={}=/rust",
            String::from_utf8_lossy(&sysroot).trim()
        ),
    ]
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
