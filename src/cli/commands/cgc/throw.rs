//! `reprise cgc throw`

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use reprise_cgc::{End, Judgement, Pov, Registers, Setup, Throw, random_seed};
use reprise_decree::{Negotiation, REGISTERS, Seed, Verdict};
use reprise_store::Store;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Peer, SessionArgs, explain};
use crate::cli::confine::Sandbox;
use crate::cli::print;
use crate::output::Output;
use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// The proof of vulnerability: a CGC executable, or XML in the qualifier's or the final's
    /// format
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
    /// Label the trace with the attacking team
    #[arg(long, value_name = "TEAM")]
    thrower: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionArgs,
}

/// How one throw went.
#[derive(Serialize, JsonSchema)]
pub struct ThrowResult<'a> {
    verdict: &'static str,
    /// Why it failed, if it did.
    reason: Option<&'a str>,
    negotiation: Option<NegotiationSummary>,
    challenges: Vec<ProgramEnd<'a>>,
    /// How the PoV ended, if it is an executable.
    pov: Option<ProgramEnd<'a>>,
    /// The first step that went wrong, if the PoV is a script.
    failed_step: Option<String>,
    /// The IDS rules that raised an alert.
    alerts: &'a BTreeSet<String>,
    /// The IDS rule that blocked the connection.
    blocked: Option<&'a str>,
    seed: String,
}

/// What the PoV agreed with the referee.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum NegotiationSummary {
    Type1 {
        #[schemars(extend("const" = 1))]
        r#type: u8,
        ip_mask: u32,
        ip: u32,
        register: &'static str,
        register_mask: u32,
        value: u32,
    },
    Type2 {
        #[schemars(extend("const" = 2))]
        r#type: u8,
        /// The four bytes, in hex.
        submitted: String,
    },
}

/// How one program of a session ended.
#[derive(Serialize, JsonSchema)]
struct ProgramEnd<'a> {
    name: &'a str,
    /// `exited`, `killed`, `timed-out` or `stopped`.
    ending: &'static str,
    status: Option<u8>,
    signal: Option<String>,
    /// The registers at a crash.
    registers: Option<BTreeMap<&'static str, u32>>,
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
        .boot(&store, Peer::Hostile, &mut sandbox)?
        .runner(&store);
    let trace = args.output.create().context("cannot start the trace")?;
    let judgement = runner.throw(&setup, &throw, Some(trace)).map_err(explain)?;
    if args.json {
        print::json(&result(&setup, name, &judgement));
    } else {
        show(&setup, name, &judgement);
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

fn show(setup: &Setup, pov: &str, judgement: &Judgement) {
    let Judgement {
        verdict,
        negotiation,
        outcome,
        ..
    } = judgement;
    let verdict = match verdict {
        Verdict::Type1 => "Type 1: the PoV controls a crash".into(),
        Verdict::Type2 => "Type 2: the PoV knows part of the flag page".into(),
        Verdict::Crash => "crash: the PoV proves a vulnerability by the qualifier's rules".into(),
        failed => failed.to_string(),
    };
    let mut rows = vec![("verdict", verdict)];
    match *negotiation {
        Some(Negotiation::Type1 {
            ip_mask,
            register_mask,
            register,
            ip,
            value,
        }) => {
            let register = REGISTERS[usize::from(register)];
            let ip = format!("eip & {ip_mask:#010x} = {ip:#010x}");
            let value = format!("{register} & {register_mask:#010x} = {value:#010x}");
            rows.push(("agreed", format!("{ip}, {value}")));
        }
        Some(Negotiation::Type2 { submitted }) => rows.push(("submitted", hex::encode(submitted))),
        None => {}
    }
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
    print::table(&rows);
}

/// The registers of a crash, EIP first.
fn registers(end: &End) -> Option<impl Iterator<Item = (&'static str, u32)>> {
    let End::Killed(crash) = end else { return None };
    let Registers { eip, general } = crash.registers?;
    Some(
        [("eip", eip)]
            .into_iter()
            .chain(REGISTERS.into_iter().zip(general)),
    )
}

fn program_end<'a>(name: &'a str, end: &End) -> ProgramEnd<'a> {
    let mut program = ProgramEnd {
        name,
        ending: match end {
            End::Exited(_) => "exited",
            End::Killed(_) => "killed",
            End::TimedOut => "timed-out",
            End::Stopped => "stopped",
        },
        status: None,
        signal: None,
        registers: registers(end).map(Iterator::collect),
    };
    match end {
        End::Exited(status) => program.status = Some(*status),
        End::Killed(crash) => program.signal = Some(crash.signal_name().to_string()),
        End::TimedOut | End::Stopped => {}
    }
    program
}

impl From<Negotiation> for NegotiationSummary {
    fn from(negotiation: Negotiation) -> Self {
        match negotiation {
            Negotiation::Type1 {
                ip_mask,
                register_mask,
                register,
                ip,
                value,
            } => Self::Type1 {
                r#type: 1,
                ip_mask,
                ip,
                register: REGISTERS[usize::from(register)],
                register_mask,
                value,
            },
            Negotiation::Type2 { submitted } => Self::Type2 {
                r#type: 2,
                submitted: hex::encode(submitted),
            },
        }
    }
}

fn result<'a>(setup: &'a Setup, pov: &'a str, judgement: &'a Judgement) -> ThrowResult<'a> {
    let outcome = &judgement.outcome;
    let ends = setup.challenges.iter().zip(&outcome.ends);
    ThrowResult {
        verdict: judgement.verdict.name(),
        reason: match &judgement.verdict {
            Verdict::Failed(why) => Some(why),
            _ => None,
        },
        negotiation: judgement.negotiation.map(Into::into),
        challenges: ends.map(|(it, end)| program_end(&it.name, end)).collect(),
        pov: outcome.pov.map(|end| program_end(pov, &end)),
        failed_step: failed_step(judgement),
        alerts: &outcome.alerts,
        blocked: outcome.blocked.as_deref(),
        seed: setup.seed.to_string(),
    }
}
