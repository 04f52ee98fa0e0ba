//! What earlier traces have shown of a model's resources.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const FILE_MIB: u64 = 256;

/// For each resource's name, the chance that it is compromised.
pub(crate) type Chances = BTreeMap<String, f64>;

/// The contents of a trust file, which is JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    version: u32,
    /// For each resource, the chance that it is compromised.
    pub resources: Chances,
    /// For each diagnosed trace, by its hash, what `resources` held before that diagnosis.
    #[serde(default)]
    traces: BTreeMap<String, Chances>,
}

impl Trust {
    /// Reads a trust file. If there is none, nothing is known yet.
    pub fn read(path: &Path) -> Result<Self, String> {
        let trust: Self = match reprise_base::text(path, FILE_MIB) {
            Ok(text) => serde_json::from_str(&text).map_err(|error| error.to_string())?,
            Err(error) if error.kind() == ErrorKind::NotFound => Self {
                version: VERSION,
                resources: Chances::new(),
                traces: BTreeMap::new(),
            },
            Err(error) => return Err(error.to_string()),
        };
        let invalid = trust
            .traces
            .values()
            .chain([&trust.resources])
            .flatten()
            .find(|(_, chance)| !(0.0..=1.0).contains(*chance));
        match invalid {
            _ if trust.version != VERSION => {
                Err(format!("it has version {}; upgrade Reprise", trust.version))
            }
            Some((name, chance)) => Err(format!(
                "the probability {chance} of `{name}` is not from 0 to 1"
            )),
            None => Ok(trust),
        }
    }

    /// The chances to start from for the trace with this hash. For one that was diagnosed before,
    /// they are those from before that, so that its evidence does not count twice.
    pub fn before(&self, trace: &str) -> &Chances {
        self.traces.get(trace).unwrap_or(&self.resources)
    }

    /// Stores a diagnosis's chances, unless this trace has been counted already.
    pub fn update(&mut self, trace: &str, chances: impl Iterator<Item = (String, f64)>) {
        if !self.traces.contains_key(trace) {
            self.traces.insert(trace.into(), self.resources.clone());
            self.resources.extend(chances);
        }
    }
}
