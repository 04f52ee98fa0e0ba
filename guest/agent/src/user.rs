//! Whom the command runs as.

use alloc::string::String;
use alloc::vec::Vec;

use crate::error::AgentError;
use crate::files;

#[derive(Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary ones.
    pub groups: Vec<u32>,
    pub home: String,
}

impl User {
    pub fn root() -> Self {
        Self {
            uid: 0,
            gid: 0,
            groups: Vec::new(),
            home: "/root".into(),
        }
    }

    /// Reads `USER[:GROUP]` as container runtimes do. Each is a name or a number, and a number need
    /// not be listed. Only without GROUP is the user also in the groups that name it.
    pub fn find(wanted: &str) -> Result<Self, AgentError> {
        let [passwd, group] =
            ["/etc/passwd", "/etc/group"].map(|path| files::read(path).unwrap_or_default());
        Self::find_in(
            &String::from_utf8_lossy(&passwd),
            &String::from_utf8_lossy(&group),
            wanted,
        )
    }

    pub fn find_in(passwd: &str, groups: &str, wanted: &str) -> Result<Self, AgentError> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let listed = rows(passwd).find_map(|row| match row[..] {
            [name, _, uid, gid, _, home, ..] if user == name || user == uid => {
                Some((Some(name), number(uid)?, number(gid)?, home))
            }
            _ => None,
        });
        let (name, uid, mut gid, home) = listed
            .or_else(|| Some((None, number(user)?, 0, "/")))
            .ok_or_else(|| AgentError::NoUser(user.into()))?;

        let mut groups = rows(groups)
            .filter_map(|row| Some((row[0], number(row.get(2)?)?, row.get(3).copied())));
        if !group.is_empty() {
            gid = number(group)
                .or_else(|| groups.find_map(|(name, gid, _)| (name == group).then_some(gid)))
                .ok_or_else(|| AgentError::NoGroup(group.into()))?;
        }
        let is_member = |members: &str| {
            group.is_empty() && members.split(',').any(|member| Some(member) == name)
        };
        let others =
            groups.filter(|&(_, other, members)| other != gid && members.is_some_and(is_member));
        let groups = [gid]
            .into_iter()
            .chain(others.map(|(_, gid, _)| gid))
            .collect();
        Ok(Self {
            uid,
            gid,
            groups,
            home: home.into(),
        })
    }
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table
        .trim_start_matches('\u{feff}')
        .lines()
        .map(|line| line.trim().split(':').collect())
}

/// Parses a user or group ID. To the kernel, the highest number means "no change".
fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_and_groups_go_by_name_or_number() {
        let passwd = "junk\n\nann:x:1000:100::/home/ann:/bin/sh\n";
        let groups = "users:x:100:ann\r\nstaff:x:50:bob,ann\r\nbare:x:51\r\nempty:x:52:\r\n";
        let find = |wanted| User::find_in(passwd, groups, wanted);
        let user = |uid, groups: &[u32], home: &str| User {
            uid,
            gid: groups[0],
            groups: groups.into(),
            home: home.into(),
        };
        assert_eq!(find("ann").unwrap(), user(1000, &[100, 50], "/home/ann"));
        assert_eq!(find("1000:7").unwrap(), user(1000, &[7], "/home/ann"));
        assert_eq!(find("ann:bare").unwrap(), user(1000, &[51], "/home/ann"));
        assert_eq!(find("42").unwrap(), user(42, &[0], "/"));
        assert!(matches!(find("bob"), Err(AgentError::NoUser(_))));
        assert!(matches!(find("4294967295"), Err(AgentError::NoUser(_))));
        assert!(matches!(find("ann:wheel"), Err(AgentError::NoGroup(_))));
    }
}
