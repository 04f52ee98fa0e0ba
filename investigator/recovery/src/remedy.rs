//! What is done about the resources that a diagnosis distrusts.
//!
//! Each that has a good copy is restored, and for each goal the method with the greatest expected
//! benefit is chosen.

use std::collections::BTreeMap;
use std::path::Path;

use reprise_anomaly::behavior::Model;
use reprise_anomaly::behavior::model::{Cause, Kind, Method};

use crate::deviation::Deviation;
use crate::evidence::FileUse;
use crate::{Diagnosis, Evidence};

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

/// The changes to make to the guest before any request is fed again.
#[derive(Default)]
pub struct Remedy<'a> {
    /// The files to restore: each resource's name, its good copy, and its path in the guest.
    pub restore: Vec<(&'a str, &'a Path, &'a str)>,
    /// All the methods, grouped by goal, with the best of each first.
    pub choices: Vec<Choice<'a>>,
    /// The command that restarts the service, if it has loaded a file that is restored.
    pub restart: Option<&'a str>,
    /// The first use of each file that is restored and was seen to differ.
    pub(crate) bad_uses: Vec<&'a FileUse>,
    /// Whether there are distrusted resources, and each is such a file or is avoided.
    is_complete: bool,
    /// The names of the components that use a distrusted resource.
    exposed: Vec<&'a str>,
}

impl<'a> Remedy<'a> {
    /// Fails if the model lacks a `restart` command that is needed.
    pub(crate) fn new(diagnosis: &Diagnosis<'a>, evidence: &'a Evidence) -> Result<Self, String> {
        if !diagnosis.is_weighed {
            return Ok(Self::default());
        }
        let Model {
            causes,
            components,
            restart,
            ..
        } = diagnosis.diagnoser.model;
        let distrusted = distrusted(diagnosis);
        let is_restored = |it: usize| distrusted.contains(&it) && copy(&causes[it]).is_some();
        let choices = choose(diagnosis, &is_restored);
        let needs = |cause, chosen| {
            let mut methods = choices.iter().filter(|it| it.is_chosen == chosen);
            methods.any(|it| it.method.needs.contains(&cause))
        };
        let is_avoided = |cause| needs(cause, false) && !needs(cause, true);
        let bad_use = |it: usize| {
            evidence
                .bad_use(&causes[it].name)
                .filter(|_| is_restored(it))
        };

        // Only a file of data that was read for a request is done with when that request is.
        let loaded = distrusted.iter().find(|&&it| {
            let is_code = causes[it].kind != Some(Kind::File);
            bad_use(it).is_some_and(|first| is_code || first.request.is_none())
        });
        let restart = loaded.map(|&it| {
            restart.as_deref().ok_or(format!(
                "the service has loaded `{}`, so the model needs a `restart` command",
                causes[it].name
            ))
        });
        let is_fixed = |&it: &usize| bad_use(it).is_some() || is_avoided(it);
        let exposed = components
            .iter()
            .filter(|it| it.uses.iter().any(|(cause, _)| distrusted.contains(cause)));
        Ok(Self {
            restore: Vec::from_iter(distrusted.iter().filter_map(|&it| copy(&causes[it]))),
            restart: restart.transpose()?,
            bad_uses: Vec::from_iter(distrusted.iter().filter_map(|&it| bad_use(it))),
            is_complete: !distrusted.is_empty() && distrusted.iter().all(is_fixed),
            exposed: Vec::from_iter(exposed.map(|it| it.name.as_str())),
            choices,
        })
    }

    /// Whether this deviation came of a resource that is restored or avoided, so that its request
    /// can be fed again.
    pub(crate) fn explains(&self, deviation: &Deviation) -> bool {
        self.is_complete
            && (!self.bad_uses.is_empty() || self.exposed.contains(&deviation.component.as_str()))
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

/// The likeliest resource, and any other that is likely.
fn distrusted(diagnosis: &Diagnosis) -> Vec<usize> {
    let causes = &diagnosis.diagnoser.model.causes;
    let chances = &diagnosis.chances;
    let resources = || (0..causes.len()).filter(|&it| causes[it].kind.is_some());
    let likeliest = resources().max_by(|&a, &b| chances[a].total_cmp(&chances[b]));
    Vec::from_iter(resources().filter(|&it| chances[it] >= DISTRUST || Some(it) == likeliest))
}

/// A resource's name, its good copy and its path in the guest, if it has both.
fn copy(cause: &Cause) -> Option<(&str, &Path, &str)> {
    let (good, _) = cause.good.as_ref()?;
    Some((&cause.name, good, cause.path.as_ref()?.text()))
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
