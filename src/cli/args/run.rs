//! The flags that `record` and `prepare` share: the choice of a guest, and of what it is to run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use reprise_guest::CopySpec;

use super::{Emulation, NetworkArgs};
use crate::handle::Reprise;
use crate::record::{CpuLevel, EngineChoice, MachineOptions, RunOptions, check_hostname};
use crate::units;

#[derive(clap::Args)]
pub struct RunArgs {
    /// End the run after this long, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = units::time)]
    timeout: Option<Duration>,
    /// Copy a file or directory into the guest, with the shared libraries that its programs need
    #[arg(long, value_name = "HOST[:GUEST]")]
    copy: Vec<CopySpec>,
    /// Set an environment variable in the guest. Yours are not passed on
    #[arg(long, value_name = "NAME=VALUE", value_parser = units::variable)]
    env: Vec<(OsString, OsString)>,
    /// Run as USER[:GROUP], by number or by name in the guest [default: the image's, or root]
    #[arg(long)]
    user: Option<String>,
    /// The working directory in the guest [default: the image's, or the same path as here]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// The guest's host name [default: reprise]
    #[arg(long, value_name = "NAME", value_parser = hostname)]
    hostname: Option<String>,
    /// Show the kernel's console on standard error
    #[arg(long)]
    pub console: bool,
    /// Print no messages other than warnings and errors
    #[arg(short, long)]
    pub quiet: bool,
    /// The command to run in the guest [default: the image's; with --from, none]
    #[arg(required_unless_present_any = ["rootfs", "from"], trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Guest")]
struct MachineArgs {
    /// Start from a guest that `reprise prepare` stored
    #[arg(long, value_name = "NAME")]
    #[arg(conflicts_with_all = ["rootfs", "kernel", "initrd", "append", "memory", "cpu", "fresh"])]
    from: Option<String>,
    /// The root disk: an ext4 image, a tar, or a container image. It is never changed
    #[arg(long, value_name = "IMAGE_OR_TAR")]
    rootfs: Option<PathBuf>,
    /// Boot this kernel instead of the default one
    #[arg(long, value_name = "BZIMAGE")]
    kernel: Option<PathBuf>,
    /// An initramfs whose files the guest starts with
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// Add this to the kernel's command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = kernel_arguments)]
    append: Vec<String>,
    /// The guest's memory, such as 256M or 2G [default: 512M]
    #[arg(long, value_name = "SIZE", value_parser = units::memory)]
    memory: Option<u64>,
    /// The guest's CPU: x86-64-v3, or x86-64-v2 for a trace that replays on hosts without AVX2
    /// [default: the highest that the engine can record on this host]
    #[arg(long, value_name = "LEVEL", value_parser = units::cpu)]
    cpu: Option<CpuLevel>,
    /// Boot again instead of reusing the snapshot, which gives the kernel a new random address
    #[arg(long)]
    fresh: bool,
    /// The engine that records
    #[arg(long, value_enum, default_value = "auto")]
    engine: EngineChoice,
    #[command(flatten)]
    emulation: Emulation,
}

fn hostname(text: &str) -> Result<String, &'static str> {
    check_hostname(text)?;
    Ok(text.into())
}

fn kernel_arguments(text: &str) -> Result<String> {
    reprise_guest::check_kernel_arguments(text)?;
    Ok(text.into())
}

impl RunArgs {
    pub fn open(&self) -> Result<Reprise<'static>> {
        self.machine.emulation.open_quietly_if(self.quiet)
    }

    pub fn options(&self) -> RunOptions {
        let machine = &self.machine;
        RunOptions {
            command: self.command.clone(),
            timeout: self.timeout,
            copy: self.copy.clone(),
            env: self.env.clone(),
            user: self.user.clone(),
            workdir: self.workdir.clone(),
            hostname: self.hostname.clone(),
            terminal: None,
            machine: MachineOptions {
                from: machine.from.clone(),
                rootfs: machine.rootfs.clone(),
                kernel: machine.kernel.clone(),
                initrd: machine.initrd.clone(),
                append: machine.append.clone(),
                memory: machine.memory,
                cpu: machine.cpu,
                fresh: machine.fresh,
                engine: machine.engine,
            },
            network: self.network.options(),
        }
    }
}
