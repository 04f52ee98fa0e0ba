//! Counting the leaks of each route.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use reprise_pass::{Finding, Severity, limit};

use super::details::{Excuse, RouteDetails};

limit!(
    static ROUTES = "leak-routes",
    1 << 16,
    "different routes of leaks",
    "leaks on further routes are reported but not counted",
);

const CLIENTS_SHOWN: usize = 100;

#[derive(Default)]
struct Counts {
    /// The position of the first leak.
    at: u64,
    all: u64,
    alerts: u64,
    clients: BTreeSet<IpAddr>,
    excuses: BTreeSet<Excuse>,
}

#[derive(Default)]
pub struct Routes(BTreeMap<Rc<str>, Counts>);

impl Routes {
    /// Says whether the leak is to be listed: it is an alert, or the route's first with its excuse.
    pub fn count(
        &mut self,
        route: &Rc<str>,
        at: u64,
        client: Option<IpAddr>,
        excuse: Option<Excuse>,
    ) -> bool {
        if !self.0.contains_key(route) && !ROUTES.allows(self.0.len() + 1) {
            return true;
        }
        let new = || Counts {
            at,
            ..Counts::default()
        };
        let counts = self.0.entry(Rc::clone(route)).or_insert_with(new);
        counts.all += 1;
        counts.alerts += u64::from(excuse.is_none());
        if counts.clients.len() < CLIENTS_SHOWN {
            counts.clients.extend(client);
        }
        excuse.is_none_or(|excuse| counts.excuses.insert(excuse))
    }

    /// A finding for each route so far, in the order of their first leaks.
    pub fn take_findings(&mut self) -> Vec<Finding> {
        let finding = |(route, counts): (Rc<str>, Counts)| {
            let Counts {
                at, all, alerts, ..
            } = counts;
            let message = format!("route {route}: {all} sent, {alerts} with an alert");
            Finding::new("route", Severity::Info, at, message).with_details(RouteDetails {
                route: &route,
                count: all,
                alerts,
                clients: counts.clients.iter().map(IpAddr::to_string).collect(),
            })
        };
        let mut findings = Vec::from_iter(std::mem::take(&mut self.0).into_iter().map(finding));
        findings.sort_by_key(|finding| finding.at);
        findings
    }
}
