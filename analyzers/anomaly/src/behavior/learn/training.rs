//! Gathering the notes of several traces, and choosing the service's programs among them.

use std::collections::{BTreeMap, BTreeSet};

use reprise_pass::Finding;

use super::draft::{Draft, Events, Growth, Rules};
use super::notes::{self, ProgramNotes};
use crate::behavior::observer::file_name;

const PROGRAMS_SHOWN: usize = 20;
/// Training is judged by its last traces that hold one part in so many of its connections.
const HELD_OUT: u64 = 5;

/// What the traces have shown so far.
#[derive(Default)]
pub struct Training {
    /// Each with the number of its trace. The indices in them are into this.
    programs: Vec<(usize, ProgramNotes)>,
    traces: usize,
}

impl Training {
    /// Takes any finding of [`LEARN`](super::LEARN), in order, and the number of its trace.
    pub fn learn(&mut self, trace: usize, finding: Finding) {
        let notes = serde_json::from_value::<ProgramNotes>(finding.details.into());
        let Some(mut notes) = notes.ok().filter(|_| finding.kind == notes::KIND) else {
            return;
        };
        let first = self.programs.len() - notes.index;
        notes.parent = notes.parent.map(|parent| first + parent);
        for used in notes.uses.values_mut() {
            used.occasion.0 = trace;
        }
        self.programs.push((trace, notes));
        self.traces = trace + 1;
    }

    /// The model of the programs that have these paths or names, or else of those that served.
    pub fn draft(&self, wanted: &[String]) -> Result<Draft, String> {
        let servers = match wanted {
            [] => self.servers()?,
            _ => (wanted.iter().map(|it| self.find(it))).collect::<Result<_, _>>()?,
        };
        let members = self.members(&servers);
        let rules_of = |traces: usize| {
            let mut events = Events::new();
            for (&(_, program), notes) in members.iter().zip(self.notes_before(traces)) {
                let Some(program) = program else { continue };
                let known = events.entry(program).or_default();
                for (event, &used) in &notes.uses {
                    known.entry(event).or_insert(used).merge(used);
                }
            }
            Rules::of(&events)
        };
        let rules = rules_of(self.traces);
        let mut connections = vec![0; self.traces];
        let mut longest = 0;
        for (&(trace, program), notes) in members.iter().zip(self.notes_before(self.traces)) {
            if program.is_some() {
                connections[trace] += notes.connections;
                longest = longest.max(notes.seconds[1].saturating_sub(notes.seconds[0]));
            }
        }
        let growth = first_held_out(&connections).map(|first| Growth {
            traces: [self.traces - first, self.traces],
            connections: [&connections[first..], &connections].map(|it| it.iter().sum()),
            longest,
            added: rules.beyond(&rules_of(first)),
        });
        Ok(Draft::new(&servers, rules, growth))
    }

    fn notes_before(&self, traces: usize) -> impl Iterator<Item = &ProgramNotes> {
        let earlier = self.programs.iter().take_while(move |it| it.0 < traces);
        earlier.map(|(_, notes)| notes)
    }

    /// For each of the programs: its trace, and the path that speaks for it if it is the service's.
    fn members<'a>(&'a self, servers: &[&str]) -> Vec<(usize, Option<&'a str>)> {
        let mut members: Vec<(usize, Option<&str>)> = Vec::new();
        for (trace, notes) in &self.programs {
            let path = match notes.parent.and_then(|parent| members[parent].1) {
                Some(_) => Some(notes.program.path()),
                None => notes.program.paths().find(|path| servers.contains(path)),
            };
            members.push((*trace, path));
        }
        members
    }

    /// The programs that accepted connections, or else those that listened, with those that had clients
    /// first. One that another of them always ran is merely its child.
    fn servers(&self) -> Result<Vec<&str>, String> {
        let all = || self.notes_before(self.traces);
        let has_accepted = all().any(|notes| notes.has_accepted);
        let listens = |event: &String| event.starts_with("listen ") && event != "listen 0";
        let serves = |notes: &&ProgramNotes| match has_accepted {
            true => notes.has_accepted,
            false => notes.uses.keys().any(listens),
        };
        let serving = Vec::from_iter(all().filter(serves).map(|it| it.program.path()));
        let members = self.members(&serving);
        let mut servers = Vec::new();
        let mut candidates = Vec::from_iter(all().filter(serves));
        candidates.sort_by_key(|notes| notes.connections == 0);
        for notes in candidates {
            let mut ancestors =
                std::iter::successors(notes.parent, |&it| self.programs[it].1.parent);
            let path = notes.program.path();
            let is_child = ancestors.any(|it| members[it].1.is_some_and(|other| other != path));
            if !is_child && !servers.contains(&path) {
                servers.push(path);
            }
        }
        match servers.is_empty() {
            true => Err(self.ask_for_program("no program accepted a connection")),
            false => Ok(servers),
        }
    }

    fn find(&self, wanted: &str) -> Result<&str, String> {
        let all = || self.notes_before(self.traces);
        let paths = all().flat_map(|notes| notes.program.paths());
        let mut found =
            BTreeSet::from_iter(paths.filter(|&it| [it, file_name(it)].contains(&wanted)));
        // It may have been run by a link.
        if found.is_empty() {
            let named = all().filter(|notes| notes.name == file_name(wanted));
            found.extend(named.map(|notes| notes.program.path()));
        }
        match Vec::from_iter(found)[..] {
            [path] => Ok(path),
            [] => Err(self.ask_for_program(&format!("no program named {wanted} ran"))),
            ref several => Err(format!(
                "several programs are called {wanted}; give --program one of {}",
                several.join(", ")
            )),
        }
    }

    /// Names the programs that did the most.
    fn ask_for_program(&self, why: &str) -> String {
        let mut events = BTreeMap::<_, usize>::new();
        for notes in self.notes_before(self.traces) {
            *events.entry(notes.program.path()).or_default() += notes.uses.len();
        }
        let mut paths = Vec::from_iter(events.keys().copied());
        paths.sort_by_key(|path| std::cmp::Reverse(events[path]));
        if paths.len() > PROGRAMS_SHOWN {
            paths.splice(PROGRAMS_SHOWN.., ["..."]);
        }
        let paths = paths.join(", ");
        format!("{why}; give --program the path of one of those that ran: {paths}")
    }
}

/// The first of the last traces by which training is judged, given the connections of each.
fn first_held_out(connections: &[u64]) -> Option<usize> {
    let all: u64 = connections.iter().sum();
    let is_enough = |&first: &usize| connections[first..].iter().sum::<u64>() * HELD_OUT >= all;
    (1..connections.len()).rfind(is_enough)
}
