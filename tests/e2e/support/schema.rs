//! Checking what commands print against the schema that `reprise schema` prints.
//!
//! The published schema allows fields that it does not know. The tests do not, so that nothing is
//! printed without being described.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

pub static VALIDATOR: LazyLock<Validator> = LazyLock::new(Validator::new);

pub struct Validator {
    schemas: Schemas,
    /// As it is published.
    open_finding: SchemaIndex,
    /// These two allow no field that is not declared.
    closed_finding: SchemaIndex,
    closed_output: SchemaIndex,
    /// Each declared kind of finding, after its pass.
    kinds: BTreeSet<(String, String)>,
}

/// Panics unless `value` is one of the outputs that the schema describes.
#[track_caller]
pub fn check(value: &Value) {
    if let Err(why) = VALIDATOR.validate(value) {
        panic!("{value} is not as `reprise schema` says: {why}");
    }
}

impl Validator {
    fn new() -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reprise"));
        let printed = command.arg("schema").output().unwrap().stdout;
        let open: Value = serde_json::from_slice(&printed).unwrap();

        let mut closed = open.clone();
        close_fields(&mut closed);
        closed["anyOf"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(close);
        let outputs = closed["anyOf"].as_array().unwrap();
        let finding = outputs
            .iter()
            .position(|it| it["$ref"] == "#/$defs/analyze");

        let mut kinds = BTreeSet::new();
        for (analyzer, schema) in cases(&open["$defs"]["analyze"], "analyzer") {
            kinds.extend(cases(schema, "kind").map(|(kind, _)| (analyzer.into(), kind.into())));
        }

        let mut schemas = Schemas::new();
        let mut compiler = Compiler::new();
        compiler.add_resource("urn:reprise:open", open).unwrap();
        compiler.add_resource("urn:reprise:closed", closed).unwrap();
        let mut compile = |location: &str| compiler.compile(location, &mut schemas).unwrap();
        Self {
            open_finding: compile("urn:reprise:open#/$defs/analyze"),
            closed_finding: compile(&format!("urn:reprise:closed#/anyOf/{}", finding.unwrap())),
            closed_output: compile("urn:reprise:closed"),
            schemas,
            kinds,
        }
    }

    pub fn validate(&self, value: &Value) -> Result<(), String> {
        let schema = match value["analyzer"].as_str().zip(value["kind"].as_str()) {
            None => self.closed_output,
            Some((analyzer, kind)) if self.kinds.contains(&(analyzer.into(), kind.into())) => {
                self.closed_finding
            }
            Some((analyzer, kind)) if is_built_in(analyzer) => {
                return Err(format!("no `finding_kinds!` of {analyzer} has {kind}"));
            }
            Some(_) => self.open_finding,
        };
        let result = self.schemas.validate(value, schema);
        result.map_err(|error| format!("{error:#}"))
    }
}

fn is_built_in(analyzer: &str) -> bool {
    analyzer == reprise::pass::REPLAY || reprise::PASSES.iter().any(|pass| pass.name == analyzer)
}

/// Each value of `field` that a schema has a case for, with that case's schema.
fn cases<'a>(schema: &'a Value, field: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let all = schema["allOf"].as_array().into_iter().flatten();
    all.filter_map(move |case| {
        let value = case["if"]["properties"][field]["const"].as_str()?;
        Some((value, &case["then"]))
    })
}

/// Forbids undeclared fields in a value of this schema, unless it allows any value at all.
fn close(schema: &mut Value) {
    let shapes = ["properties", "$ref", "anyOf", "oneOf", "allOf"];
    if shapes.iter().any(|keyword| schema.get(keyword).is_some()) {
        schema["unevaluatedProperties"] = false.into();
    }
}

/// Closes the schema of every field and item, at any depth. Definitions and the branches of a
/// schema stay open, since each may describe only some of an object's fields.
fn close_fields(schema: &mut Value) {
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        let (children, are_values) = match (keyword.as_str(), value) {
            ("properties" | "patternProperties", Value::Object(all)) => {
                (all.values_mut().collect(), true)
            }
            ("prefixItems", Value::Array(all)) => (all.iter_mut().collect(), true),
            ("items" | "additionalProperties", one) => (vec![one], true),
            ("$defs", Value::Object(all)) => (all.values_mut().collect(), false),
            ("anyOf" | "oneOf" | "allOf", Value::Array(all)) => (all.iter_mut().collect(), false),
            ("then", one) => (vec![one], false),
            _ => continue,
        };
        for child in children {
            close_fields(child);
            if are_values {
                close(child);
            }
        }
    }
}
