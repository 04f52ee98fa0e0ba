//! Setting the limits of analyses from the environment.

use reprise_base::Limit;

use crate::error::{Error, Result};
use crate::units;

/// Sets the limits that `$REPRISE_LIMITS` names, for the whole process.
pub fn set_limits_from_environment() -> Result<()> {
    let settings = std::env::var_os(Limit::VARIABLE).unwrap_or_default();
    let settings = settings.to_string_lossy();
    for setting in settings.split(',').map(str::trim) {
        if !setting.is_empty()
            && let Err(why) = set(setting)
        {
            let variable = Limit::VARIABLE;
            return Err(Error::Environment(format!(
                "{variable} has `{setting}`: {why}"
            )));
        }
    }
    Ok(())
}

fn set(setting: &str) -> Result<(), &'static str> {
    let (name, value) = setting.split_once('=').ok_or("give NAME=N")?;
    let limit = Limit::all()
        .into_iter()
        .find(|limit| limit.name == name.trim())
        .ok_or("no limit has that name; `reprise limits` lists them")?;
    limit.set(value.trim().parse().or_else(|_| units::count(value))?);
    Ok(())
}
