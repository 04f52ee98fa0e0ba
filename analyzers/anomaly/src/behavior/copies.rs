//! Comparing the files that a service uses with the model's good copies.

use std::collections::HashSet;

use reprise_pass::structures::{Inode, Version};
use reprise_pass::{Fault, Finding, Severity};

use crate::behavior::details::ResourceDetails;
use crate::behavior::model::Cause;
use crate::behavior::observer::Actor;

/// With this many, all are forgotten, and each is compared again when it is next used.
const VERSIONS_CACHED: usize = 1 << 12;

/// The versions of files that have been compared.
#[derive(Default)]
pub struct Compared(HashSet<Version>);

impl Compared {
    /// Says how a file compares with the good copy of `resource`, unless that has been said.
    pub fn compare(
        &mut self,
        inode: Inode,
        path: &str,
        resource: &Cause,
        actor: Actor,
        at: u64,
    ) -> Result<Option<Finding>, Fault> {
        if self.0.len() == VERSIONS_CACHED {
            self.0.clear();
        }
        if !self.0.insert(inode.version()?) {
            return Ok(None);
        }
        let differs = differs(inode, resource)?;
        let (severity, how) = match differs {
            true => (Severity::Warning, "differs from"),
            false => (Severity::Info, "is the same as"),
        };
        let message = format!("{path} {how} its good copy");
        let finding = Finding::new("resource", severity, at, message);
        let finding = finding.of(Some(actor.task));
        let request = actor.work.request();
        Ok(Some(finding.with_details(ResourceDetails {
            resource: &resource.name,
            differs,
            session: request.map(|it| it.session),
            request: request.map(|it| it.at),
        })))
    }
}

/// A file of another size need not be read.
fn differs(inode: Inode, resource: &Cause) -> Result<bool, Fault> {
    let size = inode.size()?;
    if resource.good_size != Some(size) {
        return Ok(true);
    }
    let mut contents = vec![0; size as usize];
    inode.read(0, &mut contents)?;
    Ok(resource
        .good
        .as_ref()
        .is_some_and(|(_, hash)| *hash != blake3::hash(&contents).to_string()))
}
