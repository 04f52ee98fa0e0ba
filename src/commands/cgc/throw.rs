//! `reprise cgc throw`

use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_cgc::{End, Judgement, Pov, Registers, Setup, Throw, random_seed};
use reprise_decree::{Negotiation, REGISTERS, Seed, Verdict};
use reprise_store::Store;
use serde_json::{Map, Value, json};

use super::{Options, Trust, explain};
use crate::confine::Sandbox;
use crate::output::Output;
use crate::{Status, text};

#[derive(clap::Args)]
pub struct Args {
    /// The proof of vulnerability: a CGC executable, or XML of either year
    #[arg(long, value_name = "FILE")]
    pov: PathBuf,
    #[command(flatten)]
    output: Output,
    /// The seed of an executable PoV [default: a random one]
    #[arg(long, alias = "pov_seed", value_name = "HEX")]
    pov_seed: Option<Seed>,
    /// The seed of the values that a Type 1 PoV is given [default: a random one]
    #[arg(long, alias = "negotiate_seed", value_name = "HEX")]
    negotiate_seed: Option<Seed>,
    /// For the trace: the attacking team
    #[arg(long, value_name = "TEAM")]
    thrower: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: Options,
}

pub fn run(args: Args) -> Result<Status> {
    args.output.check(
        &args
            .session
            .inputs(std::slice::from_ref(&args.pov))
            .and_stdout_if(true),
    )?;
    let store = Store::open_default()?;
    let [pov_seed, negotiation_seed] =
        [args.pov_seed, args.negotiate_seed].map(|seed| seed.map_or_else(random_seed, Ok));
    let mut setup = args.session.setup(&store)?;
    let throw = Throw::load(&store, &args.pov, [pov_seed?, negotiation_seed?])?;
    if let Pov::Script(script) = &throw.pov {
        setup.seed = script.seed.map_or(setup.seed, Seed);
    }
    let name = &throw.file.name;
    setup
        .metadata
        .extend(args.thrower.map(|team| ("thrower".into(), team)));

    let mut sandbox = Sandbox::new(&store);
    sandbox.output(&args.output).images(
        setup
            .challenges
            .iter()
            .chain([&throw.file])
            .map(|file| file.archive),
    );
    let mut runner = args
        .session
        .host
        .venue(&store, Trust::Hostile, &mut sandbox)?
        .runner(&store);
    let trace = args.output.create().context("cannot start the trace")?;
    let judgement = runner.throw(&setup, &throw, Some(trace)).map_err(explain)?;
    if args.json {
        text::print(&text::json(&to_json(&setup, name, &judgement)));
    } else {
        print(&setup, name, &judgement);
    }
    Ok(if let Verdict::Failed(_) = judgement.verdict {
        Status::ALERT
    } else {
        Status::SUCCESS
    })
}

/// The first step of a script that went wrong.
fn failed_step(Judgement { steps, .. }: &Judgement) -> Option<String> {
    steps.0.iter().find_map(|step| match step {
        reprise_cgc::poll::Entry::Failed { text, line, .. } => Some(format!("line {line}: {text}")),
        _ => None,
    })
}

fn print(setup: &Setup, pov: &str, judgement: &Judgement) {
    let Judgement {
        verdict,
        negotiation,
        outcome,
        ..
    } = judgement;
    let verdict = match verdict {
        Verdict::Type1 => "Type 1: it controls a crash".into(),
        Verdict::Type2 => "Type 2: it knows part of the flag page".into(),
        Verdict::Crash => "crash: it proves a vulnerability by the qualifier's rules".into(),
        failed => failed.to_string(),
    };
    let mut rows = vec![("verdict", verdict)];
    rows.extend(negotiation.map(|negotiation| match negotiation {
        Negotiation::Type1 { ip_mask, register_mask, register, ip, value } => {
            let register = REGISTERS[usize::from(register)];
            (
                "agreed",
                format!(
                    "eip & {ip_mask:#010x} = {ip:#010x}, {register} & {register_mask:#010x} = {value:#010x}"
                ),
            )
        }
        Negotiation::Type2 { submitted } => ("submitted", format!("{:08x}", u32::from_be_bytes(submitted))),
    }));
    for (program, end) in setup.challenges.iter().zip(&outcome.ends) {
        rows.push(("challenge", format!("{} {end}", program.name)));
        rows.extend(registers(end).map(|registers| {
            (
                "",
                registers
                    .skip(1)
                    .map(|(name, value)| format!("{name}={value:08x}"))
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        }));
    }
    rows.extend(outcome.pov.map(|end| ("pov", format!("{pov} {end}"))));
    rows.extend(failed_step(judgement).map(|step| ("pov", format!("{pov}, {step}"))));
    rows.extend(
        outcome
            .alerts
            .iter()
            .map(|rule| ("ids alert", rule.clone())),
    );
    rows.extend(
        outcome
            .blocked
            .iter()
            .map(|rule| ("ids block", rule.clone())),
    );
    rows.push(("seed", setup.seed.to_string()));
    text::print_table(&rows);
}

/// Those of a crash, EIP first.
fn registers(end: &End) -> Option<impl Iterator<Item = (&'static str, u32)>> {
    let End::Killed(crash) = end else { return None };
    let Registers { eip, general } = crash.registers?;
    Some(
        [("eip", eip)]
            .into_iter()
            .chain(REGISTERS.into_iter().zip(general)),
    )
}

fn to_json(setup: &Setup, pov: &str, judgement: &Judgement) -> Value {
    let Judgement {
        verdict,
        negotiation,
        outcome,
        ..
    } = judgement;
    let program = |name: &str, end: &End| {
        let (ending, status, signal) = match end {
            End::Exited(status) => ("exited", Some(status), None),
            End::Killed(crash) => ("killed", None, Some(crash.signal_name())),
            End::TimedOut => ("timed-out", None, None),
            End::Stopped => ("stopped", None, None),
        };
        let registers = registers(end).map(|all| {
            all.map(|(name, value)| (name.into(), value.into()))
                .collect::<Map<_, _>>()
        });
        json!({ "name": name, "ending": ending, "status": status, "signal": signal, "registers": registers })
    };
    let negotiation = negotiation.map(|negotiation| match negotiation {
        Negotiation::Type1 {
            ip_mask,
            register_mask,
            register,
            ip,
            value,
        } => json!({
            "type": 1,
            "ip_mask": ip_mask,
            "ip": ip,
            "register": REGISTERS[usize::from(register)],
            "register_mask": register_mask,
            "value": value,
        }),
        Negotiation::Type2 { submitted } => {
            json!({ "type": 2, "submitted": format!("{:08x}", u32::from_be_bytes(submitted)) })
        }
    });
    json!({
        "verdict": verdict.name(),
        "reason": if let Verdict::Failed(why) = verdict { Some(why) } else { None },
        "negotiation": negotiation,
        "challenges": setup.challenges.iter().zip(&outcome.ends).map(|(of, end)| program(&of.name, end)).collect::<Value>(),
        "pov": outcome.pov.map(|end| program(pov, &end)),
        "failed_step": failed_step(judgement),
        "alerts": outcome.alerts,
        "blocked": outcome.blocked,
        "seed": setup.seed.to_string(),
    })
}
