//! Building DECREE executables with the host's compiler, and the library in `tests/guests/decree`.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use super::cli::{Ran, User};
use super::{lasting, project, text};

const FLAGS: &str = "-m32 -std=gnu2x -O0 -Wall -Wextra -Werror -ffreestanding -nostdlib -static -fno-pie \
                     -fno-stack-protector -fcf-protection=none -Wl,--build-id=none,-z,noexecstack";
/// All that sets the format apart from ELF.
const IDENTITY: &[u8] = b"\x7fCGC\x01\x01\x01\x43\x01";

/// The bytes 0 to 47.
pub const SEED: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f";

impl User {
    /// Records `run.trace` with [`SEED`], and prints JSON.
    pub fn throw(&self, set: &[&str], pov: &str, options: &[&str]) -> Ran {
        let fixed = [
            "cgc",
            "throw",
            "--json",
            "--force",
            "-o",
            "run.trace",
            "--seed",
            SEED,
            "--pov",
            pov,
        ];
        self.run(&[&fixed, options, &["--cb"], set].concat())
    }

    /// Throws a PoV of the qualifier's kind, with these actions.
    pub fn throw_actions(&self, set: &[&str], actions: &str, options: &[&str]) -> Ran {
        self.write(
            "pov.xml",
            format!("<pov><cbid>test</cbid><replay>{actions}</replay></pov>"),
        );
        self.throw(set, "pov.xml", options)
    }
}

/// The path of the executable for `tests/guests/decree/NAME.c`.
pub fn program(name: &str) -> String {
    build(&format!("tests/guests/decree/{name}.c"), &[])
}

/// Builds one of the project's C files with more `flags`. The executable has the file's name, and
/// symbols.
pub fn build(source: &str, flags: &[&str]) -> String {
    static BUILT: LazyLock<Mutex<HashMap<String, String>>> = LazyLock::new(Mutex::default);
    let variant = [source, &flags.concat()].concat().replace('/', "-");
    BUILT
        .lock()
        .unwrap()
        .entry(variant)
        .or_insert_with_key(|variant| compile(source, flags, variant))
        .clone()
}

fn compile(source: &str, flags: &[&str], variant: &str) -> String {
    let source = project(source);
    let library = project("tests/guests/decree");
    let output = lasting(&format!("decree/{variant}")).join(source.file_stem().unwrap());
    // Another run of the tests may be reading the old one.
    let fresh = output.with_extension(std::process::id().to_string());
    let mut gcc = Command::new("gcc");
    gcc.args(FLAGS.split_whitespace())
        .args(flags)
        .args(["-I.", "-Tlayout.ld"])
        .current_dir(library);
    let gcc = gcc
        .arg(source)
        .args(["libcgc.c", "-o"])
        .arg(&fresh)
        .output()
        .unwrap();
    assert!(gcc.status.success(), "{}", text(&gcc.stderr));

    let elf = fs::read(&fresh).unwrap();
    fs::write(&fresh, [IDENTITY, &elf[IDENTITY.len()..]].concat()).unwrap();
    fs::rename(fresh, &output).unwrap();
    output.to_str().unwrap().into()
}
