//! Deciding what each flag that has left amounts to: a hop, a checker's routine, or a leak.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use reprise_pass::network::{Request, Requests};
use reprise_pass::{Finding, Findings, Guest, limit, readable};
use rustc_hash::FxHashSet;

use super::details::Excuse;
use super::exposure::{Coverage, Extent};
use super::flags::FlagId;
use super::journey::Journeys;
use super::leak::{Leak, Theft, connection_name};
use super::routes::Routes;
use super::scanner::Search;
use super::sighting::{Sender, Sighting};
use super::stream::{Content, Departure, Path};

limit!(
    static PARTS = "partial-leaks",
    1 << 16,
    "pairs of a flag and an address that received part of it",
    "later parts are not added up",
);

/// A flag's format gives away about as many bytes, so fewer are worth no warning.
const TELLING_PART: usize = 8;

/// What a verdict is made from, besides the departure itself.
pub struct Context<'a, 'f> {
    pub search: &'a mut Search,
    pub journeys: &'a Journeys,
    pub requests: &'a Requests,
    pub guest: &'a Guest<'a>,
    pub findings: &'a mut Findings<'f>,
}

#[derive(Default)]
pub struct Judge {
    checkers: Vec<IpNet>,
    benign_routes: FxHashSet<String>,
    /// Whether clients can come from outside. The guest's edge is then its card.
    pub is_reachable: bool,
    routes: Routes,
    /// What each address has had of each flag, over all its requests. The leak is the latest.
    parts: BTreeMap<(Option<IpAddr>, FlagId), Leak>,
    /// Those whose parts have come to a leak, so that a leftover part is no news.
    summed: FxHashSet<(Option<IpAddr>, FlagId)>,
    /// The addresses and flags for which a hash or a cipher text has been reported.
    scrambled: FxHashSet<(Option<IpAddr>, FlagId)>,
    /// The kinds of unchecked finding that have been reported. Each is reported once.
    warned: FxHashSet<&'static str>,
}

