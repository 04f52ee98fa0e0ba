//! Giving up files, by Landlock.

use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, BitFlags, LandlockStatus, RestrictSelf, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, path_beneath_rules,
};

/// The last version of Landlock to add a right that matters here, which is truncation. An older
/// kernel enforces the rights that it has.
const VERSION: ABI = ABI::V3;

/// What the standard library reads to count the cores that it may use, and a pass to report its
/// cost.
const SYSTEM: [&str; 4] = [
    "/proc/self",
    "/proc/cpuinfo",
    "/sys/fs/cgroup",
    "/sys/devices/system/cpu",
];

/// The resolver's settings and libraries, and the usual places of certificate authorities.
pub const NETWORK_CLIENT: [&str; 15] = [
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/gai.conf",
    "/etc/ld.so.cache",
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/etc/ssl/certs",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];

/// Files, and folders with all that is beneath them. Those that do not exist are passed over.
#[derive(Clone, Debug, Default)]
pub struct Rights {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// In these folders, a file can be reached only by one who knows its name.
    pub read_unlisted: Vec<PathBuf>,
    pub write_unlisted: Vec<PathBuf>,
}

/// `None` if the kernel lacks Landlock, or has it switched off.
pub fn landlock_version() -> Option<u32> {
    match RestrictSelf::default()
        .no_new_privs(false)
        .apply()
        .ok()?
        .landlock
    {
        LandlockStatus::Available { effective_abi, .. } => Some(effective_abi as u32),
        LandlockStatus::NotEnabled | LandlockStatus::NotImplemented => None,
    }
}

impl Rights {
    /// Does nothing where the kernel lacks Landlock, which `doctor` reports.
    pub fn enforce(&self) -> Result<(), RulesetError> {
        use AccessFs::{
            MakeDir, MakeReg, ReadDir, ReadFile, RemoveDir, RemoveFile, Truncate, WriteFile,
        };
        let read = BitFlags::from(ReadFile);
        let write = read | WriteFile | Truncate | MakeReg | RemoveFile | MakeDir | RemoveDir;
        let rules = [
            (&SYSTEM.map(PathBuf::from)[..], read),
            (&self.read, read | ReadDir),
            (&self.write, write | ReadDir),
            (&self.read_unlisted, read),
            (&self.write_unlisted, write),
        ];
        let mut ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(VERSION))?
            .create()?;
        for rule in rules
            .into_iter()
            .flat_map(|(paths, access)| path_beneath_rules(paths, access))
        {
            // A pipe takes no rule, and needs none.
            let _ = (&mut ruleset).add_rule(rule?);
        }
        ruleset.restrict_self().map(drop)
    }
}
