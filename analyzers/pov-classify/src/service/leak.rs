//! One flag's whole way out, and the finding that tells of it.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::SystemTime;

use reprise_pass::network::Request;
use reprise_pass::{Finding, Guest, Severity, readable, shown_text};

use super::details::{Excuse, HopDetails, LeakDetails};
use super::exposure::Extent;
use super::flags::KnownFlag;
use super::journey::{Hop, Journeys};
use super::route;
use super::sighting::{Sender, Sighting};
use super::stream::Path;
use crate::site::Site;

/// A leak that is an alert, for its explanation.
pub struct Theft {
    pub site: Site,
    pub route: Rc<str>,
    pub request: Option<Rc<Request>>,
    /// From the first to the last, which is the send.
    pub hops: Vec<Rc<Hop>>,
}

pub struct Leak {
    pub sighting: Sighting,
    pub path: Option<Path>,
    hops: Vec<Hop>,
    /// The one that it answers, or that had it sent elsewhere.
    pub request: Option<Rc<Request>>,
    pub route: Rc<str>,
    at: u64,
    time: u64,
}

impl Leak {
    /// `has_planted` says whether a request is one that put the flag where it rested.
    pub fn new(
        sighting: Sighting,
        path: Option<Path>,
        is_of_file: bool,
        journeys: &Journeys,
        guest: &Guest,
        has_planted: impl FnMut(&Request) -> bool,
    ) -> Self {
        let send = sighting.sender.as_ref().map(|it| &it.send);
        let answered = send.and_then(|send| send.request.clone());
        let mut hops = all_hops(&sighting, journeys);
        let planting = planting(&mut hops, answered.as_deref(), has_planted);
        // All that follows a read of the flag's own file is its way out.
        if !(is_of_file && hops.first().is_some_and(|first| first.is_flag_file)) {
            hops.drain(..planting);
        }
        let request = answered.or_else(|| hops.iter().rev().find_map(|hop| hop.request.clone()));
        let server = path.map(|path| path.ends[usize::from(!path.is_reply)]);
        let server = request.as_ref().map(|it| it.server).or(server);
        let text = match &request {
            Some(request) => readable(request),
            None => Some(Vec::new()),
        };
        let mut route = route::name(server.map_or(0, |it| it.port()), text.as_deref(), &hops);
        if let Some(path) = path.filter(|path| !path.is_reply) {
            route += &format!(" to {}", path.destination().ip());
        }
        Self {
            at: send.map_or(guest.at, |send| send.site.at),
            time: send.map_or_else(|| guest.time(), |send| send.time),
            sighting,
            path,
            hops,
            request,
            route: route.into(),
        }
    }

    pub fn at(&self) -> u64 {
        self.at
    }

    pub fn client(&self) -> Option<SocketAddr> {
        let asker = self.request.as_ref().map(|request| request.client);
        self.path
            .filter(|path| path.is_reply)
            .map(|path| path.client)
            .or(asker)
    }

    /// There is none if its sender is not known.
    pub fn into_theft(self) -> Option<Theft> {
        Some(Theft {
            site: self.sighting.sender?.send.site.clone(),
            route: self.route,
            request: self.request,
            hops: self.hops.into_iter().map(Rc::new).collect(),
        })
    }

    pub fn finding(&self, flag: &KnownFlag, excused: Option<Excuse>, guest: &Guest) -> Finding {
        let sighting = &self.sighting;
        let send = sighting.sender.as_ref().map(|it| &it.send);
        let connection = connection_name(sighting.sender.as_ref(), self.path);
        let share = match sighting.extent {
            Extent::Whole => 1.0,
            _ => (100 * sighting.covered.count() / flag.offsets()) as f64 / 100.0,
        };
        let hops = self.hop_details();
        let (kind, severity) = match (sighting.extent >= Extent::Most, excused) {
            (true, None) => ("leak", Severity::Alert),
            (true, Some(_)) => ("leak", Severity::Info),
            (false, _) => ("possible-leak", Severity::Warning),
        };
        let mut message = self.message(flag, share, &connection, &hops);
        if let Some(excuse) = excused {
            message = format!("not a leak, because {}: {message}", excuse.reason());
        } else {
            message = format!("{}: {message}", kind.replace('-', " "));
        }
        let time = guest.linux.and_then(|linux| linux.time_of_day(self.time));
        let finding = Finding::new(kind, severity, self.at, message).with_details(LeakDetails {
            symbol: send.and_then(|send| send.site.code.symbol()),
            connection: &connection,
            flag: &flag.text,
            literal: sighting.is_literal,
            share,
            hops,
            client: self.client().map(|client| client.to_string()),
            session: self.path.map(|path| path.session),
            port: self.request.as_ref().map(|request| request.server.port()),
            service: send.map(|send| &*send.program),
            request: self.request.as_deref().and_then(shown_text),
            forwarded: self
                .request
                .as_ref()
                .is_some_and(|it| it.is_encrypted() && it.forwarded().is_some()),
            time: time.and_then(timestamp),
            seconds: self.time as f64 / 1e9,
            route: &self.route,
            excused,
        });
        let finding = match severity {
            Severity::Warning => finding.undecided(),
            _ => finding,
        };
        match send {
            Some(send) => finding.by(send.site.task.as_ref(), send.site.code.address),
            None => finding,
        }
    }

