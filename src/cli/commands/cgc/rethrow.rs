//! `reprise cgc rethrow`

use std::collections::{BTreeMap, HashSet};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use reprise_cgc::{Executable, Recorded, SessionRunner, load_rules};
use reprise_decree::Verdict;
use reprise_event::Database;
use reprise_score::DO_NOTHING;
use reprise_store::Store;
use schemars::JsonSchema;
use serde::Serialize;

use super::traces::Traces;
use super::{HostArgs, Peer, explain};
use crate::cli::commands::find_traces;
use crate::cli::confine::Sandbox;
use crate::cli::print;
use crate::cli::table::Table;
use crate::output::{Inputs, Output};
use crate::status::Status;
use crate::text;
use crate::trace::Trace;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("target").args(["cb", "directory"])
    .required(true).multiple(true)))]
pub struct Args {
    /// Traces of throws, or directories to search for them
    #[arg(value_name = "TRACE_OR_DIR", required_unless_present = "db")]
    throws: Vec<PathBuf>,
    /// Rethrow the throws that are in this results database
    #[arg(long, value_name = "FILE", conflicts_with = "throws")]
    db: Option<PathBuf>,
    /// The binaries to throw at, in order
    #[arg(long, value_name = "FILE", num_args = 1..)]
    cb: Vec<PathBuf>,
    /// The directory that holds the binaries. Without --cb, each challenge is looked for there as
    /// NAME, or as NAME_1, NAME_2 and so on
    #[arg(long, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Rethrow only the throws at this challenge
    #[arg(long, value_name = "NAME")]
    challenge: Option<String>,
    /// Label the new traces with this defending team
    #[arg(long, default_value = DO_NOTHING)]
    team: String,
    /// Filter the connection by these IDS rules
    #[arg(long, value_name = "RULES")]
    ids: Option<PathBuf>,
    #[command(flatten)]
    traces: Traces,
    /// How many to throw at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<u16>>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print CSV, which `score cfe` reads as rethrows.csv
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    host: HostArgs,
}

/// The throws that were made again.
#[derive(Serialize, JsonSchema)]
pub struct Rethrows {
    throws: Vec<Rethrow>,
}

#[derive(Serialize, JsonSchema)]
struct Rethrow {
    round: u64,
    challenge: String,
    thrower: Option<String>,
    defender: String,
    /// The verdict of the recorded throw.
    was: Option<&'static str>,
    /// The verdict of this one.
    now: &'static str,
    /// `success` or `failure`.
    result: &'static str,
    /// The path of the recorded throw.
    trace: String,
}

const COLUMNS: [&str; 8] = [
    "round",
    "challenge",
    "thrower",
    "defender",
    "was",
    "now",
    "result",
    "trace",
];

