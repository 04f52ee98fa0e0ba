//! What a confined process may ask of its broker.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use reprise_fs::{Existing, folder_of};
use serde::{Deserialize, Serialize};

use crate::output::is_part_of;

/// Paths are `OsString`s, which need not be UTF-8 to be sent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// These are the operations of [`reprise_fs::Folders`]. The staged file comes with `Publish`.
    Create(OsString, Existing),
    Add(OsString, Existing),
    Stage(OsString),
    Publish(OsString, Existing),
    Remove(OsString),
    Open(OsString),
    /// Its standard streams come with it. The answer is a pipe that will carry its status.
    Run(Vec<OsString>),
    /// Keep only what is also among these.
    Narrow(Grants),
}

/// A path must be spelled as it is here. Each comes with the most that may be done to a file that exists.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    pub files: HashMap<OsString, Existing>,
    /// Files may be made directly in these, and not read back.
    pub folders: HashMap<OsString, Existing>,
    /// A recording whose numbered parts count among the files.
    pub parts: Option<(OsString, Existing)>,
    pub programs: Vec<Vec<OsString>>,
}

impl Grants {
    pub fn allow(&self, request: &Request) -> bool {
        match request {
            Request::Create(path, existing)
            | Request::Add(path, existing)
            | Request::Publish(path, existing) => {
                self.file(path.as_ref()).max(self.in_folder(path.as_ref())) >= Some(*existing)
            }
            Request::Stage(folder) => {
                let mut files = self.files.keys().chain(self.parts.iter().map(|(path, _)| path));
                self.folders.contains_key(folder) || files.any(|file| folder_of(file.as_ref()) == folder)
            }
            Request::Remove(path) => self.file(path.as_ref()) == Some(Existing::Replace),
            Request::Open(path) => self.file(path.as_ref()).is_some(),
            Request::Run(words) => self.programs.contains(words),
            Request::Narrow(_) => true,
        }
    }

    pub fn narrow(&mut self, to: &Self) {
        self.files.retain(|path, _| to.files.contains_key(path));
        self.folders.retain(|path, _| to.folders.contains_key(path));
        self.parts.take_if(|_| to.parts.is_none());
        self.programs.retain(|words| to.programs.contains(words));
    }

    fn file(&self, path: &Path) -> Option<Existing> {
        let part = || self.parts.as_ref().filter(|(whole, _)| is_part_of(path, whole.as_ref()));
        self.files.get(path.as_os_str()).or_else(|| part().map(|(_, existing)| existing)).copied()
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
            folders: [("shelf".into(), Keep)].into(),
            parts: Some(("game.trace".into(), Keep)),
            programs: vec![vec!["gdb".into(), "-q".into()]],
        }
    }

    #[test]
    fn only_what_was_named_is_allowed() {
        let create = |path: &str, existing| Request::Create(path.into(), existing);
        let allowed = [
            create("out/new", Keep),
            create("old", Replace),
            create("shelf/0001-file", Keep),
            create("game.0012.trace", Keep),
            Request::Stage("out".into()),
            Request::Stage(".".into()),
            Request::Open("old".into()),
            Request::Remove("old".into()),
            Request::Run(vec!["gdb".into(), "-q".into()]),
        ];
        let refused = [
            create("out/new", Replace),
            create("out/other", Keep),
            create("shelf/0001-file", Replace),
            create("shelf/..", Keep),
            create("shelf/../other", Keep),
            create("shelf/deeper/file", Keep),
            create("game.trace", Keep),
            create("other/game.0012.trace", Keep),
            Request::Stage("/etc".into()),
            Request::Open("shelf/0001-file".into()),
            Request::Remove("out/new".into()),
            Request::Run(vec!["gdb".into()]),
        ];
        allowed.iter().for_each(|request| assert!(grants().allow(request), "{request:?}"));
        refused.iter().for_each(|request| assert!(!grants().allow(request), "{request:?}"));
    }

    #[test]
    fn narrowing_never_widens() {
        let mut narrowed = grants();
        narrowed.narrow(&Grants {
            files: [("out/new".into(), Replace), ("more".into(), Keep)].into(),
            ..Grants::default()
        });
        assert_eq!(narrowed.files, [("out/new".into(), Keep)].into());
        assert!(narrowed.folders.is_empty() && narrowed.parts.is_none() && narrowed.programs.is_empty());
    }
}
