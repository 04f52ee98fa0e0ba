//! `pov-classify`, against toy services whose bugs are known.

mod checkers;
mod crashes;
mod encodings;
mod failures;
mod flag_paths;
mod leaks;
mod proofs;
pub mod script;
mod services;
pub mod truth;

use script::Script;
use truth::Said;

use crate::support::cli::User;

impl User {
    /// Records `run.trace`.
    pub fn throw_script(&self, set: &[&str], script: &Script, options: &[&str]) {
        self.write("pov.xml", script.xml());
        let thrown = self.throw(set, "pov.xml", options);
        assert!(matches!(thrown.status, Some(0 | 1)), "{}", thrown.stderr);
    }

    #[track_caller]
    pub fn classify(&self, words: &[&str], status: i32) -> Said {
        let ran = self.run(&[&["analyze", "--json", "-a", "pov-classify"], words].concat());
        assert_eq!(ran.status, Some(status), "{}{}", ran.text(), ran.stderr);
        let said = Said(ran.json_lines());
        assert!(
            said.all("pass-failed").is_empty() && said.all("unreadable").is_empty(),
            "{}",
            ran.text()
        );
        said
    }

    /// Classifies `run.trace`, whose live verdict must be borne out.
    #[track_caller]
    fn class_is(&self, class: &str, status: i32) -> Said {
        let said = self.classify(&["run.trace"], status);
        let verdict = said.one("verdict");
        assert!(
            verdict["class"] == class && verdict["agrees"] == true,
            "{:#?}",
            said.0
        );
        said
    }
}
