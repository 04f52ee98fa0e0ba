//! What happened when a poll was played, and how cb-replay would print it.

/// One line of a transcript. It can quote the poll's file, so it is not yet fit for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Passed(String),
    Failed {
        text: String,
        /// Where the action is in the poll's file.
        line: usize,
        /// What was expected, and what came.
        notes: Vec<String>,
    },
    /// The bytes of an action that has `echo`.
    Echo(String),
}

/// The steps of one play of a poll, in order.
#[derive(Clone, Debug, Default)]
pub struct Transcript(pub Vec<Entry>);

impl Transcript {
    pub fn passed(&self) -> usize {
        self.0
            .iter()
            .filter(|entry| matches!(entry, Entry::Passed(_)))
            .count()
    }

    pub fn failed(&self) -> usize {
        self.0
            .iter()
            .filter(|entry| matches!(entry, Entry::Failed { .. }))
            .count()
    }

    /// The steps as lines of the Test Anything Protocol, numbered from 1.
    pub fn tap(&self, echo: bool) -> Vec<String> {
        let mut lines = Vec::new();
        let mut steps = 0;
        for entry in &self.0 {
            steps += usize::from(!matches!(entry, Entry::Echo(_)));
            match entry {
                Entry::Passed(text) => lines.push(format!("ok {steps} - {text}")),
                Entry::Failed { text, line, notes } => {
                    lines.push(format!("not ok {steps} - {text}"));
                    lines.push(format!("# at line {line}"));
                    lines.extend(notes.iter().map(|note| format!("# {note}")));
                }
                Entry::Echo(text) => lines.extend(echo.then(|| format!("# {text}"))),
            }
        }
        lines
    }
}
