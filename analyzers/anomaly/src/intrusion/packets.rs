//! The traits that packets show.

use std::collections::{BTreeSet, VecDeque};

use reprise_pass::network::{Connection, Delivery, Ending, Request};

use crate::intrusion::protocols::Dialogue;
use crate::intrusion::traits::{Origin, Trait, Traits};

/// The words of a request and of its reply are those of their first so many bytes. Later ones count
/// as amounts.
const OPENING: usize = 2048;
/// How many connections before one count as recent.
const RECENT: usize = 16;

/// The last connections to begin, newest first.
#[derive(Default)]
pub struct RecentConnections(VecDeque<Connection>);

/// What the packets of one connection have shown so far.
#[derive(Default)]
pub struct Exchange {
    dialogue: Dialogue,
    /// The latest request, and the opening of that and of its reply.
    origin: Origin,
    data: [Vec<u8>; 2],
    /// How many bytes of each side have been counted.
    counted: [u64; 2],
    /// As it began: how many recent connections its client had opened without sending anything, and
    /// on how many ports.
    silent_before: Option<(usize, usize)>,
}

impl Exchange {
    /// Takes a delivery, and the connection's latest request. With `is_one_opening`, only the
    /// opening of the whole connection is read.
    pub fn add(
        &mut self,
        delivery: &Delivery,
        request: Option<&Request>,
        is_one_opening: bool,
        traits: &mut Traits,
    ) {
        let &Delivery {
            connection,
            side,
            data,
            ..
        } = delivery;
        let origin = request.filter(|it| it.length() > 0).map(|it| it.at);
        if origin != self.origin && (self.origin.is_none() || !is_one_opening) {
            self.read(traits);
            self.origin = origin;
        }
        traits.origin = origin;
        let more = connection.bytes[side].saturating_sub(self.counted[side]);
        self.counted[side] = connection.bytes[side];
        traits.count([Trait::Sent, Trait::Received][side], more);
        if request.is_some_and(Request::is_encrypted) {
            return;
        }
        if side == 0 {
            let lines = data.iter().filter(|&&byte| byte == b'\n').count();
            traits.count(Trait::Lines, lines as u64);
        }
        let room = OPENING - self.data[side].len();
        self.data[side].extend(&data[..data.len().min(room)]);
    }

    /// Notes the words of the latest request and of its reply.
    fn read(&mut self, traits: &mut Traits) {
        let [request, reply] = std::mem::take(&mut self.data);
        traits.origin = self.origin;
        self.dialogue
            .read_request(&request, request.len() == OPENING, traits);
        self.dialogue.read_reply(&reply, traits);
    }

    /// Takes the connection as it stands after each of its packets.
    pub fn compare(
        &mut self,
        connection: &Connection,
        RecentConnections(all): &mut RecentConnections,
    ) {
        self.silent_before.get_or_insert_with(|| {
            all.push_front(connection.clone());
            all.truncate(RECENT);
            let silent = || {
                all.iter()
                    .filter(|it| it.ends[0].ip() == connection.ends[0].ip() && it.bytes[0] == 0)
            };
            let held =
                silent().filter(|it| !matches!(it.ending(), Ending::Unanswered | Ending::Refused));
            (
                held.count(),
                BTreeSet::from_iter(silent().map(|it| it.ends[1].port())).len(),
            )
        });
        all.iter_mut()
            .filter(|it| it.session == connection.session)
            .for_each(|own| own.clone_from(connection));
    }

    pub fn describe(mut self, connection: &Connection, traits: &mut Traits) {
        self.read(traits);
        let senders = [
            "in silence",
            "by the client alone",
            "by the server alone",
            "with both",
        ];
        let [sent, received] = connection.bytes;
        let senders = senders[usize::from(sent > 0) + 2 * usize::from(received > 0)];
        // The end of the trace may cut any conversation short.
        if connection.ending() != Ending::Open || sent == 0 || received == 0 {
            traits.note(
                Trait::Course,
                &format!("{} {senders}", connection.ending().name()),
            );
        }
        let (crowd, sweep) = self.silent_before.filter(|_| sent == 0).unwrap_or_default();
        traits.count(Trait::Crowd, crowd as u64);
        traits.count(Trait::Sweep, sweep as u64);
    }
}
