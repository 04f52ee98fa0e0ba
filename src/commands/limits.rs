//! `reprise limits`, and the variable that sets them.

use anyhow::{Context, Result};
use reprise_base::Limit;
use serde_json::json;

use crate::{Status, text, units};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let limits = Limit::all();
    if args.json {
        for limit in limits {
            text::print(&text::json(
                &json!({ "name": limit.name, "limit": limit.to_string(), "beyond": limit.beyond }),
            ));
        }
    } else {
        let row = |limit: &Limit| {
            (
                limit.name,
                format!("{limit}; beyond that, {}", limit.beyond),
            )
        };
        text::print_table(&Vec::from_iter(limits.into_iter().map(row)));
    }
    Ok(Status::SUCCESS)
}

/// Sets the limits that the environment names.
pub fn set_from_environment() -> Result<()> {
    let settings = std::env::var_os(Limit::VARIABLE).unwrap_or_default();
    for setting in settings
        .to_string_lossy()
        .split(',')
        .map(str::trim)
        .filter(|setting| !setting.is_empty())
    {
        set(setting).with_context(|| format!("{} has `{setting}`", Limit::VARIABLE))?;
    }
    Ok(())
}

fn set(setting: &str) -> Result<()> {
    let (name, value) = setting.split_once('=').context("give NAME=N")?;
    let limit = Limit::all()
        .into_iter()
        .find(|limit| limit.name == name.trim());
    let limit = limit.context("no limit has that name; `reprise limits` lists them")?;
    limit.set(value.trim().parse().or_else(|_| units::count(value))?);
    Ok(())
}
