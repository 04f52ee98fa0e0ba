//! A contest as its traces show it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Contest, Set};
use crate::availability::in_final;
use crate::grid::Grid;
use crate::sessions::{Sessions, Throw};
use crate::{REFERENCE, Remarks, Result, input_error};

pub(super) fn read(path: &Path, remarks: &mut Remarks) -> Result<Contest> {
    let mut sessions = Sessions::read(path, remarks)?;
    sessions
        .throws
        .retain(|throw| throw.thrower.is_competitor() && throw.defender.text() != REFERENCE);
    let mut live = BTreeMap::<_, BTreeSet<u64>>::new();
    for (challenge, teams) in &sessions.polls {
        let rounds = teams
            .iter()
            .filter(|(team, _)| team.is_competitor())
            .flat_map(|(_, rounds)| rounds.keys());
        live.entry(challenge).or_default().extend(rounds);
    }
    sessions.throws.iter().for_each(|throw| {
        _ = live
            .entry(&throw.challenge)
            .or_default()
            .insert(throw.round)
    });

    let mut groups = BTreeMap::new();
    for (challenge, rounds) in live {
        let baseline = sessions.baseline(challenge, remarks);
        for round in rounds {
            let set = Set {
                round,
                challenge: challenge.clone(),
            };
            let polls = |team| sessions.polls.get(challenge)?.get(team)?.get(&round);
            let is_polled = sessions.teams.iter().any(|team| polls(team).is_some());
            if !is_polled {
                remarks.notes.push(format!(
                    "{set} was not polled, so every team counts as available"
                ));
            }
            let availability = |team| match polls(team) {
                Some(polls) => {
                    let (passed, overheads) = baseline.compare(polls.iter());
                    in_final(passed, overheads)
                }
                None if is_polled => {
                    remarks.notes.push(format!(
                        "team {team} has no polls of {set}, and counts as offline"
                    ));
                    0.0
                }
                None => 1.0,
            };
            let availabilities = sessions.teams.iter().map(availability).collect();
            groups.insert(set, availabilities);
        }
    }
    if groups.is_empty() {
        return Err(input_error(path, "no team was polled or threw at another"));
    }
    let mut contest = Contest::new(Grid {
        teams: sessions.teams.into_iter().collect(),
        groups,
    });
    for Throw {
        round,
        challenge,
        thrower,
        defender,
        works,
    } in sessions.throws
    {
        let set = Set { round, challenge };
        if let Err(why) = contest.add_throw(set.clone(), &thrower, &defender, works) {
            remarks.notes.push(format!(
                "a throw of team {thrower} at {set} is left out: {why}"
            ));
        }
    }
    Ok(contest)
}
