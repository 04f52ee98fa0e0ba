//! Builds the demo's toy service and its client, so that `reprise demo` needs no compiler.

use std::env;
use std::path::Path;
use std::process::Command;

const PROGRAMS: [&str; 2] = ["notes", "client"];
/// Some compilers would otherwise stop the service's bugs, or optimise them away.
const FLAGS: &str = "-std=gnu11 -gdwarf-4 -O0 -fno-builtin -fno-stack-protector -U_FORTIFY_SOURCE";

fn main() {
    PROGRAMS.into_iter().for_each(build);
}

fn build(name: &str) {
    let source = format!("demo/{name}.c");
    println!("cargo::rerun-if-changed={source}");
    let program = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join(name);
    let built = Command::new("cc")
        .args(FLAGS.split(' '))
        .args([&source, "-o"])
        .arg(program)
        .status();
    assert!(
        built.is_ok_and(|status| status.success()),
        "cannot build {source}, which takes a C compiler as `cc`"
    );
}
