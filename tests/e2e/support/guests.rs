//! Building the programs in `tests/guests`.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};

use super::{lasting, project};

/// The path of a guest program, which is dynamically linked against the host's glibc.
pub fn program(name: &str) -> String {
    let kind = match name {
        "compat" | "faulty32" => "-m32",
        // Its far pointers have 32-bit offsets.
        "segments" => "-no-pie",
        _ => "-m64",
    };
    build(
        name,
        "c",
        "",
        &[
            "-std=gnu2x",
            "-D_GNU_SOURCE",
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            kind,
        ],
    )
}

/// The path of a guest program that is built in a way of its own. `source` has its extension.
pub fn variant(source: &str, variant: &str, compiler: &str, flags: &[&str]) -> String {
    let (name, language) = source.split_once('.').unwrap();
    let flags = [&["-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"], flags].concat();
    build_with(compiler, name, language, variant, &flags)
}

/// The path of a guest program's object file, which has the form of a kernel module.
pub fn object(name: &str) -> String {
    build(name, "c", "ko", &["-std=gnu2x", "-c"])
}

/// The path of a shared library.
pub fn library(name: &str) -> String {
    build(
        name,
        "c",
        "so",
        &[
            "-std=gnu2x",
            "-D_GNU_SOURCE",
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-shared",
            "-fPIC",
        ],
    )
}

/// The path of a kernel module, built with these `-D` flags for the kernel called `release`.
pub fn module(name: &str, release: &str, definitions: &[String]) -> String {
    let mut flags = vec![
        "-std=gnu2x",
        "-O1",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-c",
        "-mcmodel=kernel",
        "-fno-pic",
    ];
    flags.extend([
        "-mno-red-zone",
        "-mgeneral-regs-only",
        "-fno-stack-protector",
        "-ffreestanding",
    ]);
    flags.extend(definitions.iter().map(String::as_str));
    build(name, "c", &format!("{release}.ko"), &flags)
}

/// The path of the product's own program of workloads.
pub static WORKLOADS: LazyLock<String> = LazyLock::new(|| {
    let path = lasting("guests").join("workloads");
    // A file that this process has open for writing could not be run by a child.
    let mut install = Command::new("install")
        .arg("/dev/stdin")
        .arg(&path)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let program = reprise_guest::workloads::PROGRAM;
    install.stdin.take().unwrap().write_all(program).unwrap();
    assert!(install.wait().unwrap().success());
    path.to_str().unwrap().into()
});

/// The path of the guest that is its own kernel.
pub fn tiny_kernel() -> String {
    build(
        "tiny",
        "S",
        "",
        &[
            "-nostdlib",
            "-static",
            "-s",
            "-Wl,-N,-Ttext=0x200000,--build-id=none",
        ],
    )
}

fn build(name: &str, language: &str, extension: &str, flags: &[&str]) -> String {
    build_with("gcc", name, language, extension, flags)
}

fn build_with(
    compiler: &str,
    name: &str,
    language: &str,
    extension: &str,
    flags: &[&str],
) -> String {
    static BUILT: LazyLock<Mutex<HashSet<PathBuf>>> = LazyLock::new(Mutex::default);
    let mut built = BUILT.lock().unwrap();
    let output = lasting("guests").join(name).with_extension(extension);
    if built.insert(output.clone()) {
        std::fs::create_dir_all(output.parent().unwrap()).unwrap();
        let source = project(&format!("tests/guests/{name}.{language}"));
        // Another run of the tests may be reading the old one.
        let fresh = output.with_extension(std::process::id().to_string());
        let gcc = Command::new(compiler)
            .args(flags)
            .arg(source)
            .arg("-o")
            .arg(&fresh)
            .output()
            .unwrap();
        assert!(gcc.status.success(), "{}", super::text(&gcc.stderr));
        std::fs::rename(fresh, &output).unwrap();
    }
    output.to_str().unwrap().into()
}

/// A script that moves the descriptors of one of the network card's rings out of RAM, behind the
/// driver's back, and then uses the card.
pub fn misuse_card(ring: u8) -> String {
    format!(
        "read card _ </sys/class/net/eth0/device/../resource
        devmem $((card + 0x16)) 16 {ring}; devmem $((card + 0x24)) 32 99
        ping -c 9 10.0.2.2 >/dev/null"
    )
}
