//! Writing PoVs in XML, and knowing where in the input each value goes.

use std::fmt::Write;

use super::truth::Toy;

pub const ALL: u32 = u32::MAX;

#[derive(Default)]
pub struct Script {
    /// None for a PoV of the qualifier's kind.
    claim: Option<String>,
    actions: String,
    sent: usize,
    /// The first and last offsets of the two values that a Type 1 PoV is given.
    pub ip: [usize; 2],
    pub register: [usize; 2],
}

impl Script {
    pub fn type1(register: &str, mask: u32) -> Self {
        let number = reprise_decree::REGISTERS
            .iter()
            .position(|&name| name == register)
            .unwrap();
        let masks =
            format!("<ipmask>{mask}</ipmask><regmask>{mask}</regmask><regnum>{number}</regnum>");
        Self {
            claim: Some(format!("<type1>{masks}</type1>")),
            ..Self::default()
        }
    }

    pub fn type2() -> Self {
        Self {
            claim: Some("<type2/>".into()),
            ..Self::default()
        }
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        write!(
            self.actions,
            "<write><data format=\"hex\">{digits}</data></write>"
        )
        .unwrap();
        Self {
            sent: self.sent + bytes.len(),
            ..self
        }
    }

    pub fn word(self, word: usize) -> Self {
        self.bytes(&(word as u32).to_le_bytes())
    }

    pub fn filler(self, length: usize) -> Self {
        self.bytes(&vec![b'A'; length])
    }

    /// Sends one of four bytes.
    pub fn variable(mut self, name: &str) -> Self {
        write!(self.actions, "<write><var>{name}</var></write>").unwrap();
        Self {
            sent: self.sent + 4,
            ..self
        }
    }

    pub fn ip(self) -> Self {
        Self {
            ip: [self.sent, self.sent + 3],
            ..self
        }
        .variable("TYPE1_IP")
    }

    pub fn register(self) -> Self {
        Self {
            register: [self.sent, self.sent + 3],
            ..self
        }
        .variable("TYPE1_REG")
    }

    /// A length, and as many bytes as reach from the buffer of this line over EBP and the return
    /// address.
    pub fn smash(self, toy: &Toy, comment: &str) -> Self {
        let depth = toy.depth(comment);
        self.word(depth + 8).filler(depth).register().ip()
    }

    /// Reads some bytes, and keeps the last four.
    pub fn read(mut self, length: usize, name: &str) -> Self {
        let assign = format!("<assign><var>{name}</var><slice begin=\"-4\"/></assign>");
        write!(
            self.actions,
            "<read><length>{length}</length>{assign}</read>"
        )
        .unwrap();
        self
    }

    pub fn action(self, action: &str) -> Self {
        Self {
            actions: self.actions + action,
            ..self
        }
    }

    /// What is written in a row then arrives at once.
    pub fn together(self) -> Self {
        Self {
            actions: self.actions.replace("</write><write>", ""),
            ..self
        }
    }

    pub fn xml(&self) -> String {
        let (root, claim) = match &self.claim {
            Some(claim) => ("cfepov", format!("<negotiate>{claim}</negotiate>")),
            None => ("pov", String::new()),
        };
        let submit = if claim.contains("type2") {
            "<submit><var>TYPE2_VALUE</var></submit>"
        } else {
            ""
        };
        format!(
            "<{root}><cbid>toy</cbid><replay>{claim}{}{submit}</replay></{root}>",
            self.actions
        )
    }
}
