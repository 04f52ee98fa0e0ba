//! Whom the command runs as.

use alloc::string::String;
use alloc::vec::Vec;

use crate::error::AgentError;
use crate::files;

#[derive(Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

impl User {
    pub fn root() -> Self {
        Self { uid: 0, gid: 0, home: "/root".into() }
    }

    /// Takes a name or a number, and after a colon perhaps a group's number.
    pub fn find(wanted: &str) -> Result<Self, AgentError> {
        let passwd = files::read("/etc/passwd").unwrap_or_default();
        Self::find_in(&String::from_utf8_lossy(&passwd), wanted)
            .ok_or_else(|| AgentError::NoUser(wanted.into()))
    }

    fn find_in(passwd: &str, wanted: &str) -> Option<Self> {
        if let Some((user, group)) = wanted.split_once(':') {
            return Some(Self { gid: group.parse().ok()?, ..Self::find_in(passwd, user)? });
        }
        let listed = passwd.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, uid, gid, _, home, ..] if wanted == name || wanted == uid => {
                Some(Self { uid: uid.parse().ok()?, gid: gid.parse().ok()?, home: home.into() })
            }
            _ => None,
        });
        listed.or_else(|| wanted.parse().ok().map(|id| Self { uid: id, gid: id, home: "/tmp".into() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_go_by_name_or_number() {
        let find = |wanted| User::find_in("junk\nann:x:1000:100::/home/ann:/bin/sh\n", wanted);
        let user = |uid, gid, home: &str| Some(User { uid, gid, home: home.into() });
        assert_eq!(find("ann"), user(1000, 100, "/home/ann"));
        assert_eq!(find("1000:7"), user(1000, 7, "/home/ann"));
        assert_eq!(find("42"), user(42, 42, "/tmp"));
        assert_eq!(find("bob"), None);
        assert_eq!(find("ann:staff"), None);
    }
}
