//! A model: what a program is meant to do, and what could make it do otherwise.

mod compile;
pub(crate) mod expression;
mod paths;
mod rule;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use expression::Expression;
pub use paths::Paths;
pub(crate) use paths::{HEX, NUMBER, WORD};
pub use rule::Action;
pub(crate) use rule::{REFUSED, Rule, Rules, STARTUP};

use super::observer::Deed;

pub(crate) const FILE_MIB: u64 = 1;

#[derive(Debug)]
pub struct Model {
    /// Its path in the guest.
    pub program: Paths,
    pub restart: Option<String>,
    /// The first is the whole program, and the rest lie within it.
    pub components: Vec<Component>,
    /// The service's other programs.
    pub(crate) companions: Vec<Companion>,
    pub(crate) data: Vec<Data>,
    /// Attacks and resources.
    pub causes: Vec<Cause>,
    pub methods: Vec<Method>,
    /// Each with a line that names it.
    pub(crate) symbols: BTreeMap<String, usize>,
    /// The functions and system calls that it speaks of.
    pub(crate) functions: BTreeSet<String>,
    pub(crate) system_calls: BTreeSet<String>,
    /// The prohibitions that no event can match, each with its line.
    pub(crate) idle_prohibitions: Vec<(Action, usize)>,
}

/// A `[[peer]]`, which is followed whoever starts it, or a `[[child]]`, which the service starts.
#[derive(Debug)]
pub(crate) struct Companion {
    pub program: Paths,
    pub is_peer: bool,
    pub allow: Rules,
    pub prohibit: Rules,
}

/// A part of the program, with what it may do while it runs.
#[derive(Debug)]
pub struct Component {
    pub name: String,
    pub line: usize,
    pub(crate) within: Option<usize>,
    pub(crate) entry: Option<Action>,
    /// Without one, it ends as its entry returns.
    pub(crate) exit: Option<Action>,
    /// It must follow one of these, where `None` is the start of the component that it lies within.
    pub(crate) after: Vec<Option<usize>>,
    pub(crate) before: Checks,
    pub(crate) afterwards: Checks,
    pub(crate) allow: Rules,
    pub(crate) prohibit: Rules,
    /// Causes, each with the chance that it misbehaves if that one is compromised.
    pub uses: Vec<(usize, f64)>,
}

/// What is worked out and then checked, as a component begins or ends.
#[derive(Debug)]
pub(crate) struct Checks {
    pub ports: Vec<(String, Expression)>,
    pub conditions: Vec<(String, Expression)>,
}

#[derive(Debug)]
pub(crate) struct Data {
    pub name: String,
    pub at: Expression,
    /// Without one, `at` is a symbol, which has its own.
    pub size: Option<u64>,
    /// It is watched once this component has ended, or else from the start.
    pub after: Option<usize>,
    pub writers: Vec<usize>,
}

/// What a resource is.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Program,
    Library,
    File,
    Memory,
}

/// An attack or a resource that could make the program misbehave.
#[derive(Debug)]
pub struct Cause {
    pub name: String,
    pub line: usize,
    /// An attack has none.
    pub kind: Option<Kind>,
    /// The chance that it comes about with no cause in the model.
    pub prior: f64,
    pub path: Option<Paths>,
    /// A copy on the host, and the hash of that.
    pub good: Option<(PathBuf, String)>,
    pub(crate) good_size: Option<u64>,
    pub compromises: Vec<(usize, f64)>,
}

/// One way for the service to reach a goal, which `recover` may choose.
#[derive(Debug)]
pub struct Method {
    pub name: String,
    pub goal: String,
    pub benefit: f64,
    pub cost: f64,
    pub failure_cost: f64,
    pub needs: Vec<usize>,
    /// A command that has the guest use it.
    pub select: Option<String>,
}

impl Model {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = reprise_base::text(path, FILE_MIB).map_err(|error| error.to_string())?;
        Self::parse(&text, path.parent().unwrap_or(path))
    }

    /// Good copies are looked for from `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let file = toml::from_str(text).map_err(|error: toml::de::Error| {
            reprise_base::single_bracket_advice(text, error.message(), error.span())
                .unwrap_or_else(|| error.to_string())
        })?;
        compile::compile(file, text, folder)
    }

    /// The programs that are followed whoever starts them.
    pub(crate) fn servers(&self) -> impl Iterator<Item = &Paths> {
        let peers = self.companions.iter().filter(|it| it.is_peer);
        [&self.program]
            .into_iter()
            .chain(peers.map(|it| &it.program))
    }

    /// The first that speaks for this program, in a process that may be descended from the service.
    pub(crate) fn companion(&self, path: &str, is_descended: bool) -> Option<usize> {
        let fits = |it: &Companion| (it.is_peer || is_descended) && it.program.has(path);
        self.companions.iter().position(fits)
    }

    pub(crate) fn allows_somewhere(&self, deed: &Deed) -> bool {
        let of_components = self.components.iter().map(|it| &it.allow);
        let mut all = of_components.chain(self.companions.iter().map(|it| &it.allow));
        all.any(|rules| rules.covers(deed))
    }

    pub(crate) fn resource_with_copy(&self, path: &str) -> Option<&Cause> {
        let mut resources = self.causes.iter().filter(|it| it.good.is_some());
        resources.find(|it| it.path.as_ref().is_some_and(|paths| paths.has(path)))
    }
}
