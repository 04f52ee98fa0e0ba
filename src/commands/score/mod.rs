//! `reprise score`, and what its commands share: their sources, and the three forms of their
//! results.

mod authors;
mod cfe;
mod chart;
mod cqe;
mod ids;
pub mod sheet;

use std::path::PathBuf;

use anyhow::Result;
use reprise_score::Remarks;
use serde_json::Value;
use sheet::Sheet;

use crate::output::{Inputs, Output};
use crate::{Status, text};

/// Of each kind. JSON has them all.
const REMARKS_SHOWN: usize = 20;

#[derive(clap::Subcommand)]
pub enum Args {
    /// The final's scores, beside a team that does nothing and a perfect one
    Cfe(cfe::Args),
    /// The qualifier's scores
    Cqe(cqe::Args),
    /// How well each challenge told teams apart, and the ranking of their authors
    Authors(authors::Args),
    /// ROC curves of intrusion detectors, as in the evaluation of 1998
    Ids(ids::Args),
}

pub fn run(args: Args) -> Result<Status> {
    match args {
        Args::Cfe(args) => cfe::run(args),
        Args::Cqe(args) => cqe::run(args),
        Args::Authors(args) => authors::run(args),
        Args::Ids(args) => ids::run(args),
    }
}

#[derive(clap::Args)]
struct Form {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the table as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Also draw a chart, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "chart")]
    force: bool,
}

impl Form {
    fn chart(&self) -> Option<Output> {
        self.chart.clone().map(|path| Output {
            path,
            force: self.force,
        })
    }

    fn check(&self, inputs: Inputs) -> Result<()> {
        self.chart()
            .map_or(Ok(()), |output| output.check(&inputs.and_stdout_if(true)))
    }

    /// Makes only what is asked for. The status says whether the evidence supports every claim.
    fn show(
        &self,
        remarks: Remarks,
        sheet: impl FnOnce() -> Sheet,
        object: impl FnOnce() -> Value,
        chart: impl FnOnce() -> Result<String>,
    ) -> Result<Status> {
        if let Some(output) = self.chart() {
            output.write_all(chart()?)?;
        }
        if self.json {
            let mut object = object();
            object["unsupported"] = remarks.unsupported.clone().into();
            object["notes"] = remarks.notes.clone().into();
            text::print(&text::json(&object));
        } else {
            sheet().print(self.csv);
        }
        for (prefix, all) in [
            ("", &remarks.notes),
            ("UNSUPPORTED: ", &remarks.unsupported),
        ] {
            all.iter()
                .take(REMARKS_SHOWN)
                .for_each(|remark| text::note(&format!("{prefix}{remark}")));
            if all.len() > REMARKS_SHOWN {
                text::note(&format!(
                    "{prefix}{} more, which --json lists",
                    all.len() - REMARKS_SHOWN
                ));
            }
        }
        Ok(if remarks.unsupported.is_empty() {
            Status::SUCCESS
        } else {
            Status::ALERT
        })
    }
}
