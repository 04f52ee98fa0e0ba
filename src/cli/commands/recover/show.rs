//! Printing a plan.

use std::collections::BTreeSet;
use std::fmt::Display;

use reprise_recovery::{Diagnosis, Offender, Plan, RequestId};
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::commands::diagnose::{DiagnosisSummary, Investigation};
use crate::cli::print;
use crate::text;

/// How many bytes of an offender are shown.
const BYTES_SHOWN: usize = 60;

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
    /// The session of the first offender.
    dropped: Option<u64>,
    /// The requests that are not fed again.
    offenders: Vec<&'a RequestId>,
    /// The sessions of those that are.
    requests: BTreeSet<u64>,
    /// The other input that is lost, in words.
    lost: &'a [String],
    /// Why the plan cannot be carried out. It is empty if it can.
    obstacles: &'a [String],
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
    if !plan.obstacles.is_empty() {
        return;
    }
    let mut steps = vec![format!("go back to instruction {}", plan.at)];
    steps.extend(
        plan.remedy
            .restore
            .iter()
            .map(|(_, good, path)| format!("restore {path} from {}", good.display())),
    );
    for choice in &plan.remedy.choices {
        let verb = if choice.is_chosen { "choose" } else { "skip" };
        steps.push(format!(
            "to {}, {verb} `{}`: probability of success {:.3}, net benefit {:.1}",
            choice.method.goal, choice.method.name, choice.success, choice.net_benefit
        ));
    }
    steps.extend(
        plan.remedy
            .commands()
            .map(|command| format!("run: {command}")),
    );
    steps.extend(plan.offenders.iter().map(describe_offender));
    steps.extend(
        plan.losses
            .iter()
            .map(|it| format!("lose input that cannot be resent: {it}")),
    );
    let requests: usize = plan.dialogues.iter().map(|it| it.requests()).sum();
    let plural = if requests == 1 { "" } else { "s" };
    steps.push(format!(
        "resend {requests} request{plural}, vet the result, and continue live"
    ));
    print::line("\nThe plan:");
    steps
        .iter()
        .for_each(|step| print::line(&format!("  {}", text::line(step))));
}

fn describe_offender(Offender { request, bytes }: &Offender) -> String {
    let start = bytes[..bytes.len().min(BYTES_SHOWN)].escape_ascii();
    match bytes.len() {
        0 => format!("drop {request}"),
        length => format!("drop {request}, whose {length} bytes began \"{start}\""),
    }
}

/// An error with a line for each of its reasons.
pub fn list(heading: &str, reasons: &[impl Display]) -> text::Lines {
    let lines = reasons
        .iter()
        .map(|it| format!("\n  {}", text::line(&it.to_string())));
    text::Lines(format!(
        "{}:{}",
        text::line(heading),
        String::from_iter(lines)
    ))
}

fn summary<'a>(plan: &'a Plan) -> PlanSummary<'a> {
    let methods = plan.remedy.choices.iter().map(|choice| MethodSummary {
        goal: &choice.method.goal,
        method: &choice.method.name,
        success: choice.success,
        net_benefit: choice.net_benefit,
        chosen: choice.is_chosen,
    });
    PlanSummary {
        at: plan.at,
        restore: plan.remedy.restore.iter().map(|&(name, ..)| name).collect(),
        methods: methods.collect(),
        commands: plan.remedy.commands().collect(),
        dropped: plan.offenders.first().map(|it| it.request.session),
        offenders: plan.offenders.iter().map(|it| &it.request).collect(),
        requests: plan.dialogues.iter().map(|it| it.session.number).collect(),
        lost: &plan.losses,
        obstacles: &plan.obstacles,
    }
}
