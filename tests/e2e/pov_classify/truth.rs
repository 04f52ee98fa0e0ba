//! Where a toy's bug is, by its source's comments, the compiler's line table and objdump.

use std::fs;
use std::io::Write;

use serde_json::Value;

use crate::support::decree::build;
use crate::support::service::client;

pub struct Toy {
    pub path: String,
    /// The symbols, and then the code with the numbers of its lines.
    listing: String,
}

impl Toy {
    pub fn new(name: &str) -> Self {
        Self::at(build(
            &format!("tests/guests/toys/{name}.c"),
            &["-gdwarf-4"],
        ))
    }

    pub fn patched(name: &str) -> String {
        build(&format!("tests/guests/toys/{name}.c"), &["-DPATCHED"])
    }

    pub fn at(path: String) -> Self {
        let mut contents = fs::read(&path).unwrap();
        let mut elf = tempfile::NamedTempFile::new().unwrap();
        contents[1..4].copy_from_slice(b"ELF");
        elf.write_all(&contents).unwrap();
        let words = [
            "-tdl",
            "-Mintel",
            "--no-show-raw-insn",
            elf.path().to_str().unwrap(),
        ];
        Self {
            path,
            listing: client("objdump", &words).text(),
        }
    }

    /// The addresses and instructions of the line that ends with this comment.
    fn line(&self, comment: &str) -> impl Iterator<Item = (u64, &str)> {
        let mut is_marked = false;
        self.listing.lines().filter_map(move |line| {
            if let Some((path, number)) = line
                .split_once(':')
                .filter(|_| line.contains(".c:") || line.contains(".h:"))
            {
                let number: usize = number.split(' ').next().unwrap().parse().unwrap();
                is_marked = fs::read_to_string(path)
                    .unwrap()
                    .lines()
                    .nth(number - 1)
                    .unwrap()
                    .ends_with(comment);
            }
            line.trim()
                .split_once(":\t")
                .filter(|_| is_marked)
                .map(|(address, text)| (hex(address), text))
        })
    }

    /// The last instruction there that begins so.
    pub fn instruction(&self, comment: &str, start: &str) -> u64 {
        let begins = |text: &str| {
            text.split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .starts_with(start)
        };
        self.line(comment)
            .filter(|(_, text)| begins(text))
            .last()
            .unwrap()
            .0
    }

    /// How far below the saved frame pointer the buffer of that line is.
    pub fn depth(&self, comment: &str) -> usize {
        let depths = self.line(comment).filter_map(|(_, text)| {
            text.split_once("[ebp")?
                .1
                .split_once("-0x")?
                .1
                .split_once(']')
        });
        depths.map(|(depth, _)| hex(depth)).max().unwrap() as usize
    }

    pub fn symbol(&self, name: &str) -> u64 {
        let line = self
            .listing
            .lines()
            .find(|line| line.split_whitespace().last() == Some(name))
            .unwrap();
        hex(line.split(' ').next().unwrap())
    }
}

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).unwrap()
}

/// What the pass said.
pub struct Said(pub Vec<Value>);

impl Said {
    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0
            .iter()
            .filter(|finding| finding["kind"] == kind)
            .collect()
    }

    #[track_caller]
    pub fn one(&self, kind: &str) -> &Value {
        let [finding] = self.all(kind)[..] else {
            panic!("not one {kind} in {:#?}", self.0)
        };
        finding
    }

    #[track_caller]
    pub fn track(&self, of: &str) -> &Value {
        self.all("track")
            .into_iter()
            .find(|track| track["of"] == of)
            .unwrap()
    }
}

/// The first and last of each run of a finding's input, which must all be of one connection.
#[track_caller]
pub fn offsets(finding: &Value) -> Vec<[usize; 2]> {
    match &finding["inputs"].as_array().unwrap()[..] {
        [] => Vec::new(),
        [only] => serde_json::from_value(only["offsets"].clone()).unwrap(),
        _ => panic!("{finding}"),
    }
}