pub fn run(args: Args) -> Result<Status> {
    let store = Store::open_default()?;
    let mut status = Status::SUCCESS;
    let mut report_error = |path: &Path, error: anyhow::Error| {
        print::error(&error.context(format!("cannot rethrow {}", path.display())));
        status = Status::BAD_INPUT;
    };
    let mut throws = Vec::new();
    let mut seen = HashSet::new();
    for path in args.paths()? {
        match args.choose(&path, &mut seen) {
            Ok(challenge) => throws.extend(challenge.map(|challenge| (path, challenge))),
            Err(error) => report_error(&path, error),
        }
    }
    ensure!(
        !throws.is_empty(),
        "none of those traces is a throw, so there is nothing to rethrow"
    );
    let targets = args.targets(&store, throws.iter().map(|(_, challenge)| challenge))?;
    let paths = Vec::from_iter(throws.iter().map(|(path, _)| path.clone()));
    let rules = args.ids.as_deref().map(load_rules).transpose()?;
    let mut sandbox = Sandbox::new(&store);
    sandbox
        .traces(&paths)
        .images(targets.values().flatten().map(|program| program.archive));
    let outputs = args
        .traces
        .plan(&paths, &Inputs::of(&paths), &mut sandbox)?;

    let rethrow = |runner: &mut SessionRunner, index: usize| {
        let (path, challenge) = &throws[index];
        let recorded = Recorded::of(Trace::open(path)?.into_reader())?
            .context("the trace changed while it was being read")?;
        let (mut setup, throw) = recorded.again(&store, targets[challenge].clone())?;
        setup.rules = rules.clone();
        setup.metadata.push(("team".into(), args.team.clone()));
        let trace = outputs
            .get(index)
            .map(Output::create)
            .transpose()
            .context("cannot start its trace")?;
        let now = runner
            .throw(&setup, &throw, trace)
            .map_err(explain)?
            .verdict;
        let result = if let Verdict::Failed(_) = now {
            "failure"
        } else {
            "success"
        };
        let round = recorded
            .note("round")
            .and_then(|round| round.parse().ok())
            .unwrap_or(0u64);
        let thrower = recorded.note("thrower");
        let was = recorded.verdict().as_ref().map(Verdict::name);
        Ok(Rethrow {
            round,
            challenge: challenge.clone(),
            thrower: thrower.map(Into::into),
            defender: args.team.clone(),
            was,
            now: now.name(),
            result,
            trace: path.to_string_lossy().into(),
        })
    };
    let results = std::sync::Mutex::new(BTreeMap::<_, Result<Rethrow>>::new());
    args.host
        .boot(&store, Peer::Hostile, &mut sandbox)?
        .run_sessions(&store, args.jobs, throws.len(), |runner, index| {
            let result = rethrow(runner, index);
            reprise_event::lock(&results).insert(index, result);
        })?;
    let rows = results
        .into_inner()?
        .into_iter()
        .filter_map(|(index, row)| row.map_err(|error| report_error(&paths[index], error)).ok());
    let throws = Vec::from_iter(rows);
    if args.json {
        print::json(&Rethrows { throws });
    } else {
        Table::of(COLUMNS, &throws).print(args.csv);
    }
    Ok(status)
}

impl Args {
    fn paths(&self) -> Result<Vec<PathBuf>> {
        let Some(database) = &self.db else {
            return find_traces(&self.throws);
        };
        let mut paths = Vec::new();
        Database::read(database)?.sessions(&[], |it| {
            paths.extend(it.notes.contains_key("pov").then(|| it.path.into()))
        })?;
        Ok(paths)
    }

    /// Its challenge, if it is a throw that is wanted. An earlier rethrow is not, and nor is a
    /// copy.
    fn choose(
        &self,
        path: &Path,
        seen: &mut HashSet<reprise_schema::ImageId>,
    ) -> Result<Option<String>> {
        let trace = Trace::open(path)?;
        let is_new = seen.insert(trace.hash()?);
        let recorded = Recorded::of(trace.into_reader())?
            .filter(|it| is_new && it.note("team") != Some(&self.team));
        let challenge = recorded.map(|it| it.note("challenge").unwrap_or_default().to_owned());
        Ok(challenge.filter(|challenge| {
            self.challenge
                .as_ref()
                .is_none_or(|wanted| wanted == challenge)
        }))
    }

    /// The binaries for each challenge.
    fn targets<'a>(
        &self,
        store: &Store,
        challenges: impl Iterator<Item = &'a String>,
    ) -> Result<BTreeMap<&'a String, Vec<Executable>>> {
        let folder = self.directory.clone().unwrap_or_default();
        let mut targets = BTreeMap::from_iter(challenges.map(|it| (it, Vec::new())));
        if !self.cb.is_empty() && targets.len() > 1 {
            let names =
                text::line(&Vec::from_iter(targets.keys().map(|name| name.as_str())).join(", "));
            bail!(
                "the throws target several challenges ({names}); name one with --challenge, or \
                 give --directory alone"
            );
        }
        for (name, binaries) in &mut targets {
            // The name is a trace's, and must not lead out of the folder.
            let named = |suffix: String| folder.join(name.replace('/', "_") + &suffix);
            let files = match named(String::new()) {
                _ if !self.cb.is_empty() => self.cb.iter().map(|file| folder.join(file)).collect(),
                single if single.is_file() => vec![single],
                _ => Vec::from_iter(
                    (1..)
                        .map(|number| named(format!("_{number}")))
                        .take_while(|it| it.is_file()),
                ),
            };
            ensure!(
                !files.is_empty(),
                "{} has neither {1} nor {1}_1",
                folder.display(),
                text::line(name)
            );
            *binaries = files
                .iter()
                .map(|file| Executable::load(store, file))
                .collect::<Result<_, _>>()?;
        }
        Ok(targets)
    }
}
