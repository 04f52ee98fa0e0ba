//! A path or a glob that the user gives, and the files that it matches.

use std::path::Path;

use glob::{MatchOptions, Pattern};

use crate::structures::Target;
use crate::{Fault, Memory, limit};

limit!(
    static MATCHED = "glob-paths",
    1 << 18,
    "paths that one glob matches as the trace begins",
    "further paths are found only when the guest uses them",
);

/// As in a shell, no wildcard stands for a slash.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileGlob {
    pub given: String,
    /// The names before the first wildcard, as they were given and with their links followed.
    stem: String,
    resolved_stem: String,
    /// The names from there on.
    rest: Vec<Pattern>,
    /// The names on the way to the stem. It leads to the same place until one of those changes.
    names: Vec<String>,
}

/// What a lookup found at a path.
pub struct Found<'a> {
    pub path: String,
    pub target: Result<Option<Target<'a>>, Fault>,
}

impl FileGlob {
    pub fn parse(text: &str) -> Result<Self, String> {
        let path = crate::guest_path(text)?;
        let names = Vec::from_iter(path.iter().skip(1).filter_map(|name| name.to_str()));
        let is_plain = |name: &&&str| !name.contains(['*', '?', '[']);
        let (stem, rest) = names.split_at(names.iter().take_while(is_plain).count());
        if rest.contains(&"**") {
            return Err("`**` is not supported; give one glob for each depth".into());
        }
        let stem = format!("/{}", stem.join("/"));
        let rest = rest.iter().map(|name| Pattern::new(name));
        Ok(Self {
            given: text.into(),
            resolved_stem: stem.clone(),
            stem,
            rest: rest.collect::<Result<_, _>>().map_err(|error| error.msg)?,
            names: Vec::new(),
        })
    }

    /// Whether it has a wildcard.
    pub fn is_pattern(&self) -> bool {
        !self.rest.is_empty()
    }

    /// Whether a path that ends in this name may match. It is quicker than finding the path.
    pub fn may_end_in(&self, name: &str) -> bool {
        match self.rest.last() {
            Some(last) => last.as_str() == name || last.matches_with(name, OPTIONS),
            None => self.stems().any(|stem| stem.ends_with(name)),
        }
    }

    pub fn matches(&self, path: &str) -> bool {
        let is_below = |stem: &Path| {
            let Ok(below) = Path::new(path).strip_prefix(stem) else {
                return false;
            };
            let names = Vec::from_iter(below.iter().filter_map(|name| name.to_str()));
            let mut pairs = names.iter().zip(&self.rest);
            names.len() == self.rest.len() && pairs.all(|(name, it)| it.matches_with(name, OPTIONS))
        };
        Path::new(path) == Path::new(&self.given) || self.stems().any(is_below)
    }

    fn stems(&self) -> impl Iterator<Item = &Path> {
        [&self.stem, &self.resolved_stem].into_iter().map(Path::new)
    }

    /// Whether a file that takes this name may change what the path matches, other than by being
    /// a match itself.
    pub fn passes_through(&self, name: &str) -> bool {
        let folders = &self.rest[..self.rest.len().saturating_sub(1)];
        self.names.iter().any(|known| known == name)
            || folders.iter().any(|it| it.matches_with(name, OPTIONS))
    }

    /// Looks up all that it matches now.
    pub fn expand<'a>(&mut self, memory: &'a Memory<'a>) -> Vec<Found<'a>> {
        let lookup = memory.look_up(&self.stem);
        self.names = lookup.names;
        self.resolved_stem.clone_from(&lookup.resolved);
        let mut found = vec![Found {
            path: lookup.resolved,
            target: lookup.target,
        }];
        for pattern in &self.rest {
            for folder in std::mem::take(&mut found) {
                let names = folder
                    .target
                    .and_then(|it| it.map(Target::names).transpose());
                let names = names.unwrap_or_else(|fault| {
                    found.push(Found {
                        path: folder.path.clone(),
                        target: Err(fault),
                    });
                    None
                });
                for name in names.into_iter().flatten() {
                    let is_match = pattern.as_str() == name || pattern.matches_with(&name, OPTIONS);
                    if is_match && MATCHED.allows(found.len() + 1) {
                        let lookup = memory.look_up(&format!("{}/{name}", folder.path));
                        found.push(Found {
                            path: lookup.resolved,
                            target: lookup.target,
                        });
                    }
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stays_within_one_name() {
        let path = FileGlob::parse("/srv/*/flag-[0-9]").unwrap();
        assert!(path.matches("/srv/a/flag-1") && path.may_end_in("flag-1"));
        assert!(path.matches("/srv/*/flag-[0-9]"));
        for other in [
            "/srv/a/b/flag-1",
            "/srv/flag-1",
            "/srv/a/flag-x",
            "/srv2/a/flag-1",
        ] {
            assert!(!path.matches(other), "{other}");
        }
    }
}
