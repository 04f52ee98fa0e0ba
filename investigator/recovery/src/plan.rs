//! How to go on after a deviation.
//!
//! A plan restores each distrusted resource that has a good copy, and chooses for each goal the
//! method with the greatest expected benefit. It then goes back to before the offending request,
//! and before any use of a file that it restores, and lists the requests to send again from there.

use std::collections::BTreeMap;
use std::path::Path;

use reprise_anomaly::behavior::model::{Cause, Kind, Method};

use crate::{Diagnosis, Evidence, Request};

/// A resource is distrusted if its chance of compromise is at least this.
const DISTRUST: f64 = 0.5;

/// One of the model's methods for a goal, and what it is worth.
pub struct Choice<'a> {
    pub method: &'a Method,
    /// The chance that nothing it needs is compromised, once files have been restored.
    pub success: f64,
    /// Its expected benefit, less its expected costs.
    pub net_benefit: f64,
    /// Whether it is the best method for its goal.
    pub is_chosen: bool,
}

/// The steps of a recovery.
pub struct Plan<'a> {
    /// The position to go back to.
    pub at: u64,
    /// The files to restore: each resource's name, its good copy, and its path in the guest.
    pub restore: Vec<(&'a str, &'a Path, &'a str)>,
    /// All the methods, grouped by goal, with the best of each first.
    pub choices: Vec<Choice<'a>>,
    /// The command that restarts the service, if it has loaded a file that is restored.
    pub restart: Option<&'a str>,
    /// The offending request, if it is not to be sent again.
    pub dropped: Option<&'a Request>,
    /// The requests to send again, in the order in which they came.
    pub requests: Vec<&'a Request>,
}

impl<'a> Plan<'a> {
    /// Fails if there is no deviation, or if the model lacks a `restart` command that is needed.
    pub fn new(diagnosis: &Diagnosis<'a>, evidence: &'a Evidence) -> Result<Self, String> {
        let deviation = evidence
            .deviation
            .as_ref()
            .ok_or("it follows its model, so there is nothing to recover from")?;
        let model = diagnosis.diagnoser.model;
        let chances = &diagnosis.chances;
        let resources = || (0..model.causes.len()).filter(|&it| model.causes[it].kind.is_some());
        let likeliest = resources().max_by(|&a, &b| chances[a].total_cmp(&chances[b]));
        let distrusted = Vec::from_iter(
            resources().filter(|&it| chances[it] >= DISTRUST || Some(it) == likeliest),
        );
        let copy = |cause: usize| {
            let Cause {
                name, good, path, ..
            } = &model.causes[cause];
            Some((
                name.as_str(),
                good.as_ref()?.0.as_path(),
                path.as_ref()?.text(),
            ))
        };
        let is_restored = |cause: usize| distrusted.contains(&cause) && copy(cause).is_some();
        let choices = choose(diagnosis, &is_restored);

        // The offending request is sent again only if every distrusted resource is restored or
        // avoided.
        let needs = |cause, chosen| {
            choices
                .iter()
                .any(|it| it.method.needs.contains(&cause) && it.is_chosen == chosen)
        };
        let is_fixed =
            |&cause: &usize| is_restored(cause) || needs(cause, false) && !needs(cause, true);
        let offending = evidence.request_behind(deviation);
        let dropped =
            offending.filter(|_| distrusted.is_empty() || !distrusted.iter().all(is_fixed));

        let mut at = offending.map_or(deviation.at.saturating_sub(1), |it| *it.span.start());
        let mut restart = None;
        for cause in distrusted
            .iter()
            .filter(|&&it| is_restored(it))
            .map(|&it| &model.causes[it])
        {
            let Some(Some(first_use)) = evidence.files.get(&cause.name) else {
                continue;
            };
            let is_code = cause.kind != Some(Kind::File);
            let behind = evidence.request_behind(first_use).filter(|_| !is_code);
            let later = evidence
                .requests
                .iter()
                .filter(|it| *it.span.end() > first_use.at)
                .map(|it| *it.span.start());
            at = behind
                .map(|it| *it.span.start())
                .into_iter()
                .chain(later)
                .fold(at, u64::min);
            if behind.is_none() {
                let lacks = || {
                    format!(
                        "the service has loaded `{}`, so the model needs a `restart` command",
                        cause.name
                    )
                };
                restart = Some(model.restart.as_deref().ok_or_else(lacks)?);
            }
        }
        let mut requests = Vec::from_iter(&evidence.requests);
        requests.sort_by_key(|request| request.session);
        // A connection cannot be resumed in its middle, so go back to its start.
        at = requests.iter().rev().fold(at, |at, it| {
            if it.span.contains(&at) {
                *it.span.start()
            } else {
                at
            }
        });
        // A service that starts again has lost all that it was told.
        let from = if restart.is_some() { 0 } else { at };
        requests.retain(|it| {
            *it.span.start() >= from && dropped.is_none_or(|dropped| dropped.session != it.session)
        });
        at = requests
            .first()
            .map_or(at, |first| at.min(*first.span.start()));
        Ok(Self {
            at,
            restore: distrusted.iter().filter_map(|&it| copy(it)).collect(),
            choices,
            restart,
            dropped,
            requests,
        })
    }

    /// The shell commands to run in the guest, once its files are restored.
    pub fn commands(&self) -> impl Iterator<Item = &'a str> {
        self.choices
            .iter()
            .filter(|it| it.is_chosen)
            .filter_map(|it| it.method.select.as_deref())
            .chain(self.restart)
    }
}

/// Rates each method, and marks the best for each goal.
fn choose<'a>(diagnosis: &Diagnosis<'a>, is_restored: &dyn Fn(usize) -> bool) -> Vec<Choice<'a>> {
    let mut goals = BTreeMap::<_, Vec<_>>::new();
    for method in &diagnosis.diagnoser.model.methods {
        let success = diagnosis
            .chance_uncompromised(method.needs.iter().copied().filter(|&it| !is_restored(it)));
        let net_benefit =
            success * method.benefit - method.cost - (1.0 - success) * method.failure_cost;
        goals.entry(&method.goal).or_default().push(Choice {
            method,
            success,
            net_benefit,
            is_chosen: false,
        });
    }
    for choices in goals.values_mut() {
        choices.sort_by(|a, b| b.net_benefit.total_cmp(&a.net_benefit));
        choices[0].is_chosen = true;
    }
    goals.into_values().flatten().collect()
}
