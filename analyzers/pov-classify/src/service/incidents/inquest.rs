//! Finding the root cause of one crash or leak.

use std::ops::Range;
use std::rc::Rc;

use reprise_pass::network::Request;
use reprise_pass::{Finding, Findings, Past, SeekError};

use crate::crashes::Crash;
use crate::explain::{Diagnosis, Flaw, Inputs, Leak, memory_flaw, service_crash};
use crate::injection::{self, Outcome};
use crate::service::{Hop, Theft};
use crate::site::Site;
use crate::traffic::Traffic;

/// How many instructions before a crash or a hop are searched for a memory flaw.
const WINDOW: u64 = 10_000_000;
/// So many of a journey's requests are examined, and so many of its hops.
const REQUEST_BUDGET: usize = 4;
const HOP_BUDGET: usize = 8;
/// These answer whatever they are asked, so the fault is with the program that asked.
const DATA_STORES: [&str; 7] = [
    "mariadbd",
    "memcached",
    "mongod",
    "mysqld",
    "postgres",
    "redis-server",
    "valkey-server",
];

pub enum Incident {
    Crash {
        crash: Crash,
        /// When its process began.
        born: u64,
    },
    Theft(Theft),
}

impl Incident {
    pub fn site(&self) -> &Site {
        match self {
            Self::Crash { crash, .. } => &crash.site,
            Self::Theft(theft) => &theft.site,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Crash { .. } => "crash",
            Self::Theft(_) => "leak",
        }
    }

    /// Those in which a memory flaw may be sought.
    pub fn windows(&self) -> Vec<Range<u64>> {
        match self {
            Self::Crash { crash, born } => vec![window(&crash.site, *born)],
            Self::Theft(theft) => writes(theft)
                .map(|(hop, _)| window(&hop.site, hop.born))
                .collect(),
        }
    }

    /// The findings that explain it. The last is its `root-cause`.
    pub fn examine(
        &self,
        traffic: &Traffic,
        past: &mut Past,
        findings: &mut Findings,
    ) -> Result<Vec<Finding>, SeekError> {
        match self {
            Self::Crash { crash, born } => {
                let window = window(&crash.site, *born);
                let mut found = service_crash(past, traffic, crash, window, findings)?;
                if found.last().is_none_or(|last| last.kind != "root-cause") {
                    found.push(self.unknown("no memory flaw was found", false));
                }
                Ok(found)
            }
            Self::Theft(theft) => Ok(vec![self.examine_theft(theft, traffic, past, findings)?]),
        }
    }

    fn examine_theft(
        &self,
        theft: &Theft,
        traffic: &Traffic,
        past: &mut Past,
        findings: &mut Findings,
    ) -> Result<Finding, SeekError> {
        let suspects = suspects(theft);
        let mut remarks = Vec::new();
        let mut name = None;
        let mut is_cut = suspects.len() > REQUEST_BUDGET || writes(theft).count() > HOP_BUDGET;
        for &(request, last) in suspects.iter().take(REQUEST_BUDGET) {
            match injection::examine(request, &theft.hops, last, past, findings)? {
                Outcome::Cause(mut diagnosis) => {
                    if !theft
                        .request
                        .as_deref()
                        .is_some_and(|it| std::ptr::eq(it, request))
                    {
                        diagnosis.facts += &format!(
                            "; that input came in an earlier request, from {}",
                            request.client
                        );
                    }
                    return Ok(diagnosis.finding(self.kind()));
                }
                Outcome::Name(diagnosis) => name = name.or(Some(diagnosis)),
                Outcome::Login(server) => {
                    let why = format!("the client had logged in through {server}");
                    return Ok(self.unknown(&why, is_cut));
                }
                Outcome::Nothing {
                    remark,
                    is_cut: is_partial,
                } => {
                    remarks.extend(remark);
                    is_cut |= is_partial;
                }
            }
        }
        for (hop, address) in writes(theft).take(HOP_BUDGET) {
            let call = hop.site.clone();
            let window = window(&call, hop.born);
            let leak = Leak { call, address };
            if let Some(cause) = memory_flaw(past, traffic, &leak, window, findings)? {
                return Ok(cause);
            }
        }
        if let Some(diagnosis) = name {
            return Ok(diagnosis.finding(self.kind()));
        }
        let why = match suspects.is_empty() {
            true => "the request is not known, and no memory flaw was found",
            false => "no path traversal, injection or memory flaw was found",
        };
        remarks.insert(0, why.into());
        Ok(self.unknown(&remarks.join("; "), is_cut))
    }

    /// A `root-cause` that gives the facts, and why there is no more to say.
    pub fn unknown(&self, why: &str, is_cut: bool) -> Finding {
        let mut site = self.site().clone();
        let facts = match self {
            Self::Crash { crash, .. } => {
                format!(
                    "{} dies of {} at {}",
                    site.program(),
                    crash.signal,
                    site.code
                )
            }
            Self::Theft(theft) => match taker(theft) {
                Some(hop) => {
                    site = hop.site.clone();
                    if let Some(task) = &mut site.task {
                        task.comm.clone_from(&hop.program);
                    }
                    let deed = match hop.is_write {
                        true => "writes the flag to",
                        false => "reads the flag from",
                    };
                    format!("{} {deed} {}", hop.program, hop.channel)
                }
                None => format!("{} sends the flag", site.program()),
            },
        };
        let key = format!("{}: unknown", site.program());
        let facts = format!("{facts}; {why}");
        let diagnosis = Diagnosis {
            key: Some(key),
            is_cut,
            ..Diagnosis::new(site, Flaw::Unknown, facts, Inputs::default())
        };
        diagnosis.finding(self.kind())
    }
}

/// The requests that may have caused a theft, first to last, each with the position of the last
/// call that moved the flag for it.
pub fn suspects(theft: &Theft) -> Vec<(&Request, u64)> {
    let hops = theft.hops.iter();
    let calls = hops.map(|hop| (&hop.request, hop.site.at, hop.is_write));
    let thief = theft.request.as_ref().map(|request| request.client.ip());
    let mut suspects = Vec::<(&Rc<Request>, u64)>::new();
    for (request, at, is_write) in calls.chain([(&theft.request, theft.site.at, true)]) {
        // Another client's request that only brought the flag into a cache did the thief no service.
        let Some(request) = request else { continue };
        if !is_write && Some(request.client.ip()) != thief {
            continue;
        }
        match suspects.iter_mut().find(|it| Rc::ptr_eq(it.0, request)) {
            Some((_, last)) => *last = at.max(*last),
            None => suspects.push((request, at)),
        }
    }
    let suspects = suspects.into_iter();
    suspects.map(|(request, last)| (&**request, last)).collect()
}

/// The hops that wrote the flag from a buffer, each with its address there.
fn writes(theft: &Theft) -> impl Iterator<Item = (&Hop, u64)> {
    let writes = theft.hops.iter().filter(|hop| hop.is_write);
    writes.filter_map(|hop| Some((&**hop, hop.address?)))
}

/// The first hop of the program that took the flag from where it rested.
fn taker(theft: &Theft) -> Option<&Hop> {
    let mut hops = theft.hops.iter();
    let taker = hops.find(|hop| !DATA_STORES.contains(&hop.program.as_str()));
    taker.or(theft.hops.first()).map(Rc::as_ref)
}

fn window(site: &Site, born: u64) -> Range<u64> {
    born.max(site.at.saturating_sub(WINDOW))..site.at + 1
}
