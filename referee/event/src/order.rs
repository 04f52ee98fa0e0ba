//! What is asked of each trace: as this process runs it, and as a database or another machine knows
//! it.

use reprise_pass::{Given, Options, PassInfo};
use reprise_schema::ImageId;
use serde::{Deserialize, Serialize};

use crate::{Budget, EventError, Result};

/// The passes to run on each trace, with their options and a budget.
#[derive(Clone)]
pub struct Task {
    pub passes: Vec<PassInfo>,
    pub options: Options,
    pub budget: Budget,
}

/// A [`Task`] as plain data, which a database can store and a worker can be sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskSpec {
    pub(crate) requests: Vec<PassRequest>,
    pub budget: Budget,
}

/// One pass of an [`TaskSpec`]. A result depends only on this and on the hash of its trace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PassRequest {
    pub name: String,
    pub version: String,
    pub options: Given,
    /// The name and the options for people, with each file by its name.
    pub typed: String,
}

impl Task {
    /// The same task, with only the passes at these indices.
    pub fn only(&self, places: &[usize]) -> Self {
        let passes = places
            .iter()
            .filter_map(|&place| self.passes.get(place).copied())
            .collect();
        Self {
            passes,
            ..self.clone()
        }
    }

    /// All that a pass's findings depend on, besides the trace and its options.
    fn version(&self, info: &PassInfo) -> String {
        let pass = (info.new)(None, &self.options);
        let inputs = pass.other_inputs();
        let inputs = (!inputs.is_empty())
            .then(|| format!("/{:.16}", ImageId::of(inputs.join(" ").as_bytes())));
        format!(
            "{}/{}{}",
            crate::version::current(),
            pass.version(),
            inputs.unwrap_or_default()
        )
    }

    /// Each pass with its options, for people.
    pub fn checks(&self) -> String {
        Vec::from_iter(self.passes.iter().map(|pass| self.options.typed(pass))).join("; ")
    }

    /// Whether any pass does more than list what it sees.
    pub fn judges(&self) -> bool {
        self.passes
            .iter()
            .any(|info| info.vets || (info.new)(None, &self.options).depends_on().is_some())
    }

    /// It reads each file that an option names, since the order holds their contents.
    pub fn order(&self) -> Result<TaskSpec> {
        let request = |pass: &PassInfo| {
            let options = self.options.given(pass).map_err(EventError::TaskSpec)?;
            Ok(PassRequest {
                name: pass.name.into(),
                version: self.version(pass),
                options,
                typed: self.options.typed(pass),
            })
        };
        Ok(TaskSpec {
            requests: self.passes.iter().map(request).collect::<Result<_>>()?,
            budget: self.budget,
        })
    }
}

impl TaskSpec {
    /// Makes the task again. It fails unless `known` has each pass in the version that was asked
    /// for.
    pub fn task(&self, known: &[PassInfo]) -> Result<Task, String> {
        let find = |PassRequest { name, .. }: &PassRequest| {
            known
                .iter()
                .find(|pass| pass.name == name)
                .copied()
                .ok_or(format!("it has no pass `{name}`"))
        };
        let passes: Vec<_> = self.requests.iter().map(find).collect::<Result<_, _>>()?;
        let given = self
            .requests
            .iter()
            .flat_map(|request| request.options.clone())
            .collect();
        let task = Task {
            options: Options::from_given(&passes, &given)?,
            passes,
            budget: self.budget,
        };
        for (pass, PassRequest { name, version, .. }) in task.passes.iter().zip(&self.requests) {
            if task.version(pass) != *version {
                return Err(format!(
                    "it has version {} of `{name}`, and not {version}",
                    task.version(pass)
                ));
            }
        }
        Ok(task)
    }
}
