//! The `root-cause` finding, whatever the evidence for it was.

use reprise_pass::{Finding, Severity};

use super::details::{Flaw, HarmfulAccess, RootCause};
use super::provenance::Inputs;
use crate::site::{Code, Site};

/// What a `root-cause` finding says. Make one with [`Diagnosis::new`], and set what else is known.
pub struct Diagnosis {
    /// The instruction to blame. Its task is the program that misbehaved.
    pub site: Site,
    pub flaw: Flaw,
    /// What was seen. The message is `root cause: ` or `root cause unknown: `, and then this.
    pub facts: String,
    pub inputs: Inputs,
    /// The text of the instruction to blame.
    pub instruction: String,
    /// The load or the store, if that is not the instruction to blame.
    pub access: Option<(Code, String)>,
    /// The byte that matters, such as the first of a path or of a statement, or else zero.
    pub address: u64,
    /// The calls that led to it, outermost first.
    pub path: Vec<String>,
    pub is_certain: bool,
    pub is_cut: bool,
}

impl Diagnosis {
    /// It is certain, unless the flaw is unknown.
    pub fn new(site: Site, flaw: Flaw, facts: String, inputs: Inputs) -> Self {
        Self {
            site,
            flaw,
            facts,
            inputs,
            instruction: String::new(),
            access: None,
            address: 0,
            path: Vec::new(),
            is_certain: flaw != Flaw::Unknown,
            is_cut: false,
        }
    }

    /// `outcome` is `crash` or `leak`.
    pub fn finding(self, outcome: &str) -> Finding {
        let heading = match (self.flaw, self.is_certain) {
            (Flaw::Unknown, _) => "root cause unknown",
            (_, true) => "root cause",
            (_, false) => "likely root cause",
        };
        let (code, instruction) = self
            .access
            .unwrap_or_else(|| (self.site.code.clone(), self.instruction.clone()));
        let access = HarmfulAccess {
            pc: code.address.0,
            symbol: code.symbol(),
            instruction,
            address: self.address,
        };
        let message = format!("{heading}: {}", self.facts);
        self.site
            .finding("root-cause", Severity::Info, message)
            .with_details(RootCause {
                key: self.site.code.to_string(),
                flaw: self.flaw,
                program: self.site.program(),
                outcome,
                instruction: self.instruction,
                access,
                inputs: self.inputs.list(),
                path: self.path,
                certain: self.is_certain,
                cut: self.is_cut,
            })
    }
}
