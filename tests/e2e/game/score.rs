//! Holding the findings about a game against its truth.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use super::truth::{Attack, Truth};

/// Every request's marker starts so.
const MARKER: &str = "ref=";
/// The most lines that are printed for each kind of mistake.
const MISTAKES_SHOWN: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mistake {
    /// No alert has a theft's client and flag, or a crash's program.
    Missed,
    WrongRequest,
    /// This includes a second alert for the same theft.
    FalseAlert,
    StrayReturn,
    Unchecked,
    NoCause,
    WrongCause,
    /// The only one that is allowed, for a few of the planted bugs.
    UnknownCause,
}

#[derive(Default)]
pub struct Score {
    thefts: usize,
    /// Those with the right client, request and flag.
    pub thefts_found: usize,
    /// The thefts and crashes whose flaw has a class.
    planted: usize,
    pub planted_right: usize,
    /// Those that have none, and were given none.
    pub others_right: usize,
    mistakes: BTreeMap<Mistake, Vec<String>>,
}

impl Score {
    pub fn new(truth: &Truth, findings: &[Value]) -> Self {
        let attacks = truth.thefts.iter().chain(&truth.crashes);
        let mut score = Self {
            thefts: truth.thefts.len(),
            planted: attacks.filter(|attack| attack.flaw.is_some()).count(),
            ..Self::default()
        };
        let mut alerts = Vec::from_iter(findings.iter().filter(|it| it["severity"] == "alert"));

        for theft in &truth.thefts {
            let is_its_leak = |alert: &Value| {
                alert["kind"] == "leak"
                    && alert["client"] == theft.client.to_string()
                    && alert["flag"].as_str() == theft.flag.as_deref()
            };
            if let Some(leak) = score.claim(theft, &mut alerts, is_its_leak) {
                score.judge_request(theft, leak);
                score.judge_cause(theft, leak, findings);
            }
        }
        let mut crashed = Vec::new();
        for crash in &truth.crashes {
            let is_its_crash = |alert: &Value| {
                alert["kind"] == "crash" && crash.is_to_blame(alert["comm"].as_str())
            };
            if let Some(alert) = score.claim(crash, &mut alerts, is_its_crash) {
                crashed.push(&alert["pid"]);
                score.judge_cause(crash, alert, findings);
            }
        }

        for alert in alerts {
            score.note(Mistake::FalseAlert, describe(alert));
        }
        for finding in findings {
            // A process whose stack was overwritten does return astray.
            if finding["kind"] == "stray-return" && !crashed.contains(&&finding["pid"]) {
                score.note(Mistake::StrayReturn, describe(finding));
            }
            // Innocent replies hold hashes of flags, and no check can tell those from cipher text.
            if finding["unchecked"] == true && finding["kind"] != "possible-leak" {
                score.note(Mistake::Unchecked, describe(finding));
            }
        }
        score
    }

    pub fn count(&self, mistake: Mistake) -> usize {
        self.mistakes.get(&mistake).map_or(0, Vec::len)
    }

    #[track_caller]
    pub fn assert_is_right(&self) {
        let mut kinds = Vec::from_iter(self.mistakes.keys());
        kinds.retain(|kind| **kind != Mistake::UnknownCause);
        assert!(kinds.is_empty(), "the verdicts have mistakes: {kinds:?}");
        assert!(
            self.planted_right * 10 >= self.planted * 9,
            "fewer than 90% of the planted bugs have their class and program"
        );
    }

    /// Takes the first alert that fits, so that none counts twice.
    fn claim<'a>(
        &mut self,
        attack: &Attack,
        alerts: &mut Vec<&'a Value>,
        fits: impl Fn(&Value) -> bool,
    ) -> Option<&'a Value> {
        let index = alerts.iter().position(|alert| fits(alert));
        if index.is_none() {
            let what = attack.flag.as_deref().unwrap_or("a crash");
            self.note_of(attack, Mistake::Missed, what);
        }
        index.map(|index| alerts.remove(index))
    }

    fn judge_request(&mut self, theft: &Attack, leak: &Value) {
        let request = leak["request"].as_str().unwrap_or_default();
        // A text that runs on into other requests is not this request.
        let is_its_text = |marker| request.contains(marker) && request.matches(MARKER).count() == 1;
        if leak["port"] == theft.port && theft.marker.as_deref().is_none_or(is_its_text) {
            self.thefts_found += 1;
        } else {
            let port = &leak["port"];
            let said = format!("{:?} is not {request:?} at port {port}", theft.marker);
            self.note_of(theft, Mistake::WrongRequest, &said);
        }
    }

    fn judge_cause(&mut self, attack: &Attack, alert: &Value, findings: &[Value]) {
        let explains_it = |it: &&Value| it["kind"] == "root-cause" && it["explains"] == alert["at"];
        let Some(cause) = findings.iter().find(explains_it) else {
            return self.note_of(attack, Mistake::NoCause, &describe(alert));
        };
        let blames_rightly = attack.is_to_blame(cause["program"].as_str());
        let said = format!(
            "{} in {}: {}",
            cause["flaw"],
            cause["program"],
            describe(cause)
        );
        match (attack.flaw.as_deref(), cause["flaw"].as_str()) {
            (None, Some("unknown")) => self.others_right += 1,
            (None, Some("disclosure")) if blames_rightly => self.others_right += 1,
            (Some(_), Some("unknown")) => self.note_of(attack, Mistake::UnknownCause, &said),
            (Some(planted), Some(flaw)) if flaw == planted && blames_rightly => {
                self.planted_right += 1;
            }
            _ => self.note_of(attack, Mistake::WrongCause, &said),
        }
    }

    fn note_of(&mut self, attack: &Attack, mistake: Mistake, detail: &str) {
        let line = format!("{} by {}: {detail}", attack.route, attack.client);
        self.note(mistake, line);
    }

    fn note(&mut self, mistake: Mistake, line: String) {
        self.mistakes.entry(mistake).or_default().push(line);
    }
}

fn describe(finding: &Value) -> String {
    let fields = ["at", "kind", "comm", "client", "flag", "message"];
    let present = fields.iter().filter_map(|field| finding.get(field));
    Vec::from_iter(present.map(Value::to_string)).join(" ")
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (mistake, lines) in &self.mistakes {
            writeln!(f, "{mistake:?} ({}):", lines.len())?;
            for line in lines.iter().take(MISTAKES_SHOWN) {
                writeln!(f, "    {line:.300}")?;
            }
        }
        writeln!(
            f,
            "Thefts with the right client, request and flag: {} of {}",
            self.thefts_found, self.thefts
        )?;
        writeln!(f, "False alerts: {}", self.count(Mistake::FalseAlert))?;
        writeln!(f, "Stray returns: {}", self.count(Mistake::StrayReturn))?;
        writeln!(
            f,
            "Causes: {} right, {} unknown, {} wrong, {} missing",
            self.planted_right + self.others_right,
            self.count(Mistake::UnknownCause),
            self.count(Mistake::WrongCause),
            self.count(Mistake::NoCause)
        )?;
        write!(
            f,
            "Planted bugs with the right class and program: {} of {}",
            self.planted_right, self.planted
        )
    }
}
