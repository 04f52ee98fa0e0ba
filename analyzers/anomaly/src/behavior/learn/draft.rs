//! The rules that training comes to, and their text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::notes::{self, Use};
use super::{RISKY, names};
use crate::behavior::model::{FILE_MIB, Paths, REFUSED, STARTUP};
use crate::behavior::observer::is_library;

/// Of the rules that the last traces added, in the verdict on training.
const RULES_SHOWN: usize = 3;

/// The events of each of a service's programs, by its path.
pub type Events<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Use>>;

/// The rules for each program, by its pattern.
pub struct Rules(BTreeMap<String, BTreeSet<String>>);

impl Rules {
    pub fn of(events: &Events) -> Self {
        let mut objects = BTreeMap::new();
        for (event, &used) in events.values().flatten() {
            let (verb, object) = notes::split(event);
            if verb != "syscall " {
                objects.entry(object).or_insert(used).merge(used);
            }
        }
        let patterns = names::made_patterns(&objects);
        let pattern = |object| (patterns.get(object).cloned()).unwrap_or(Paths::escape(object));
        let mut rules = BTreeMap::<_, BTreeSet<_>>::new();
        for (program, events) in events {
            let own = rules.entry(pattern(program)).or_default();
            own.extend(rules_of_one(events, pattern));
        }
        // An interpreter must be allowed to run. By itself it may do nothing, rather than go unchecked.
        let runs = rules
            .values()
            .flatten()
            .filter_map(|it| it.strip_prefix("run "));
        for program in Vec::from_iter(runs.map(String::from)) {
            rules.entry(program).or_default();
        }
        Self(rules)
    }

    /// Those that `earlier` lacks.
    pub fn beyond(&self, earlier: &Self) -> Vec<String> {
        let none = BTreeSet::new();
        let added = self.0.iter().flat_map(|(program, rules)| {
            let known = earlier.0.get(program).unwrap_or(&none);
            Vec::from_iter(rules.difference(known).cloned())
        });
        added.collect()
    }
}

/// `pattern` gives the pattern that an object has in the whole service.
fn rules_of_one<'a>(
    events: &BTreeMap<&'a str, Use>,
    pattern: impl Fn(&'a str) -> String,
) -> BTreeSet<String> {
    // What is done with a file is kept apart, so that pages which are read do not become writable.
    let mut folders = BTreeMap::<_, BTreeMap<_, _>>::new();
    let mut rules = BTreeSet::new();
    for (event, &used) in events {
        let (verb, object) = notes::split(event);
        let pattern = pattern(object);
        if verb == "read " && used.is_at_startup && may_be_secret(object) {
            rules.insert(format!("{STARTUP}{verb}{pattern}"));
            continue;
        }
        let name = object.rsplit_once('/').map(|(_, name)| name);
        let folder = name.and_then(|name| pattern.strip_suffix(&Paths::escape(name)));
        match name.zip(folder).filter(|_| !verb.ends_with("run ")) {
            Some((name, folder)) => {
                let names = folders.entry(format!("{verb}{folder}")).or_default();
                names.entry(name).or_insert(used).merge(used);
            }
            None => _ = rules.insert(format!("{verb}{pattern}")),
        }
    }
    for (start, names) in folders {
        let found = names::found_patterns(&names);
        let wild = Vec::from_iter(found.iter().filter_map(|it| Paths::parse(it).ok()));
        let plain = names
            .keys()
            .filter(|it| !wild.iter().any(|paths| paths.has(it)));
        let endings = plain.map(|name| Paths::escape(name)).chain(found);
        rules.extend(endings.map(|ending| format!("{start}{ending}")));
    }
    let is_needed = |rule: &&String| {
        let bare = rule.strip_prefix(REFUSED).or(rule.strip_prefix(STARTUP));
        !bare.is_some_and(|it| rules.contains(it))
    };
    rules.iter().filter(is_needed).cloned().collect()
}

/// The system's files hold no settings of the service's, and it may turn to them at any time.
fn may_be_secret(path: &str) -> bool {
    let system = [
        "/dev/",
        "/proc/",
        "/sys/",
        "/usr/lib/",
        "/usr/share/zoneinfo",
    ];
    !system.iter().any(|it| path.starts_with(it)) && !is_library(path)
}

