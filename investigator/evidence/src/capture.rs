//! A run's packets as a pcapng capture, taken at the guest's card.

use std::io::{self, Write};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use reprise_pass::network::{Contents, Frame, Tracker};
use reprise_pc::Packet;
use reprise_replayer::{Observer, Replayer, Report, View};
use reprise_schema::Trace;

use crate::EvidenceError;

const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

pub struct Capture<W: Write> {
    writer: PcapNgWriter<W>,
    pub packets: u64,
    /// When the run that is being added began, since 1970.
    started: Duration,
    sessions: Tracker,
    /// An observer cannot fail, so an error waits here for the replay's end.
    written: io::Result<()>,
}

impl<W: Write> Capture<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let writer = PcapNgWriter::new(out).map_err(io::Error::other)?;
        Ok(Self {
            writer,
            packets: 0,
            started: Duration::ZERO,
            sessions: Tracker::default(),
            written: Ok(()),
        })
    }

    /// Replays a trace, and adds its packets as those of an interface with this name.
    pub fn add(
        &mut self,
        replayer: &mut Replayer,
        trace: &Trace,
        name: &str,
    ) -> Result<Report, EvidenceError> {
        let mut interface = InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0);
        interface
            .options
            .push(InterfaceDescriptionOption::IfName(name.into()));
        self.writer
            .write_pcapng_block(interface)
            .map_err(io::Error::other)?;
        self.started = Duration::from_nanos(trace.header.started);
        self.sessions = Tracker::default();
        let report = replayer.review(trace, self)?;
        std::mem::replace(&mut self.written, Ok(()))?;
        self.writer.get_mut().flush()?;
        Ok(report)
    }
}

impl<W: Write> Observer for Capture<W> {
    fn wants_packets(&self) -> bool {
        true
    }

    fn finish(&mut self, _: &View) {
        self.sessions.end_all();
    }

    fn packet(&mut self, packet: &Packet, view: &View) {
        let &Packet {
            incoming,
            time,
            ref bytes,
            ..
        } = packet;
        let session = match Contents::of(bytes) {
            Contents::Segment(segment) => {
                let frame = Frame::of_packet(packet, view.at);
                Some(self.sessions.carry(&frame, &segment, |_| {}).session)
            }
            _ => None,
        };
        self.sessions.take_ended().for_each(drop);
        let mut options = vec![EnhancedPacketOption::Flags(if incoming {
            INBOUND
        } else {
            OUTBOUND
        })];
        options.extend(session.map(|session| {
            EnhancedPacketOption::Common(CommonOption::Comment(format!("session {session}").into()))
        }));
        let block = EnhancedPacketBlock {
            interface_id: self.writer.interfaces().len() as u32 - 1,
            timestamp: self.started + Duration::from_nanos(time),
            original_len: bytes.len() as u32,
            data: bytes.into(),
            options,
        };
        if self.written.is_ok() {
            self.written = self
                .writer
                .write_pcapng_block(block)
                .map(drop)
                .map_err(io::Error::other);
            self.packets += 1;
        }
    }
}
