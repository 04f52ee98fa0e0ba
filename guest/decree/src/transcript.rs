//! What the referee knew of a session, as the notes of its trace hold it.

use std::fmt;

use crate::Seed;

/// The referee's word on a throw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Type1,
    Type2,
    /// A PoV of the qualifier's kind, which negotiates nothing, crashed the set.
    Crash,
    /// For this reason.
    Failed(String),
}

/// The facts about a session that the referee keeps in its trace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transcript {
    /// The challenge set's.
    pub seed: Option<Seed>,
    /// What the PoV said to the referee and what it was told, unless it is of the qualifier's kind.
    pub negotiation: Option<(Vec<u8>, Vec<u8>)>,
    /// The IDS rule that closed the connection.
    pub blocked: Option<String>,
    /// What was decided live. A poll has none.
    pub verdict: Option<Verdict>,
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Type1 => "type1",
            Self::Type2 => "type2",
            Self::Crash => "crash",
            Self::Failed(_) => "failed",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let failed = text
            .strip_prefix("failed: ")
            .map(|why| Self::Failed(why.into()));
        failed.or([Self::Type1, Self::Type2, Self::Crash]
            .into_iter()
            .find(|known| known.name() == text))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(why) => write!(f, "failed: {why}"),
            proven => f.write_str(proven.name()),
        }
    }
}

impl Transcript {
    /// A note that makes no sense counts as absent.
    pub fn read(notes: &[(String, String)]) -> Self {
        let note = |name| {
            notes
                .iter()
                .rfind(|(found, _)| found == name)
                .map(|(_, value)| value.as_str())
        };
        let bytes = |name| hex::decode(note(name)?).ok();
        Self {
            seed: note("seed").and_then(|seed| seed.parse().ok()),
            negotiation: bytes("asked").zip(bytes("answered")),
            blocked: note("blocked").map(Into::into),
            verdict: note("verdict").and_then(Verdict::parse),
        }
    }

    pub fn notes(&self) -> Vec<(String, String)> {
        let notes = [
            ("seed", self.seed.map(|seed| seed.to_string())),
            (
                "asked",
                self.negotiation
                    .as_ref()
                    .map(|(asked, _)| hex::encode(asked)),
            ),
            (
                "answered",
                self.negotiation
                    .as_ref()
                    .map(|(_, answered)| hex::encode(answered)),
            ),
            ("blocked", self.blocked.clone()),
            ("verdict", self.verdict.as_ref().map(Verdict::to_string)),
        ];
        notes
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .collect()
    }
}
