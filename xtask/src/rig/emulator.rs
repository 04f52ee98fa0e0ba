//! Starting Bochs or QEMU, in a folder that holds `vmlinuz`, `initrd` and `disk`.
//!
//! The kernel's messages go to `console` there, the script's to `output`, and the emulator's own
//! to `emulator`.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Rig;
use crate::process::{Run, absent};

/// The last two save Bochs a minute.
const KERNEL_ARGUMENTS: &str = "console=ttyS0,115200 quiet panic=-1 \
    mitigations=off nokaslr edd=off \
    cryptomgr.notests initcall_blacklist=ftrace_check_for_weak_functions,trace_eval_init";

/// Says whether the machine stopped in time.
pub fn run(rig: Rig, folder: &Path, timeout: Duration) -> Result<bool> {
    let mut command = match rig {
        Rig::Intel => bochs(folder)?,
        Rig::Amd => qemu(),
    };
    let log = File::create(folder.join("emulator"))?;
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    let mut emulator = command.spawn().with_context(|| absent(&command))?;
    let start = Instant::now();
    while emulator.try_wait()?.is_none() {
        if start.elapsed() > timeout {
            emulator.kill()?;
            emulator.wait()?;
            return Ok(false);
        }
        sleep(Duration::from_millis(50));
    }
    Ok(true)
}

fn qemu() -> Command {
    let options = "-accel tcg -cpu max -m 4096 -nodefaults -display none -no-reboot \
        -serial file:console -serial file:output -kernel vmlinuz -initrd initrd \
        -drive file=disk,format=raw,if=none,id=disk,cache=unsafe \
        -device nvme,serial=disk,drive=disk";
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(options.split_whitespace())
        .arg("-append")
        .arg(format!("{KERNEL_ARGUMENTS} disk=/dev/nvme0n1"));
    qemu
}

/// Bochs cannot load a kernel by itself, so it boots a CD.
fn bochs(folder: &Path) -> Result<Command> {
    let boot =
        format!("default /vmlinuz initrd=/initrd {KERNEL_ARGUMENTS} reboot=triple disk=/dev/sda\n");
    fs::write(folder.join("isolinux.cfg"), boot)?;
    let options = "-no_rc -as mkisofs -o cd.iso -b isolinux.bin \
        -no-emul-boot -boot-load-size 4 -boot-info-table \
        vmlinuz initrd isolinux.cfg isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32";
    // xorriso writes the boot table into the loader, so it gets a copy.
    Command::new("cp")
        .arg("/usr/lib/ISOLINUX/isolinux.bin")
        .arg(folder)
        .read()?;
    Command::new("xorriso")
        .args(options.split_whitespace())
        .current_dir(folder)
        .read()?;

    fs::write(folder.join("bochsrc"), include_str!("bochsrc"))?;
    // Debian's build starts at a debugger's prompt.
    fs::write(folder.join("prompt"), "continue\nquit\n")?;
    let mut bochs = Command::new("bochs");
    bochs
        .args(["-f", "bochsrc", "-rc", "prompt"])
        .env("TERM", "dumb");
    Ok(bochs)
}