/// What the last traces of training added to those before them.
pub struct Growth {
    /// How many the last traces are or have, and how many there are in all.
    pub traces: [usize; 2],
    pub connections: [u64; 2],
    /// The most seconds for which one trace shows the service.
    pub longest: u64,
    pub added: Vec<String>,
}

/// A model that allows what the traces did.
pub struct Draft {
    /// The patterns of the programs that are followed whoever starts them.
    servers: Vec<String>,
    rules: Rules,
    growth: Option<Growth>,
}

impl Draft {
    pub(super) fn new(servers: &[&str], rules: Rules, growth: Option<Growth>) -> Self {
        let mut servers = Vec::from_iter(servers.iter().map(|path| Paths::escape(path)));
        servers.dedup();
        Self {
            servers,
            rules,
            growth,
        }
    }

    fn children(&self) -> impl Iterator<Item = &String> {
        self.rules.0.keys().filter(|it| !self.servers.contains(it))
    }

    /// What it covers. The paths in it are the guest's text.
    pub fn summary(&self) -> String {
        let rules: usize = self.rules.0.values().map(BTreeSet::len).sum();
        let servers = self.servers.join(" and ");
        let has_run = |program: &&String| !self.rules.0[*program].is_empty();
        match self.children().filter(has_run).count() {
            0 => format!("{rules} rules for {servers}"),
            1 => format!("{rules} rules for {servers}, and for 1 child"),
            count => format!("{rules} rules for {servers}, and for {count} children"),
        }
    }

    /// Says whether training has settled. The rules in it are the guest's text.
    pub fn verdict(&self) -> String {
        let Some(growth) = &self.growth else {
            return "cannot tell whether training has converged; add another trace with at least a \
                 fifth of the connections"
                .into();
        };
        let ([last, traces], [held, all]) = (growth.traces, growth.connections);
        let last = match last {
            1 => format!("the last of {traces} traces, with {held} of {all} connections,"),
            _ => format!("the last {last} of {traces} traces, with {held} of {all} connections,"),
        };
        if growth.added.is_empty() {
            return format!(
                "training has converged: {last} added no rule; no trace is longer than {} s, so \
                 tasks that run less often may be missing",
                growth.longest + 1,
            );
        }
        let shown = growth.added.iter().take(RULES_SHOWN);
        let shown = Vec::from_iter(shown.map(|rule| format!("`{rule}`"))).join(", ");
        let added = match growth.added.len() {
            ..=RULES_SHOWN => shown,
            count => format!("{count} rules, such as {shown}"),
        };
        format!("training has not converged: {last} added {added}; record more traces")
    }

    /// The model's file.
    pub fn text(&self) -> Result<String, String> {
        let mut text = String::from(
            "# A draft: it allows what the traces did. Add components, critical data and good \
             copies.\n",
        );
        let risky = RISKY.map(|name| format!("syscall {name}"));
        for (index, program) in self.servers.iter().chain(self.children()).enumerate() {
            let allowed = self.rules.0.get(program).into_iter().flatten();
            let program = quote(program);
            _ = match index {
                0 => writeln!(
                    text,
                    "program = {program}\n\n[[component]]\nname = \"service\""
                ),
                _ if index < self.servers.len() => {
                    writeln!(text, "\n[[peer]]\nprogram = {program}")
                }
                _ => writeln!(text, "\n[[child]]\nprogram = {program}"),
            };
            write_list("allow", allowed.clone(), &mut text);
            if index == 0 {
                let unused = risky
                    .iter()
                    .filter(|it| !allowed.clone().any(|rule| rule == *it));
                write_list("prohibit", unused, &mut text);
            }
        }
        if text.len() as u64 > FILE_MIB << 20 {
            return Err(format!(
                "the draft has more than the {FILE_MIB} MiB that a model may have"
            ));
        }
        Ok(text)
    }
}

fn write_list<'a>(key: &str, rules: impl Iterator<Item = &'a String>, text: &mut String) {
    let lines = String::from_iter(rules.map(|rule| format!("\n    {},", quote(rule))));
    let end = if lines.is_empty() { "" } else { "\n" };
    _ = writeln!(text, "{key} = [{lines}{end}]");
}

/// JSON's strings are TOML's, but for DEL.
fn quote(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    json.replace('\u{7f}', "\\u007f")
}
