//! The bytes to look for, as the user gives them.

use reprise_pass::Scope;

const LONGEST_NEEDLE: usize = 256;
const FILE_MIB: u64 = 1;
/// In a file, a line that begins so is in hexadecimal.
const HEX: &str = "hex:";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("needles")
    .args(["find", "find_hex", "find_file"])
    .required(true))]
pub struct Options {
    /// Look for this text. It may be repeated
    #[arg(long, value_name = "TEXT", value_parser = Needle::text)]
    find: Vec<Needle>,
    /// Look for these bytes, such as "7f 45 4c 46"
    #[arg(long, value_name = "HEX", value_parser = Needle::hex)]
    find_hex: Vec<Needle>,
    /// Look for each line of this file: text, or `hex:` and bytes
    #[arg(long, value_name = "FILE", value_parser = list)]
    find_file: Vec<List>,
    /// List this many matches for each string, process and instruction, and only count the rest
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub repeats: u64,
    #[command(flatten)]
    pub scope: Scope,
}

impl Options {
    pub fn needles(&self) -> Vec<Needle> {
        let listed = self.find_file.iter().flatten();
        let mut needles: Vec<_> = self
            .find
            .iter()
            .chain(&self.find_hex)
            .chain(listed)
            .cloned()
            .collect();
        needles.sort_by(|one, other| one.bytes.cmp(&other.bytes));
        needles.dedup_by(|one, other| one.bytes == other.bytes);
        needles
    }
}

#[derive(Clone)]
pub struct Needle {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// The needles of one file. It is an alias, since clap would take a `Vec` for many values.
type List = Vec<Needle>;

impl Needle {
    fn text(text: &str) -> Result<Self, String> {
        Self::new(text.into(), text.into())
    }

    fn hex(text: &str) -> Result<Self, String> {
        let digits: String = text
            .split_whitespace()
            .map(|word| word.trim_start_matches("0x"))
            .collect();
        let bytes = hex::decode(digits).map_err(|_| "give two hexadecimal digits for each byte")?;
        Self::new(format!("{HEX}{}", hex::encode(&bytes)), bytes)
    }

    fn new(name: String, bytes: Vec<u8>) -> Result<Self, String> {
        match bytes.len() {
            1..=LONGEST_NEEDLE => Ok(Self { name, bytes }),
            length => Err(format!("give 1 to {LONGEST_NEEDLE} bytes, not {length}")),
        }
    }
}

fn list(path: &str) -> Result<List, String> {
    let text =
        reprise_base::text(path, FILE_MIB).map_err(|error| format!("cannot read it: {error}"))?;
    let parse = |line: &str| match line.split_at_checked(HEX.len()) {
        _ if line.contains('\0') => Err("it has a zero byte; save the file as UTF-8".into()),
        Some((prefix, digits)) if prefix.eq_ignore_ascii_case(HEX) => Needle::hex(digits),
        _ => Needle::text(line),
    };
    let lines = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(str::trim);
    let needles: List = (lines.zip(1..).filter(|(line, _)| !line.is_empty()))
        .map(|(line, number)| parse(line).map_err(|why| format!("line {number}: {why}")))
        .collect::<Result<_, _>>()?;
    if needles.is_empty() {
        Err("it contains no search strings".into())
    } else {
        Ok(needles)
    }
}
