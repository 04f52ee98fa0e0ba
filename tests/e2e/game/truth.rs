//! What happened in a game, as its driver wrote it down.

use std::collections::HashSet;
use std::net::SocketAddr;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Truth {
    /// What a referee tells `reprise analyze`.
    pub options: Vec<String>,
    pub flags: usize,
    /// These include the checker's.
    pub innocent_requests: usize,
    /// One for each flag that a request took.
    pub thefts: Vec<Attack>,
    pub crashes: Vec<Attack>,
}

#[derive(Deserialize)]
pub struct Attack {
    pub route: String,
    pub flag: Option<String>,
    pub client: SocketAddr,
    /// The guest's.
    pub port: u16,
    /// Text that only this request holds. None if its cipher is not one that Reprise sees through.
    pub marker: Option<String>,
    /// None if no class fits, as for a mistake of logic.
    pub flaw: Option<String>,
    /// The name of the program to blame starts with one of these.
    pub programs: Vec<String>,
}

impl Truth {
    pub fn routes(&self) -> usize {
        HashSet::<_>::from_iter(self.thefts.iter().map(|theft| &theft.route)).len()
    }

    pub fn teams(&self) -> usize {
        HashSet::<_>::from_iter(self.thefts.iter().map(|theft| theft.client.ip())).len()
    }
}

impl Attack {
    pub fn is_to_blame(&self, program: Option<&str>) -> bool {
        program.is_some_and(|name| self.programs.iter().any(|start| name.starts_with(start)))
    }
}
