//! `reprise score`, and what its commands share: their sources, and the three forms of their
//! results.

mod authors;
mod cfe;
mod chart;
mod cqe;
mod ids;

use std::path::PathBuf;

use anyhow::Result;
pub use authors::AuthorScores;
pub use cfe::FinalScores;
pub use cqe::QualifierScores;
pub use ids::DetectorScores;
use reprise_score::Remarks;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::print;
use crate::cli::table::Table;
use crate::output::{Inputs, Output};
use crate::status::Status;

/// How many remarks of each kind are printed. JSON has them all.
const REMARKS_SHOWN: usize = 20;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Compute the scores of the CGC final, with those of a team that does nothing and a perfect
    /// team
    Cfe(cfe::Args),
    /// Compute the scores of the CGC qualifier
    Cqe(cqe::Args),
    /// Rank challenges and their authors by how well the challenges told teams apart
    Authors(authors::Args),
    /// Compute ROC curves of intrusion detectors, as the 1998 DARPA evaluation did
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

/// Scores, with what the user should know of their evidence.
#[derive(Serialize, JsonSchema)]
pub struct Scored<T> {
    #[serde(flatten)]
    scores: T,
    /// Claims that the evidence does not support.
    unsupported: Vec<String>,
    /// What was assumed, or left out.
    notes: Vec<String>,
}

/// A team's place in a ranking. Equal scores share a rank.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct TeamRank<'a, Score> {
    rank: usize,
    team: &'a str,
    score: Score,
}

const RANKING_COLUMNS: [&str; 3] = ["rank", "team", "score"];

#[derive(clap::Args)]
struct Format {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the table as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Also draw a chart, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Replace the chart if it exists
    #[arg(long, requires = "chart")]
    force: bool,
}

impl Format {
    fn chart(&self) -> Option<Output> {
        self.chart.clone().map(|path| Output {
            path,
            force: self.force,
        })
    }

    fn check(&self, inputs: Inputs) -> Result<()> {
        if let Some(output) = self.chart() {
            output.check(&inputs.and_stdout_if(true))?;
        }
        Ok(())
    }

    /// Makes only what is asked for. The status says whether the evidence supports every claim.
    fn show<T: Serialize>(
        &self,
        remarks: Remarks,
        table: impl FnOnce() -> Table,
        scores: impl FnOnce() -> T,
        chart: impl FnOnce() -> Result<String>,
    ) -> Result<Status> {
        if let Some(output) = self.chart() {
            output.write_all(chart()?)?;
        }
        if self.json {
            print::json(&Scored {
                scores: scores(),
                unsupported: remarks.unsupported.clone(),
                notes: remarks.notes.clone(),
            });
        } else {
            table().print(self.csv);
        }
        for (prefix, all) in [
            ("", &remarks.notes),
            ("UNSUPPORTED: ", &remarks.unsupported),
        ] {
            all.iter()
                .take(REMARKS_SHOWN)
                .for_each(|remark| print::note(&format!("{prefix}{remark}")));
            if all.len() > REMARKS_SHOWN {
                print::note(&format!(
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
