//! What a confined process may ask of its broker.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::iter;
use std::path::{Path, PathBuf};

use reprise_base::fs::{Durability, Existing, folder_of};
use reprise_event::is_named_as_trace;
use serde::{Deserialize, Serialize};

use crate::output::is_part_of;

/// Paths are `OsString`s, which need not be UTF-8 to be sent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// These are the operations of [`reprise_base::fs::Folders`]. The staged file comes with
    /// `Publish`.
    Create(OsString, Existing),
    CreateFolder(OsString),
    Stage(OsString),
    Publish(OsString, Existing, Durability),
    Remove(OsString),
    Open(OsString),
    Walk(OsString),
    /// Its standard streams come with it. The answer is a pipe that will carry its status.
    Run(Vec<OsString>),
    /// Keep only what is also among these.
    Narrow(Grants),
}

/// The requests that the broker carries out. A request must spell a path as it is spelled here.
/// Each path says whether a file that exists there may be replaced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    pub files: HashMap<OsString, Existing>,
    /// Files may be made directly in these, and not read back.
    pub folders: HashMap<OsString, Existing>,
    /// A recording whose numbered parts count among the files.
    pub parts: Option<(OsString, Existing)>,
    /// Traces, and folders whose traces may be read, whenever they come and wherever links lead.
    pub inboxes: HashSet<OsString>,
    pub programs: Vec<Vec<OsString>>,
}

/// A path without doubled or final slashes.
pub fn normalized(path: &Path) -> OsString {
    PathBuf::from_iter(path.components()).into()
}

impl Grants {
    pub fn allow(&self, request: &Request) -> bool {
        match request {
            Request::Create(path, existing) | Request::Publish(path, existing, _) => {
                self.file(path.as_ref()).max(self.in_folder(path.as_ref())) >= Some(*existing)
            }
            Request::CreateFolder(folder) => self.folders.contains_key(folder),
            Request::Stage(folder) => {
                let mut files = self
                    .files
                    .keys()
                    .chain(self.parts.iter().map(|(path, _)| path));
                self.folders.contains_key(folder)
                    || files.any(|file| folder_of(file.as_ref()) == folder)
            }
            Request::Remove(path) => self.file(path.as_ref()) == Some(Existing::Replace),
            Request::Open(path) => {
                self.file(path.as_ref()).is_some() || self.is_in_inbox(path.as_ref())
            }
            Request::Walk(root) => self.inboxes.contains(&normalized(root.as_ref())),
            Request::Run(words) => self.programs.contains(words),
            Request::Narrow(_) => true,
        }
    }

    pub fn narrow(&mut self, to: &Self) {
        self.files.retain(|path, _| to.files.contains_key(path));
        self.folders.retain(|path, _| to.folders.contains_key(path));
        self.parts.take_if(|_| to.parts.is_none());
        self.inboxes.retain(|root| to.inboxes.contains(root));
        self.programs.retain(|words| to.programs.contains(words));
    }

    fn file(&self, path: &Path) -> Option<Existing> {
        let part = || {
            self.parts
                .as_ref()
                .filter(|(whole, _)| is_part_of(path, whole.as_ref()))
        };
        self.files
            .get(path.as_os_str())
            .or_else(|| part().map(|(_, existing)| existing))
            .copied()
    }

    fn is_in_inbox(&self, path: &Path) -> bool {
        // The climb stops at a `..`, which has no name.
        let folders = path
            .ancestors()
            .map_while(|inner| inner.file_name().and(inner.parent()));
        iter::once(path)
            .chain(folders.filter(|_| is_named_as_trace(path)))
            .any(|root| self.inboxes.contains(&normalized(root)))
    }

    fn in_folder(&self, path: &Path) -> Option<Existing> {
        // A path that ends in `..` has no name.
        path.file_name()?;
        self.folders.get(folder_of(path).as_os_str()).copied()
    }
}

#[cfg(test)]
mod tests {
    use Existing::{Keep, Replace};

    use super::*;

    fn grants() -> Grants {
        Grants {
            files: [("out/new".into(), Keep), ("old".into(), Replace)].into(),
            folders: [("files".into(), Keep)].into(),
            parts: Some(("game.trace".into(), Keep)),
            inboxes: [normalized("../event/".as_ref())].into(),
            programs: vec![vec!["gdb".into(), "-q".into()]],
        }
    }

    #[test]
    fn only_what_was_named_is_allowed() {
        let create = |path: &str, existing| Request::Create(path.into(), existing);
        let allowed = [
            create("out/new", Keep),
            create("old", Replace),
            create("files/0001-file", Keep),
            create("game.0012.trace", Keep),
            Request::Stage("out".into()),
            Request::Stage(".".into()),
            Request::Open("old".into()),
            Request::Remove("old".into()),
            Request::Walk("../event/".into()),
            Request::Open("../event/round/1.TRACE".into()),
            Request::Run(vec!["gdb".into(), "-q".into()]),
        ];
        let refused = [
            create("out/new", Replace),
            create("out/other", Keep),
            create("files/0001-file", Replace),
            create("files/..", Keep),
            create("files/../other", Keep),
            create("files/deeper/file", Keep),
            create("game.trace", Keep),
            create("other/game.0012.trace", Keep),
            Request::Stage("/etc".into()),
            Request::Open("files/0001-file".into()),
            Request::Remove("out/new".into()),
            Request::Walk("..".into()),
            Request::Open("../event/notes.txt".into()),
            Request::Open("../event/../other.trace".into()),
            Request::Run(vec!["gdb".into()]),
        ];
        allowed
            .iter()
            .for_each(|request| assert!(grants().allow(request), "{request:?}"));
        refused
            .iter()
            .for_each(|request| assert!(!grants().allow(request), "{request:?}"));
    }

    #[test]
    fn narrowing_never_widens() {
        let mut narrowed = grants();
        narrowed.narrow(&Grants {
            files: [("out/new".into(), Replace), ("more".into(), Keep)].into(),
            ..Grants::default()
        });
        assert_eq!(narrowed.files, [("out/new".into(), Keep)].into());
        assert!(
            narrowed.folders.is_empty() && narrowed.parts.is_none() && narrowed.programs.is_empty()
        );
    }
}
