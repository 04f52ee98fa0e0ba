//! Printing a plan.

use reprise_recovery::{Diagnosis, Plan};
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::commands::diagnose::{DiagnosisSummary, Investigation};
use crate::cli::print;
use crate::text;

/// A diagnosis, with the plan that follows from it.
#[derive(Serialize, JsonSchema)]
pub struct RecoverySummary<'a> {
    #[serde(flatten)]
    diagnosis: DiagnosisSummary,
    plan: PlanSummary<'a>,
}

#[derive(Serialize, JsonSchema)]
struct PlanSummary<'a> {
    /// The position to go back to.
    at: u64,
    /// The resources to restore.
    restore: Vec<&'a str>,
    methods: Vec<MethodSummary<'a>>,
    /// The shell commands to run in the guest.
    commands: Vec<&'a str>,
    /// The session that is not fed again.
    dropped: Option<u64>,
    /// The sessions that are.
    requests: Vec<u64>,
}

/// One way to reach a goal.
#[derive(Serialize, JsonSchema)]
struct MethodSummary<'a> {
    goal: &'a str,
    method: &'a str,
    /// The chance that all it needs is sound.
    success: f64,
    net_benefit: f64,
    chosen: bool,
}

pub fn show(investigation: &Investigation, diagnosis: &Diagnosis, plan: &Plan, as_json: bool) {
    if as_json {
        return print::json(&RecoverySummary {
            diagnosis: investigation.summary(diagnosis),
            plan: summary(plan),
        });
    }
    investigation.print(diagnosis);
    let mut steps = vec![format!("go back to instruction {}", plan.at)];
    steps.extend(
        plan.restore
            .iter()
            .map(|(_, good, path)| format!("restore {path} from {}", good.display())),
    );
    for choice in &plan.choices {
        let verb = if choice.is_chosen {
            "choose"
        } else {
            "pass over"
        };
        steps.push(format!(
            "to {}, {verb} `{}`: it succeeds with {:.3}, for a net benefit of {:.1}",
            choice.method.goal, choice.method.name, choice.success, choice.net_benefit
        ));
    }
    steps.extend(plan.commands().map(|command| format!("run: {command}")));
    steps.extend(plan.dropped.map(|it| {
        format!(
            "drop session {}, which began {:?}",
            it.session,
            String::from_utf8_lossy(&it.data[..it.data.len().min(60)])
        )
    }));
    steps.push(format!(
        "feed {} requests again, and go on live",
        plan.requests.len()
    ));
    print::line("\nThe plan:");
    steps
        .iter()
        .for_each(|step| print::line(&format!("  {}", text::line(step))));
}

fn summary<'a>(plan: &'a Plan) -> PlanSummary<'a> {
    let methods = plan.choices.iter().map(|choice| MethodSummary {
        goal: &choice.method.goal,
        method: &choice.method.name,
        success: choice.success,
        net_benefit: choice.net_benefit,
        chosen: choice.is_chosen,
    });
    PlanSummary {
        at: plan.at,
        restore: plan.restore.iter().map(|&(name, ..)| name).collect(),
        methods: methods.collect(),
        commands: plan.commands().collect(),
        dropped: plan.dropped.map(|request| request.session),
        requests: plan.requests.iter().map(|it| it.session).collect(),
    }
}
