//! `reprise schema`: the JSON Schema of all that commands print with `--json`.
//!
//! It is generated from the types that are printed. The schema of findings comes from the kinds
//! that passes declare with `finding_kinds!`. It forbids no field and no kind, so that a later
//! version may add some, and so that the findings of a user's pass are valid.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use reprise_evidence::diff::Difference;
use reprise_pass::{FindingKind, REPLAY};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{
    analyze, cgc, diagnose, doctor, export, info, keygen, limits, recover, score, store, verify,
};
use crate::cli::print;
use crate::export::{MemoryExport, SymbolExport};
use crate::pack::PackSummary;
use crate::passes;
use crate::replay::ReplaySummary;
use crate::status::Status;

type Describe = fn(&mut SchemaGenerator) -> Schema;

/// Each output's name, and the schema of one of its lines.
const OUTPUTS: &[(&str, Describe)] = &[
    ("analyze", finding),
    ("analyze-list", of::<analyze::PassDescription>),
    ("cgc-poll", of::<cgc::PollResult>),
    ("cgc-rethrow", of::<cgc::Rethrows>),
    ("cgc-throw", of::<cgc::ThrowResult>),
    ("diagnose", of::<diagnose::DiagnosisSummary>),
    ("diff", of::<Difference>),
    ("doctor", of::<doctor::HostSummary>),
    ("export-files", of::<export::FilesExport>),
    ("export-listfile", of::<export::ListExport>),
    ("export-memory", of::<MemoryExport>),
    ("export-pcap", of::<export::PcapExport>),
    ("export-symbols", of::<SymbolExport>),
    ("info", of::<info::TraceInfo>),
    ("keygen", of::<keygen::KeyPair>),
    ("limits", of::<limits::LimitDescription>),
    ("pack", of::<PackSummary>),
    ("recover", of::<recover::RecoverySummary>),
    ("replay", of::<ReplaySummary>),
    ("score-authors", of::<score::Scored<score::AuthorScores>>),
    ("score-cfe", of::<score::Scored<score::FinalScores>>),
    ("score-cqe", of::<score::Scored<score::QualifierScores>>),
    ("score-ids", of::<score::Scored<score::DetectorScores>>),
    ("store", of::<store::ImageList>),
    ("verify", of::<verify::Verification>),
];

#[derive(clap::Args)]
pub struct Args {
    /// Print only the schema of this command's output [default: all of them, each under $defs]
    #[arg(value_parser = PossibleValuesParser::new(OUTPUTS.iter().map(|&(name, _)| name)))]
    name: Option<String>,
}

pub fn run(args: Args) -> Result<Status> {
    let schema = document(args.name.as_deref());
    print::line(&serde_json::to_string_pretty(&schema)?);
    Ok(Status::SUCCESS)
}

/// The schema of the `wanted` output, or of any.
fn document(wanted: Option<&str>) -> Schema {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut generator = settings.into_generator();
    let mut outputs = Vec::new();
    for &(name, describe) in OUTPUTS {
        if wanted.is_none_or(|wanted| wanted == name) {
            let schema = describe(&mut generator);
            generator
                .definitions_mut()
                .insert(name.into(), schema.into());
            outputs.push(json_schema!({ "$ref": format!("#/$defs/{name}") }));
        }
    }
    json_schema!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "One line of what reprise prints with --json",
        "anyOf": outputs,
        "$defs": generator.take_definitions(true),
    })
}

fn of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    T::json_schema(generator)
}

/// The fields of every finding, and then for each pass and each of its kinds, those that it adds.
fn finding(generator: &mut SchemaGenerator) -> Schema {
    let mut kinds = Vec::from_iter(FindingKind::all());
    kinds.sort_by_key(|kind| (kind.analyzer, kind.kind));
    let mut analyzers = BTreeSet::from([REPLAY]);
    analyzers.extend(passes::BUILT_IN.iter().map(|pass| pass.name));
    analyzers.extend(kinds.iter().map(|kind| kind.analyzer));
    analyzers.remove("*");

    let mut by_analyzer = Vec::new();
    for analyzer in analyzers {
        // One kind may be declared with several types, if its fields vary.
        let mut details = BTreeMap::<_, Vec<_>>::new();
        for kind in kinds
            .iter()
            .filter(|it| [analyzer, "*"].contains(&it.analyzer))
        {
            let schema = (kind.details)(generator);
            details.entry(kind.kind).or_default().push(schema);
        }
        let by_kind = Vec::from_iter(details.into_iter().map(|(kind, mut schemas)| {
            let schema = match schemas.len() {
                1 => schemas.remove(0),
                _ => json_schema!({ "anyOf": schemas }),
            };
            when("kind", kind, schema)
        }));
        if !by_kind.is_empty() {
            let schema = json_schema!({ "allOf": by_kind });
            by_analyzer.push(when("analyzer", analyzer, schema));
        }
    }

    let mut schema = analyze::FindingLine::json_schema(generator);
    // That stood for the details, which are now described.
    schema.remove("additionalProperties");
    let optional = json_schema!({
        "properties": {
            "unchecked": {
                "description": "Marks a check that could not be made in full.",
                "type": "boolean",
            },
        },
    });
    by_analyzer.insert(0, optional);
    schema.insert("allOf".into(), by_analyzer.into_iter().collect());
    schema
}

/// Applies `then` to the objects whose `field` has this value.
fn when(field: &str, value: &str, then: Schema) -> Schema {
    json_schema!({
        "if": { "properties": { field: { "const": value } } },
        "then": then,
    })
}
