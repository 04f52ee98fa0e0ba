//! A contest as DARPA published it: a `score_data.json` for each round.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use walkdir::WalkDir;

use super::{Claim, Contest, Set, Subject};
use crate::grid::GridBuilder;
use crate::{Name, Remarks, Result, ScoreError, input_error, table};

const BUNDLE: &str = "score_data.json";

/// The ID of a team or a challenge, which may be a number or a string.
#[derive(Deserialize)]
struct Id(Value);

impl Id {
    fn name(&self) -> Name {
        self.0
            .as_str()
            .map_or_else(|| self.0.to_string().as_str().into(), Name::from)
    }
}

/// The parts of a `score_data.json` that we use.
#[derive(Deserialize)]
struct Bundle {
    round: u64,
    /// The challenges' names, by their IDs.
    #[serde(default)]
    csid_map: HashMap<String, String>,
    #[serde(default)]
    rank: Vec<Standing>,
    teams: BTreeMap<String, Team>,
}

#[derive(Deserialize)]
struct Standing {
    team: Id,
    /// The team's points in all the rounds so far.
    score: f64,
}

#[derive(Deserialize)]
struct Team {
    scores: Vec<Factors>,
    /// Throws at this team.
    #[serde(default)]
    pov_results: BTreeMap<String, Throw>,
}

#[derive(Deserialize)]
struct Factors {
    csid: Id,
    availability: f64,
    security: Option<f64>,
    evaluation: Option<f64>,
}

#[derive(Deserialize)]
struct Throw {
    csid: Id,
    team: Id,
    result: Option<String>,
}

impl Bundle {
    fn set(&self, csid: &Id) -> Set {
        let csid = csid.name();
        Set {
            round: self.round,
            challenge: self
                .csid_map
                .get(csid.text())
                .map_or(csid, |name| name.as_str().into()),
        }
    }
}

/// Reads the bundles at or beneath these paths, and returns them by round.
fn find(paths: &[PathBuf]) -> Result<BTreeMap<u64, (PathBuf, Bundle)>> {
    let mut bundles = BTreeMap::new();
    for root in paths {
        let before = bundles.len();
        for entry in WalkDir::new(root).sort_by_file_name() {
            let entry = entry.map_err(|error| {
                input_error(
                    root,
                    error
                        .io_error()
                        .map_or(error.to_string(), ToString::to_string),
                )
            })?;
            let path = entry.path();
            if path.is_dir() || entry.depth() > 0 && entry.file_name() != BUNDLE {
                continue;
            }
            let is_not = |error| {
                input_error(
                    path,
                    format!(
                        "it is not a {BUNDLE}: {error}; give a directory, or --db for a database"
                    ),
                )
            };
            let mut bundle: Bundle = serde_json::from_str(&table::read(path)?).map_err(is_not)?;
            for team in bundle.teams.values_mut() {
                team.pov_results
                    .retain(|_, throw| throw.result.as_deref() == Some("success"));
            }
            if let Some((other, Bundle { round, .. })) =
                bundles.insert(bundle.round, (path.to_owned(), bundle))
            {
                return Err(input_error(
                    path,
                    format!(
                        "it is a duplicate: {} has round {round} already",
                        other.display()
                    ),
                ));
            }
        }
        if bundles.len() == before {
            return Err(input_error(
                root,
                format!(
                    "it holds neither {} nor any {BUNDLE}",
                    super::folder::AVAILABILITY
                ),
            ));
        }
    }
    Ok(bundles)
}

pub(super) fn read(paths: &[PathBuf], remarks: &mut Remarks) -> Result<Contest> {
    let bundles = find(paths)?;
    let mut builder = GridBuilder::new();
    let mut claims = Vec::new();
    for (&round, (path, bundle)) in &bundles {
        for (team, Team { scores, .. }) in &bundle.teams {
            for &Factors {
                ref csid,
                availability,
                security,
                evaluation,
            } in scores
            {
                let set = bundle.set(csid);
                let team = Name::from(team.as_str());
                let wrong = |why| input_error(path, format!("team {team} has {why} for {set}"));
                if !(0.0..=1.0).contains(&availability) {
                    return Err(wrong("an availability that is not from 0 to 1"));
                }
                builder
                    .add(set.clone(), team.clone(), round, availability)
                    .map_err(|_| wrong("a duplicate score"))?;
                let factors = [
                    (Subject::Security(set.clone()), security),
                    (Subject::Evaluation(set), evaluation),
                ];
                claims.extend(factors.into_iter().filter_map(|(about, value)| {
                    Some(Claim {
                        source: path.display().to_string(),
                        team: team.clone(),
                        about,
                        value: value?,
                    })
                }));
            }
        }
    }
    let availability = builder
        .finish()
        .map_err(|(round, why)| input_error(&bundles[&round].0, why))?;
    if availability.groups.is_empty() {
        return Err(ScoreError::Input(
            "no team has a score in those bundles".into(),
        ));
    }
    let mut contest = Contest {
        claims,
        ..Contest::new(availability)
    };
    for (&round, (path, bundle)) in &bundles {
        for (defender, Team { pov_results, .. }) in &bundle.teams {
            for (seed, Throw { csid, team, .. }) in pov_results {
                let added = contest.add_throw(
                    bundle.set(csid),
                    &team.name(),
                    &defender.as_str().into(),
                    true,
                );
                added.map_err(|why| input_error(path, format!("the throw {seed}: {why}")))?;
            }
        }
        let before = round
            .checked_sub(1)
            .map_or(Some(&[][..]), |last| Some(&bundles.get(&last)?.1.rank));
        let Some(before) = before else {
            remarks.notes.push(format!(
                "the points of round {round} are not checked, since the one before is absent"
            ));
            continue;
        };
        let before = BTreeMap::from_iter(
            before
                .iter()
                .map(|standing| (standing.team.name(), standing.score)),
        );
        for Standing { team, score } in &bundle.rank {
            let source = path.display().to_string();
            let team = team.name();
            if contest.availability.teams.binary_search(&team).is_err() {
                return Err(input_error(
                    path,
                    format!("it ranks team {team}, which is unknown"),
                ));
            }
            let value = score - before.get(&team).unwrap_or(&0.0);
            contest.claims.push(Claim {
                source,
                team,
                about: Subject::Round(round),
                value,
            });
        }
    }
    Ok(contest)
}
