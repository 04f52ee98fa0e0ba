//! Choosing the one image to run, among an archive's tags, platforms and attestations.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::json::{ImageConfig, Manifest, Platform, Saved};
use super::layout::Layout;
use super::read_json;
use crate::rootfs::Problem;
use crate::rootfs::tree::Tree;

const MAX_IMAGES: usize = 1000;

pub struct Image {
    pub config: ImageConfig,
    /// Their paths, lowest first.
    pub layers: Vec<String>,
}

/// The images found so far.
#[derive(Default)]
struct Candidates {
    /// The best that the guest can run, by the path of their configuration, with their tags.
    runnable: BTreeMap<String, (Option<String>, Vec<String>)>,
    rank: Option<Rank>,
    foreign: BTreeSet<String>,
    /// A manifest or configuration that is listed and not there. Docker saves only what it has pulled.
    absent: Option<String>,
}

/// How well an image would do. The lowest is best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// None of its layers is there. If only some are missing, it is damaged and no other replaces it.
    was_not_pulled: bool,
    platform: u8,
}

pub fn select(files: &Tree) -> Result<Image, Problem> {
    let mut candidates = Candidates::default();
    let layout = Layout::of(files)?;
    if let Some(layout) = layout {
        candidates.walk(files, layout)?;
    }
    // Newer Docker writes both. Only its index has all platforms, but that may lack untagged
    // images.
    let may_be_dockers = layout != Some(Layout::Dir) && files.open("manifest.json")?.is_some();
    if candidates.runnable.is_empty() && may_be_dockers {
        candidates.docker(files)?;
    }

    let Candidates {
        mut runnable,
        foreign,
        absent,
        ..
    } = candidates;
    if runnable.len() > 1 {
        return Err(Problem::Several(list(
            runnable
                .into_iter()
                .map(|(path, (tag, _))| tag.unwrap_or(path)),
        )));
    }
    match (runnable.pop_first(), absent) {
        (Some((path, (_, layers))), _) => Ok(Image {
            config: read_json(files, &path)?,
            layers,
        }),
        _ if !foreign.is_empty() => Err(Problem::Foreign(list(foreign.into_iter()))),
        (None, Some(path)) => Err(Problem::Missing.within(&path)),
        (None, None) => Err(Problem::damaged("it lists no image")),
    }
}

impl Candidates {
    fn docker(&mut self, files: &Tree) -> Result<(), Problem> {
        for image in read_json::<Vec<Saved>>(files, "manifest.json")?
            .into_iter()
            .take(MAX_IMAGES)
        {
            let tag = image.repo_tags.into_iter().flatten().next();
            self.add(files, image.config, tag, image.layers.unwrap_or_default())?;
        }
        Ok(())
    }

    /// Adds every image that the layout's indexes lead to.
    fn walk(&mut self, files: &Tree, layout: Layout) -> Result<(), Problem> {
        let mut pending = vec![(layout.top().to_owned(), None)];
        let mut seen = HashSet::new();
        while let Some((path, tag)) = pending.pop() {
            let manifest: Manifest = read_json(files, &path)?;
            for listed in manifest.manifests.iter().flatten() {
                let path = layout.manifest(&listed.digest);
                let runs = listed
                    .platform
                    .as_ref()
                    .is_none_or(|platform| platform.rank().is_some());
                match files.open(&path)? {
                    None if runs => self.absent = Some(path),
                    None => {}
                    Some(_) if !runs => listed
                        .platform
                        .iter()
                        .for_each(|platform| self.reject(platform)),
                    Some(_) if seen.insert(listed.digest.clone()) => {
                        pending.push((path, listed.tag().or(tag.clone())))
                    }
                    Some(_) => {}
                }
            }
            if seen.len() > MAX_IMAGES {
                return Err(Problem::Several(format!("over {MAX_IMAGES}")));
            }
            if let Some((config, layers)) = manifest.image() {
                let layers = layers.into_iter().map(|layer| layout.blob(layer));
                self.add(files, layout.blob(config), tag, layers.collect())?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        files: &Tree,
        config: String,
        tag: Option<String>,
        layers: Vec<String>,
    ) -> Result<(), Problem> {
        if files.open(&config)?.is_none() {
            self.absent = Some(config);
            return Ok(());
        }
        let platform = read_json::<ImageConfig>(files, &config)?.platform;
        let is_absent = |path: &String| matches!(files.open(path), Ok(None));
        let rank = platform.rank().map(|platform| Rank {
            was_not_pulled: !layers.is_empty() && layers.iter().all(is_absent),
            platform,
        });
        match rank {
            None => self.reject(&platform),
            Some(rank) if self.rank.is_some_and(|best| best < rank) => {}
            rank => {
                if std::mem::replace(&mut self.rank, rank) != rank {
                    self.runnable.clear();
                }
                self.runnable.insert(config, (tag, layers));
            }
        }
        Ok(())
    }

    fn reject(&mut self, platform: &Platform) {
        // An attestation passes for an image on the platform unknown/unknown.
        if platform.os != "unknown" {
            self.foreign.insert(platform.name());
        }
    }
}

fn list(names: impl Iterator<Item = String>) -> String {
    names
        .take(8)
        .map(|name| format!("{name:.100}"))
        .collect::<Vec<_>>()
        .join(", ")
}
