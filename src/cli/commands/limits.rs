//! `reprise limits`

use anyhow::Result;
use reprise_base::Limit;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cli::print;
use crate::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

/// One limit of analyses.
#[derive(Serialize, JsonSchema)]
pub struct LimitDescription {
    name: &'static str,
    /// Its value and its unit.
    limit: String,
    /// What happens beyond it.
    beyond: &'static str,
}

pub fn run(args: Args) -> Result<Status> {
    let limits = Limit::all();
    if args.json {
        for limit in limits {
            print::json(&LimitDescription {
                name: limit.name,
                limit: limit.to_string(),
                beyond: limit.beyond,
            });
        }
    } else {
        let row = |limit: &Limit| {
            (
                limit.name,
                format!("{limit}; beyond that, {}", limit.beyond),
            )
        };
        print::table(&Vec::from_iter(limits.into_iter().map(row)));
    }
    Ok(Status::SUCCESS)
}
