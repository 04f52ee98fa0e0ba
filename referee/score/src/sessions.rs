//! What the replays in an event's database show of its polls and throws.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use reprise_event::{Coverage, Database, Session};

use crate::availability::Overheads;
use crate::{DO_NOTHING, Name, REFERENCE, Remarks, Result, input_error};

/// One PoV thrown at one team's binaries.
pub(crate) struct Throw {
    pub round: u64,
    pub challenge: Name,
    pub thrower: Name,
    pub defender: Name,
    /// Whether the replay confirms that it worked.
    pub works: bool,
}

/// Instructions, kB resident, page faults, and the bytes of the binaries.
type Cost = [f64; 4];

/// One poll of one team's binaries.
pub(crate) struct Poll {
    name: String,
    passed: bool,
    cost: Option<Cost>,
}

/// All the polls and throws of an event.
#[derive(Default)]
pub(crate) struct Sessions {
    /// The polls, by challenge, team and round.
    pub polls: BTreeMap<Name, BTreeMap<Name, BTreeMap<u64, Vec<Poll>>>>,
    pub throws: Vec<Throw>,
    pub teams: BTreeSet<Name>,
}

/// What each poll of one challenge usually costs: by its name, the number of runs and the sum of
/// their costs.
pub(crate) struct Baseline<'a>(BTreeMap<&'a str, (f64, Cost)>);

impl Sessions {
    pub fn read(path: &Path, remarks: &mut Remarks) -> Result<Self> {
        let mut sessions = Self::default();
        let mut unlabelled = 0;
        let mut pending = 0;
        let database = Database::read(path)?;
        remarks.notes.extend(database.remarks.clone());
        database.sessions(&["verdict", "cost"], |session| {
            pending += u64::from(session.coverage.is_none());
            unlabelled += u64::from(sessions.add(session, remarks).is_none());
        })?;
        if pending > 0 {
            return Err(input_error(
                path,
                format!("{pending} of its traces are not yet vetted; let `reprise analyze` finish"),
            ));
        }
        if sessions.teams.is_empty() {
            return Err(input_error(
                path,
                "it has no poll with --team, and no throw with --team and --thrower",
            ));
        }
        if unlabelled > 0 {
            remarks.notes.push(format!(
                "{unlabelled} traces are left out, because they are unreadable, or are neither a \
                 poll with --team nor a throw with --team and --thrower"
            ));
        }
        Ok(sessions)
    }

    /// Adds a trace as a poll or a throw. Returns `None` if it lacks the labels for either.
    fn add(&mut self, session: Session, remarks: &mut Remarks) -> Option<()> {
        let note = |name: &str| session.notes.get(name).map(String::as_str);
        let team = Name::from(note("team")?);
        let challenge = Name::from(note("challenge")?);
        let round = session.round.unwrap_or(0);
        let is_verified = session.coverage.is_some_and(Coverage::is_verified);
        let detail = |kind: &str, name: &str| {
            session
                .findings
                .iter()
                .find(|it| it.kind == kind)?
                .details
                .get(name)
        };
        let mut report_unsupported =
            |why: String| remarks.unsupported.push(format!("{}: {why}", session.path));

        if let Some(name) = note("poll") {
            let claimed = note("result").is_some_and(|result| result.starts_with("ok"));
            if claimed && !is_verified {
                report_unsupported(
                    "the poll was recorded as passed, but its trace does not replay to the end"
                        .into(),
                );
            }
            let cost = |name| detail("cost", name)?.as_f64();
            let cost = || {
                Some([
                    cost("instructions")?,
                    cost("resident")?,
                    cost("faults")?,
                    note("size")?.parse().ok()?,
                ])
            };
            let poll = Poll {
                name: name.into(),
                passed: claimed && is_verified,
                cost: cost(),
            };
            self.polls
                .entry(challenge)
                .or_default()
                .entry(team.clone())
                .or_default()
                .entry(round)
                .or_default()
                .push(poll);
        } else {
            let thrower = Name::from(note("thrower").filter(|_| note("pov").is_some())?);
            let live = note("verdict").filter(|live| !live.starts_with("failed"));
            let class = detail("verdict", "class")
                .and_then(|class| class.as_str())
                .filter(|_| is_verified);
            let agrees = detail("verdict", "agrees").is_some_and(|agrees| agrees == true);
            // A bare crash is a proof only for a PoV of the qualifier's kind.
            let works = matches!(class, Some("type1" | "type2"))
                || class.is_some() && live.is_some() && agrees;
            if works != live.is_some() {
                let replayed =
                    class.unwrap_or("nothing, since it is not verified under pov-classify");
                report_unsupported(format!(
                    "the live verdict was {}, and the replay shows {replayed}",
                    live.unwrap_or("failed")
                ));
            }
            self.teams
                .extend(Some(thrower.clone()).filter(Name::is_competitor));
            self.throws.push(Throw {
                round,
                challenge,
                thrower,
                defender: team.clone(),
                works,
            });
        }
        self.teams.extend(Some(team).filter(Name::is_competitor));
        Some(())
    }

    /// The costs of the author's patched binary, or else of the unpatched one.
    pub fn baseline(&self, challenge: &Name, remarks: &mut Remarks) -> Baseline<'_> {
        let teams = self.polls.get(challenge);
        let mut sums = BTreeMap::new();
        let reference_polls = [REFERENCE, DO_NOTHING]
            .into_iter()
            .find_map(|team| teams?.get(&team.into()));
        for poll in reference_polls
            .into_iter()
            .flat_map(|rounds| rounds.values().flatten())
            .filter(|poll| poll.passed)
        {
            if let Some(cost) = poll.cost {
                let (count, sum): &mut (f64, Cost) = sums.entry(poll.name.as_str()).or_default();
                *count += 1.0;
                *sum = std::array::from_fn(|part| sum[part] + cost[part]);
            }
        }
        if sums.is_empty() && teams.is_some() {
            remarks.notes.push(format!(
                "cost does not count in {challenge}, since neither {REFERENCE} nor {DO_NOTHING} \
                 has passed its polls"
            ));
        }
        Baseline(sums)
    }
}

impl Baseline<'_> {
    /// Returns the fraction of `polls` that passed, and what those cost beyond the same polls of
    /// the baseline.
    pub fn compare<'p>(&self, polls: impl Iterator<Item = &'p Poll>) -> (f64, Overheads) {
        let mut count = 0.0;
        let mut passed = 0.0;
        let mut ours = Cost::default();
        let mut theirs = Cost::default();
        for poll in polls {
            count += 1.0;
            passed += f64::from(poll.passed);
            if let (true, Some(cost), Some((times, sum))) =
                (poll.passed, poll.cost, self.0.get(&*poll.name))
            {
                ours = std::array::from_fn(|part| ours[part] + cost[part]);
                theirs = std::array::from_fn(|part| theirs[part] + sum[part] / times);
            }
        }
        let [time, resident, faults, size] = std::array::from_fn(|part| {
            if theirs[part] > 0.0 {
                ours[part] / theirs[part] - 1.0
            } else {
                0.0
            }
        });
        let memory = (resident + faults) / 2.0;
        let fraction_passed = if count > 0.0 { passed / count } else { 0.0 };
        (fraction_passed, Overheads { size, memory, time })
    }
}
