//! A model as its file has it. docs/reference/passes/behavior.md describes each key.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use super::Kind;

pub type Text = Spanned<String>;
pub type Chance = Spanned<f64>;
pub type Links = BTreeMap<String, Chance>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub program: Text,
    pub restart: Option<String>,
    pub component: Vec<Component>,
    #[serde(default)]
    pub peer: Vec<Companion>,
    #[serde(default)]
    pub child: Vec<Companion>,
    #[serde(default)]
    pub data: Vec<Data>,
    #[serde(default)]
    pub attack: Vec<Cause>,
    #[serde(default)]
    pub resource: Vec<Cause>,
    #[serde(default)]
    pub method: Vec<Method>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Component {
    pub name: Text,
    pub within: Option<Text>,
    pub entry: Option<Text>,
    pub exit: Option<Text>,
    #[serde(default)]
    pub after: Vec<Text>,
    #[serde(default)]
    pub inputs: BTreeMap<String, Text>,
    #[serde(default)]
    pub outputs: BTreeMap<String, Text>,
    #[serde(default)]
    pub requires: Vec<Text>,
    #[serde(default)]
    pub ensures: Vec<Text>,
    #[serde(default)]
    pub allow: Vec<Text>,
    #[serde(default)]
    pub prohibit: Vec<Text>,
    #[serde(default)]
    pub uses: Links,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Companion {
    pub program: Text,
    #[serde(default)]
    pub allow: Vec<Text>,
    #[serde(default)]
    pub prohibit: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub at: Text,
    pub size: Option<Spanned<u64>>,
    pub after: Option<Text>,
    #[serde(default)]
    pub writers: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cause {
    pub name: Text,
    pub prior: Option<Chance>,
    pub kind: Option<Kind>,
    pub path: Option<Text>,
    pub good: Option<Text>,
    #[serde(default)]
    pub compromises: Links,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Method {
    pub name: Text,
    pub goal: String,
    pub benefit: Spanned<f64>,
    pub cost: Option<Spanned<f64>>,
    pub failure_cost: Option<Spanned<f64>>,
    #[serde(default)]
    pub needs: Vec<Text>,
    pub select: Option<String>,
}
