//! Builds the demo's toy service, so that `reprise demo` needs no compiler.

use std::env;
use std::path::Path;
use std::process::Command;

const SOURCE: &str = "demo/notes.c";
/// Some compilers would otherwise stop its bugs, or optimise them away.
const FLAGS: &str = "-std=gnu11 -gdwarf-4 -O0 -fno-builtin -fno-stack-protector -U_FORTIFY_SOURCE";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let program = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("notes");
    let built = Command::new("cc")
        .args(FLAGS.split(' '))
        .args([SOURCE, "-o"])
        .arg(program)
        .status();
    assert!(
        built.is_ok_and(|status| status.success()),
        "cannot build {SOURCE}, which takes a C compiler as `cc`"
    );
}
