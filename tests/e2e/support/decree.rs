//! Building DECREE executables with the host's compiler, and the library in `tests/guests/decree`.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use super::{lasting, project, text};

const FLAGS: &str = "-m32 -std=gnu2x -O0 -Wall -Wextra -Werror -ffreestanding -nostdlib -static -fno-pie \
                     -fno-stack-protector -fcf-protection=none -Wl,--build-id=none,-z,noexecstack";
/// All that sets the format apart from ELF.
const IDENTITY: &[u8] = b"\x7fCGC\x01\x01\x01\x43\x01";

/// The path of the executable for `tests/guests/decree/NAME.c`.
pub fn program(name: &str) -> String {
    build(&format!("tests/guests/decree/{name}.c"), &[])
}

/// Builds one of the project's C files with more `flags`. The executable has the file's name, and symbols.
pub fn build(source: &str, flags: &[&str]) -> String {
    static BUILT: LazyLock<Mutex<HashMap<String, String>>> = LazyLock::new(Mutex::default);
    let variant = [source, &flags.concat()].concat().replace('/', "-");
    BUILT.lock().unwrap().entry(variant).or_insert_with_key(|variant| compile(source, flags, variant)).clone()
}

fn compile(source: &str, flags: &[&str], variant: &str) -> String {
    let (source, library) = (project(source), project("tests/guests/decree"));
    let output = lasting(&format!("decree/{variant}")).join(source.file_stem().unwrap());
    // Another run of the tests may be reading the old one.
    let fresh = output.with_extension(std::process::id().to_string());
    let mut gcc = Command::new("gcc");
    gcc.args(FLAGS.split_whitespace()).args(flags).args(["-I.", "-Tlayout.ld"]).current_dir(library);
    let gcc = gcc.arg(source).args(["libcgc.c", "-o"]).arg(&fresh).output().unwrap();
    assert!(gcc.status.success(), "{}", text(&gcc.stderr));

    let elf = fs::read(&fresh).unwrap();
    fs::write(&fresh, [IDENTITY, &elf[IDENTITY.len()..]].concat()).unwrap();
    fs::rename(fresh, &output).unwrap();
    output.to_str().unwrap().into()
}
