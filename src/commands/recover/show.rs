//! Printing a plan.

use reprise_recovery::{Choice, Diagnosis, Plan};
use serde_json::{Value, json};

use crate::commands::diagnose::Case;
use crate::text;

pub fn show(case: &Case, diagnosis: &Diagnosis, plan: &Plan, as_json: bool) {
    if as_json {
        let mut object = case.to_json(diagnosis);
        object["plan"] = to_json(plan);
        return text::print(&text::json(&object));
    }
    case.print(diagnosis);
    let mut steps = vec![format!("go back to instruction {}", plan.at)];
    steps.extend(
        plan.restore
            .iter()
            .map(|(_, good, path)| format!("restore {path} from {}", good.display())),
    );
    steps.extend(plan.choices.iter().map(|Choice { method, success, net_benefit, is_chosen }| {
        let verb = if *is_chosen { "choose" } else { "pass over" };
        format!(
            "to {}, {verb} `{}`: it succeeds with {success:.3}, for a net benefit of {net_benefit:.1}",
            method.goal, method.name
        )
    }));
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
    text::print("\nThe plan:");
    steps
        .iter()
        .for_each(|step| text::print(&format!("  {}", text::line(step))));
}

fn to_json(plan: &Plan) -> Value {
    let methods = plan.choices.iter().map(|Choice { method, success, net_benefit, is_chosen }| {
        json!({ "goal": method.goal, "method": method.name, "success": success, "net_benefit": net_benefit, "chosen": is_chosen })
    });
    json!({
        "at": plan.at,
        "restore": Value::from_iter(plan.restore.iter().map(|&(name, ..)| name)),
        "methods": Value::from_iter(methods),
        "commands": Value::from_iter(plan.commands()),
        "dropped": plan.dropped.map(|request| request.session),
        "requests": Value::from_iter(plan.requests.iter().map(|request| request.session)),
    })
}