impl Judge {
    pub fn new(checkers: Vec<IpNet>, benign_routes: Vec<String>) -> Self {
        Self {
            checkers,
            benign_routes: benign_routes.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Whether no finding of this kind has been asked about before.
    pub fn is_first(&mut self, kind: &'static str) -> bool {
        self.warned.insert(kind)
    }

    /// Reports a departure if it is worth it, and returns it if it is an alert.
    pub fn judge(&mut self, departure: Departure, context: &mut Context) -> Option<Theft> {
        let Departure {
            content,
            path,
            is_local,
        } = departure;
        let sender = match &content {
            Content::Flag(sighting) => &sighting.sender,
            Content::Line(_, sender) => sender,
        };
        let is_reply = path.is_some_and(|path| path.is_reply);
        let is_hop = sender.as_ref().is_some_and(|it| it.send.is_hop);
        if is_local && (is_hop || self.is_reachable && !is_reply) {
            return None;
        }
        match content {
            Content::Flag(sighting) => self.judge_flag(sighting, path, is_local, context),
            Content::Line(text, sender) => {
                let is_excused = is_local && self.is_reachable || self.goes_to_checker(path);
                if !is_excused && self.is_first("flag-unseen") {
                    context
                        .findings
                        .report(unknown_line(&text, sender, path, context.guest));
                }
                None
            }
        }
    }

    fn judge_flag(
        &mut self,
        sighting: Sighting,
        path: Option<Path>,
        is_local: bool,
        context: &mut Context,
    ) -> Option<Theft> {
        let flag = sighting.flag;
        if is_local && is_planting(&sighting, path, context) {
            return None;
        }
        let is_of_file = context.search.flags.get(flag).is_of_file;
        let has_planted = |request: &Request| {
            self.is_checker(request.client.ip()) || brings(request, flag, context.search)
        };
        let mut leak = Leak::new(
            sighting,
            path,
            is_of_file,
            context.journeys,
            context.guest,
            has_planted,
        );
        let known = context.search.flags.get(flag);
        let excuse = self.excuse(&leak, is_local);
        let key = (path.map(|path| path.destination().ip()), flag);
        if leak.sighting.extent < Extent::Most && excuse.is_some() {
            return None;
        }
        match leak.sighting.extent {
            Extent::Scrambled => {
                if PARTS.allows(self.scrambled.len() + 1) && self.scrambled.insert(key) {
                    context
                        .findings
                        .report(leak.finding(known, None, context.guest));
                }
                return None;
            }
            Extent::Part => {
                let earlier = self.parts.remove(&key);
                leak.sighting.covered |=
                    earlier.map_or_else(Coverage::default, |it| it.sighting.covered);
                if !leak.sighting.covered.is_most_of(known) {
                    if PARTS.allows(self.parts.len() + 1) {
                        self.parts.insert(key, leak);
                    }
                    return None;
                }
                leak.sighting.extent = Extent::Most;
                if PARTS.allows(self.summed.len() + 1) {
                    self.summed.insert(key);
                }
            }
            _ => {}
        }
        if self.routes.count(&leak.route, leak.at(), key.0, excuse) {
            context
                .findings
                .report(leak.finding(known, excuse, context.guest));
        }
        excuse.map_or_else(|| leak.into_theft(), |_| None)
    }

    /// Only a reply is excused by its request. What is sent elsewhere may be the work of something
    /// that a thief left for the checker to set off.
    fn excuse(&self, leak: &Leak, is_local: bool) -> Option<Excuse> {
        let is_reply = leak.path.is_some_and(|path| path.is_reply);
        let sender = leak.sighting.sender.as_ref();
        let was_brought = |it: &Sender| {
            it.send
                .socket
                .brought
                .borrow()
                .contains(&leak.sighting.flag)
        };
        if sender.is_some_and(was_brought) {
            Some(Excuse::Echo)
        } else if self.goes_to_checker(leak.path) {
            Some(Excuse::Checker)
        } else if is_local && self.is_reachable {
            Some(Excuse::Local)
        } else {
            (is_reply && self.benign_routes.contains(&*leak.route)).then_some(Excuse::Benign)
        }
    }

    fn goes_to_checker(&self, path: Option<Path>) -> bool {
        path.is_some_and(|path| self.is_checker(path.destination().ip()))
    }

    fn is_checker(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.checkers.iter().any(|it| it.contains(&address))
    }

    /// Reports the parts of flags that never came to a leak, and the routes.
    pub fn finish(&mut self, context: &mut Context) {
        let flags = &context.search.flags;
        let finding =
            |leak: &Leak| leak.finding(flags.get(leak.sighting.flag), None, context.guest);
        // An encoding by comparisons drops the labels of the letters that it replaces. Those that
        // it copies, such as the first and the last, still show that it went through the whole flag.
        let is_telling = |part: &Leak| {
            let Sighting { covered, flag, .. } = part.sighting;
            covered.count() >= TELLING_PART || covered.span() == flags.get(flag).offsets()
        };
        // A team may have several addresses, so parts that are too small alone are added up.
        let mut crumbs = BTreeMap::<FlagId, Leak>::new();
        for (key @ (_, flag), mut leak) in std::mem::take(&mut self.parts) {
            if self.summed.contains(&key) {
                continue;
            }
            if is_telling(&leak) {
                context.findings.report(finding(&leak));
                continue;
            }
            if let Some(other) = crumbs.remove(&flag) {
                leak.sighting.covered |= other.sighting.covered;
            }
            crumbs.insert(flag, leak);
        }
        for leak in crumbs.into_values().filter(is_telling) {
            let mut finding = finding(&leak);
            finding.message += "; that percentage includes the parts sent to other addresses";
            context.findings.report(finding);
        }
        for finding in self.routes.take_findings() {
            context.findings.report(finding);
        }
    }
}

/// Whether a flag that goes to a server in the guest is on its way to where it will rest. A server
/// passes on one that its request brought, and a client in the guest may post one in a form.
fn is_planting(sighting: &Sighting, path: Option<Path>, context: &mut Context) -> bool {
    let Some(path) = path.filter(|path| !path.is_reply) else {
        return false;
    };
    let served = sighting
        .sender
        .as_ref()
        .and_then(|it| it.send.request.as_ref());
    let served = served.filter(|request| request.session != path.session);
    let may_be_form = !sighting.is_literal && !context.search.flags.get(sighting.flag).is_of_file;
    let posted = context
        .requests
        .of_session(path.session)
        .filter(|_| may_be_form);
    let mut requests = served.into_iter().chain(posted);
    requests.any(|request| brings(request, sighting.flag, context.search))
}

fn brings(request: &Request, flag: FlagId, search: &mut Search) -> bool {
    let text = readable(request).unwrap_or_default();
    search
        .find_all(&text, true)
        .iter()
        .any(|it| it.flag == flag)
}

fn unknown_line(text: &str, sender: Option<Sender>, path: Option<Path>, guest: &Guest) -> Finding {
    let connection = connection_name(sender.as_ref(), path);
    let message = format!(
        "`{text}` is sent on {connection}; it is one of several lines in the flag's file, so it \
         may or may not be a flag; keep the flag alone in its file, or use --flag-pattern"
    );
    let site = sender.as_ref().map(|it| &it.send.site);
    let finding = Finding::unchecked("flag-unseen", site.map_or(guest.at, |it| it.at), message);
    finding.of(site.and_then(|site| site.task.as_ref()))
}
