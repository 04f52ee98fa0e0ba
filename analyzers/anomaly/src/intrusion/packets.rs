//! The traits that packets show. It reads any protocol as lines of text, which finds less in those
//! that are not.

use std::collections::{BTreeSet, VecDeque};

use reprise_pass::network::{Connection, Delivery, Ending};

use crate::intrusion::traits::{Trait, Traits};

/// The words of a connection are those of its opening: so many bytes each way. Later ones count as
/// amounts.
const OPENING: usize = 2048;
/// How many connections before one count as recent.
const RECENT: usize = 16;

/// The last connections to begin, newest first.
#[derive(Default)]
pub struct RecentConnections(VecDeque<Connection>);

/// What the packets of one connection have shown so far.
#[derive(Default)]
pub struct Exchange {
    data: [Vec<u8>; 2],
    lines: u64,
    /// As it began: how many recent connections its client had opened without sending anything, and
    /// on how many ports.
    silent_before: Option<(usize, usize)>,
}

impl Exchange {
    pub fn add(
        &mut self,
        &Delivery {
            connection,
            side,
            data,
            ..
        }: &Delivery,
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
        self.lines += data
            .iter()
            .filter(|&&byte| side == 0 && byte == b'\n')
            .count() as u64;
        self.data[side].extend(data.iter().take(OPENING - self.data[side].len()));
    }

    pub fn describe(self, connection: &Connection, traits: &mut Traits) {
        let senders = [
            "in silence",
            "by the client alone",
            "by the server alone",
            "with both",
        ];
        let [sent, received] = connection.bytes;
        let senders = senders[usize::from(sent > 0) + 2 * usize::from(received > 0)];
        traits.note(
            Trait::Course,
            &format!("{} {senders}", connection.ending().name()),
        );
        let (crowd, sweep) = self.silent_before.filter(|_| sent == 0).unwrap_or_default();
        let amounts = [
            (Trait::Sent, sent),
            (Trait::Received, received),
            (Trait::Lines, self.lines),
        ];
        for (of, amount) in amounts
            .into_iter()
            .chain([(Trait::Crowd, crowd as u64), (Trait::Sweep, sweep as u64)])
        {
            traits.count(of, amount);
        }
        let [request, reply] = self
            .data
            .each_ref()
            .map(|data| String::from_utf8_lossy(data));
        read_request(&request, traits);
        let is_status =
            |word: &&str| word.len() == 3 && word.bytes().all(|byte| byte.is_ascii_digit());
        for status in reply
            .lines()
            .filter_map(|line| line.split(' ').take(2).find(is_status))
        {
            traits.note(Trait::Reply, status);
            traits.count(Trait::Refusals, (status >= "400").into());
        }
    }
}

fn read_request(request: &str, traits: &mut Traits) {
    let opening = Vec::from_iter(request.split_whitespace().take(2)).join(" ");
    for command in request
        .lines()
        .filter_map(|line| line.split_whitespace().next())
    {
        traits.note(Trait::Command, command);
        traits.note(Trait::Habit, &format!("{command} after {opening}"));
    }
    for run in
        request.split(|letter: char| letter.is_ascii_alphanumeric() || letter.is_ascii_whitespace())
    {
        let symbols = Vec::from_iter(run.chars());
        for group in symbols.chunks(1).chain(symbols.windows(2)) {
            traits.note(Trait::Symbol, &String::from_iter(group));
        }
    }
    traits.count(
        Trait::LongestWord,
        request.split_whitespace().map(str::len).max().unwrap_or(0) as u64,
    );
}
