//! How to go on after a deviation.

use std::collections::BTreeMap;
use std::path::Path;

use reprise_anomaly::behavior::model::{Cause, Kind, Method};

use crate::{Diagnosis, Evidence, Request};

/// A resource is not trusted from this chance of compromise on.
const DISTRUST: f64 = 0.5;

pub struct Choice<'a> {
    pub method: &'a Method,
    /// The chance that all it needs is sound, once files have been restored.
    pub success: f64,
    pub net_benefit: f64,
    pub is_chosen: bool,
}

pub struct Plan<'a> {
    /// The position to go back to.
    pub at: u64,
    /// Each resource's name, its good copy, and its path in the guest.
    pub restore: Vec<(&'a str, &'a Path, &'a str)>,
    /// By goal, the best first.
    pub choices: Vec<Choice<'a>>,
    pub restart: Option<&'a str>,
    pub dropped: Option<&'a Request>,
    /// In the order in which they came.
    pub requests: Vec<&'a Request>,
}

impl<'a> Plan<'a> {
    pub fn new(diagnosis: &Diagnosis<'a>, evidence: &'a Evidence) -> Result<Self, String> {
        let deviation = evidence
            .deviation
            .as_ref()
            .ok_or("it follows its model, so there is nothing to recover from")?;
        let model = diagnosis.reasoner.model;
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

        // A request is not to blame if all that may have made it do harm is mended or avoided.
        let needs = |cause, chosen| {
            choices
                .iter()
                .any(|it| it.method.needs.contains(&cause) && it.is_chosen == chosen)
        };
        let is_mended =
            |&cause: &usize| is_restored(cause) || needs(cause, false) && !needs(cause, true);
        let offending = evidence.request_behind(deviation);
        let dropped =
            offending.filter(|_| distrusted.is_empty() || !distrusted.iter().all(is_mended));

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
        // A connection cannot be taken up in its middle.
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

fn choose<'a>(diagnosis: &Diagnosis<'a>, is_restored: &dyn Fn(usize) -> bool) -> Vec<Choice<'a>> {
    let mut goals = BTreeMap::<_, Vec<_>>::new();
    for method in &diagnosis.reasoner.model.methods {
        let success =
            diagnosis.soundness(method.needs.iter().copied().filter(|&it| !is_restored(it)));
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
