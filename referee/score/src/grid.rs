//! One value for each team in each of some groups, with none missing and none twice.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::table::Table;
use crate::{Name, Result, input_error};

/// A value `V` for each team in each group `G`, such as a challenge.
pub struct Grid<G, V> {
    pub teams: Vec<Name>,
    /// For each group, the teams' values, in the order of `teams`.
    pub groups: BTreeMap<G, Vec<V>>,
}

/// A grid while it is being read. It keeps each value's line, for errors.
pub(crate) struct GridBuilder<G, V> {
    groups: BTreeMap<G, BTreeMap<Name, (u64, V)>>,
    /// For each team, its first line and its number of values.
    teams: BTreeMap<Name, (u64, usize)>,
}

impl<G: Ord + Display, V> GridBuilder<G, V> {
    pub fn new() -> Self {
        Self {
            groups: BTreeMap::new(),
            teams: BTreeMap::new(),
        }
    }

    /// Adds a value. Fails for a duplicate, or for a reserved name.
    pub fn add(&mut self, group: G, team: Name, line: u64, value: V) -> Result<(), String> {
        if !team.is_competitor() {
            return Err(format!("`{team}` is not a name that a team can have"));
        }
        let team = self.teams.entry(team).and_modify(|(_, count)| *count += 1);
        let name = team.key().clone();
        team.or_insert((line, 1));
        match self
            .groups
            .entry(group)
            .or_default()
            .insert(name.clone(), (line, value))
        {
            Some((first, _)) => Err(format!(
                "it is a duplicate: line {first} has team {name} there already"
            )),
            None => Ok(()),
        }
    }

    /// Completes the grid. If a value is missing, fails with a line near it and the reason.
    pub fn finish(self) -> Result<Grid<G, V>, (u64, String)> {
        // A misspelt name is the rarest.
        if let Some((team, &(line, count))) = self.teams.iter().min_by_key(|(_, (_, count))| *count)
            && let Some((group, others)) = self
                .groups
                .iter()
                .find(|(_, values)| !values.contains_key(team))
        {
            return Err(match others.values().next() {
                Some(&(near, _)) if count * 2 > self.groups.len() => {
                    (near, format!("team {team} is missing from {group}"))
                }
                _ => (
                    line,
                    format!("team {team} appears in few other places, and is missing from {group}"),
                ),
            });
        }
        let values = |(group, values): (G, BTreeMap<_, _>)| {
            (
                group,
                values.into_values().map(|(_, value)| value).collect(),
            )
        };
        Ok(Grid {
            teams: self.teams.into_keys().collect(),
            groups: self.groups.into_iter().map(values).collect(),
        })
    }

    /// Like [`finish`](Self::finish), with errors that name the table's file.
    pub fn finish_from(self, table: &Table) -> Result<Grid<G, V>> {
        if self.groups.is_empty() {
            return Err(input_error(table.path, "it has no rows"));
        }
        self.finish()
            .map_err(|(line, why)| table.input_error(line, why))
    }
}
