//! What an image says about running it.

use serde::{Deserialize, Serialize};

/// How a container image asks to be run. Other images ask nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// A container also expects what Docker gives every one: `HOSTNAME`, low ports and ping.
    #[serde(default)]
    pub is_container: bool,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub env: Vec<(String, String)>,
    /// `USER[:GROUP]`, each a name or a number.
    pub user: Option<String>,
    pub workdir: Option<String>,
}
