//! What one thread did, in little memory: a hash for each chapter, and on a second reading one
//! chapter in full.

use std::hash::BuildHasher;

use reprise_pass::WaitStatus;
use rustc_hash::FxBuildHasher;

use super::code::Site;

const CHAPTER: u64 = 1 << 14;

#[derive(Clone, Copy, Debug)]
pub enum Deed {
    Jump(Site),
    /// With its error.
    Call(&'static str, Option<i32>),
    End(WaitStatus),
}

#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub at: u64,
    pub pc: u64,
    pub site: Site,
    pub deed: Deed,
    /// All of it that must be the same in both runs.
    pub gist: u64,
}

#[derive(Default)]
pub struct History {
    count: u64,
    /// Each with the position of its first mark.
    chapters: Vec<(u64, u64)>,
    pub wanted: Option<usize>,
    pub marks: Vec<Mark>,
}

pub fn gist(of: impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(of)
}

impl History {
    #[inline]
    pub fn add(&mut self, mark: Mark) {
        if self.count.is_multiple_of(CHAPTER) {
            self.chapters.push((0, mark.at));
        }
        let last = self.chapters.len() - 1;
        let (hash, _) = &mut self.chapters[last];
        *hash = (*hash ^ *hash >> 29)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .wrapping_add(mark.gist | 1 << 63);
        self.count += 1;
        if self.wanted == Some(last) {
            self.marks.push(mark);
        }
    }

    /// The first chapter that differs, and about when that is.
    pub fn parts_from(&self, other: &Self) -> Option<(usize, u64)> {
        let hash = |of: &Self, chapter: usize| of.chapters.get(chapter).map(|&(hash, _)| hash);
        let chapter = (0..self.chapters.len().max(other.chapters.len()))
            .find(|&it| hash(self, it) != hash(other, it))?;
        Some((
            chapter,
            self.chapters.get(chapter).map_or(u64::MAX, |&(_, at)| at),
        ))
    }

    /// The first marks of the wanted chapters that differ. A history that stops short has none.
    pub fn first_difference([one, other]: [&Self; 2]) -> Option<[Option<&Mark>; 2]> {
        let pairs = (0..one.marks.len().max(other.marks.len()))
            .map(|place| [one, other].map(|it| it.marks.get(place)));
        pairs
            .into_iter()
            .find(|[one, other]| one.map(|mark| mark.gist) != other.map(|mark| mark.gist))
    }
}