    fn message(
        &self,
        flag: &KnownFlag,
        share: f64,
        connection: &str,
        hops: &[HopDetails],
    ) -> String {
        let text = &flag.text;
        let what = match self.sighting.extent {
            _ if self.sighting.is_literal => text.to_string(),
            Extent::Whole => format!("{text}, encoded,"),
            Extent::Scrambled => format!("a hash or ciphertext of {text}"),
            _ => format!("{:.0}% of {text}", 100.0 * share),
        };
        let sender = self.sighting.sender.as_ref();
        let sender = sender.map_or("the guest", |it| &it.send.program);
        let mut message = format!("{sender} sends {what} on {connection}");
        let seen = self.path.map(|path| path.ends[1]);
        if let Some(client) = self.client().filter(|&client| Some(client) != seen) {
            message += &format!(", for the client {client}");
        }
        if let [first, _, ..] = hops {
            let programs = Vec::from_iter(hops.iter().map(|hop| hop.program)).join(" > ");
            let source = first
                .from
                .map(|from| format!("{from} > "))
                .unwrap_or_default();
            message += &format!("; the flag passed through {source}{programs}");
        }
        message
    }

    /// One for each stay in a process.
    fn hop_details(&self) -> Vec<HopDetails<'_>> {
        let pid = |hop: &Hop| hop.site.task.as_ref().map(|task| task.pid);
        let stays = self
            .hops
            .chunk_by(|last, next| pid(last) == pid(next) && last.program == next.program);
        stays
            .map(|stay| &stay[0])
            .map(|hop| HopDetails {
                program: &hop.program,
                pid: pid(hop),
                at: hop.site.at,
                from: (!hop.is_write).then_some(&hop.channel),
            })
            .collect()
    }
}

pub fn connection_name(sender: Option<&Sender>, path: Option<Path>) -> String {
    match (sender, path) {
        (Some(sender), _) => sender.send.socket.name.to_string(),
        (
            None,
            Some(Path {
                protocol,
                ends: [from, to],
                ..
            }),
        ) => format!("{} {from} to {to}", protocol.name()),
        (None, None) => "a packet outside any session".into(),
    }
}

/// A time of day as findings give it.
pub fn timestamp(time: SystemTime) -> Option<String> {
    Some(format!("{:.3}", jiff::Timestamp::try_from(time).ok()?))
}

/// The hops that the labels tell of, and then those of the send itself.
fn all_hops(sighting: &Sighting, journeys: &Journeys) -> Vec<Hop> {
    let Some(Sender { send, offset }) = &sighting.sender else {
        return journeys.hops(sighting.journey);
    };
    let sending = Hop {
        site: send.site.clone(),
        program: send.program.clone(),
        is_write: true,
        channel: send.socket.name.to_string(),
        file: None,
        is_flag_file: false,
        address: send.address_of(*offset),
        born: send.born,
        request: send.request.clone(),
    };
    let mut hops = match &send.relays {
        Some((path, file)) if !send.relays_flag_file => {
            let mut hops =
                journeys.hops(journeys.through(sighting.flag, sighting.journey, Some(*file)));
            hops.push(Hop {
                is_write: false,
                channel: path.clone(),
                file: Some(*file),
                is_flag_file: true,
                ..sending.clone()
            });
            hops
        }
        _ => journeys.hops(sighting.journey),
    };
    hops.push(sending);
    hops
}

/// How many hops only brought the flag to where the thief found it. They are among the first, for as
/// long as those are the work of no request or of one that planted it. Such a request is no cause,
/// so the hops lose it.
fn planting(
    hops: &mut [Hop],
    request: Option<&Request>,
    mut has_planted: impl FnMut(&Request) -> bool,
) -> usize {
    let is_planting = |hop: &&Hop| hop.request.as_deref().is_none_or(&mut has_planted);
    let before_send = &hops[..hops.len().saturating_sub(1)];
    let count = before_send.iter().take_while(is_planting).count();
    let last_read = hops[..count].iter().rposition(|hop| hop.is_flag_file);
    let first = match request {
        None => last_read.unwrap_or(0),
        // A thread's work may be for the request, though that is not known.
        Some(request) => {
            let earlier = hops[..count].partition_point(|hop| hop.site.at < request.at);
            // A service that reads its flag as it starts still has it from that file.
            last_read
                .filter(|&read| read + 1 >= earlier)
                .unwrap_or(earlier)
        }
    };
    hops[..count].iter_mut().for_each(|hop| hop.request = None);
    first
}
