//! What glibc loads by itself while a program runs, and so no program lists among its libraries.
//!
//! Each is brought only for a program that imports one of the functions that load it. The character
//! sets alone take 7 MB, and every recording and replay would unpack them.

use std::ffi::OsString;
use std::path::Path;

use super::format::Elf;

pub const LIBC: &str = "libc.so.6";
/// Says which libraries look up users and hosts.
pub const NSSWITCH: &str = "/etc/nsswitch.conf";
/// The folder of character sets, which is beside the C library.
pub const CHARSETS: &str = "gconv";

/// These unwind the stack.
const UNWINDERS: [&str; 4] = ["pthread_exit", "pthread_cancel", "thrd_exit", "backtrace"];
/// Functions whose names begin like this look something up through NSS.
const LOOKUPS: [&str; 11] = [
    "getpw",
    "getgr",
    "getsp",
    "getsg",
    "gethost",
    "getaddrinfo",
    "getnameinfo",
    "getserv",
    "getproto",
    "getnet",
    "initgroups",
];
/// The services that glibc uses unless it is told otherwise. They are built into it from version
/// 2.34 on.
const SERVICES: [&str; 2] = ["files", "dns"];

/// The libraries that it may load for this file. `nsswitch` is the host's file that the guest has
/// as [`NSSWITCH`].
pub fn libraries(elf: &Elf, nsswitch: Option<&Path>) -> Vec<OsString> {
    let mut libraries = Vec::new();
    if elf
        .imports
        .iter()
        .any(|name| UNWINDERS.contains(&name.as_str()))
    {
        libraries.push("libgcc_s.so.1".into());
    }
    if elf
        .imports
        .iter()
        .any(|name| LOOKUPS.iter().any(|start| name.starts_with(start)))
    {
        let configuration = nsswitch
            .and_then(|path| std::fs::read(path).ok())
            .unwrap_or_default();
        let configuration = String::from_utf8_lossy(&configuration);
        let services = SERVICES
            .into_iter()
            .chain(configured_services(&configuration));
        libraries.extend(services.map(|service| format!("libnss_{service}.so.2").into()));
    }
    libraries
}

pub fn converts_charsets(elf: &Elf) -> bool {
    // The `iconv` program uses a private function.
    elf.imports
        .iter()
        .any(|name| name == "iconv_open" || name == "__gconv_open")
}

/// The words of lines such as `hosts: files mdns4 [NOTFOUND=return] dns`, without those in
/// brackets.
fn configured_services(configuration: &str) -> impl Iterator<Item = &str> {
    let lists = configuration
        .lines()
        .filter_map(|line| Some(line.split('#').next()?.split_once(':')?.1));
    let is_name = |word: &&str| {
        word.chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    lists.flat_map(str::split_whitespace).filter(is_name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn actions_and_comments_name_no_service() {
        let text = "# passwd: nis\r\npasswd:\tcompat systemd # ldap\r\n\r\nhosts: mdns4 [NOTFOUND=return] ../x dns";
        assert_eq!(
            Vec::from_iter(super::configured_services(text)),
            ["compat", "systemd", "mdns4", "dns"]
        );
    }
}
