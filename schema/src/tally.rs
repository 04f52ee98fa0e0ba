//! Counting what a log holds.

use serde::{Deserialize, Serialize};

use crate::{Action, Ending, Event, Kind, PointKind};

/// The totals of a log's events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub events: u64,
    pub interrupts: u64,
    pub landmarks: u64,
    pub alarms: u64,
    pub input_bytes: u64,
    /// Those that the guest received.
    pub packets: u64,
    pub packet_bytes: u64,
    /// The time of the last event.
    pub nanoseconds: u64,
    /// `None` while the log is incomplete.
    #[serde(skip)]
    pub ending: Option<Ending>,
    /// Of all RAM, registers and output at the end.
    pub digest: Option<String>,
}

impl Tally {
    pub fn add(&mut self, event: &Event) {
        self.events += 1;
        self.nanoseconds = event.time;
        match &event.kind {
            Kind::Input { bytes, .. } => self.input_bytes += bytes.len() as u64,
            Kind::Alarm { .. } => self.alarms += 1,
            Kind::Moment(moment) => {
                self.landmarks += u64::from(moment.place == PointKind::Landmark);
                self.packets += moment.packets.len() as u64;
                self.packet_bytes += moment
                    .packets
                    .iter()
                    .map(|packet| packet.len() as u64)
                    .sum::<u64>();
                match moment.action {
                    Action::Advance { vector, .. } => {
                        self.interrupts += u64::from(vector.is_some())
                    }
                    Action::Check => {}
                    Action::End(ending) => {
                        self.ending = Some(ending);
                        self.digest = moment.proof.as_ref().map(|proof| proof.digest());
                    }
                }
            }
        }
    }
}
