//! Batches of events. Times and counts are stored as differences, which compress well.

use std::net::{IpAddr, SocketAddr};

use capnp::{Result, struct_list};

use super::{length, malformed};
use crate::generated::trace_capnp as capn;
use crate::{
    Action, Ending, Event, Fingerprint, Kind, Mark, MemoryDigest, Moment, PointKind, Source, Word,
};

/// Defines the conversions both ways between one of our enums and its twin in the schema.
macro_rules! twins {
    ($name:ident, $twin:ident: $($variant:ident),*) => {
        impl From<$name> for capn::$twin {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }

        impl From<capn::$twin> for $name {
            fn from(value: capn::$twin) -> Self {
                match value { $(capn::$twin::$variant => Self::$variant),* }
            }
        }
    };
}

twins!(Source, Source: Entropy, WallClock, Message);
twins!(PointKind, Place: Retired, Synchronous, Window, Landmark);

fn endings(status: u8) -> [(Ending, capn::Ending); 12] {
    [
        (Ending::Exited(status), capn::Ending::Exited),
        (Ending::Failed, capn::Ending::Failed),
        (Ending::PoweredOff, capn::Ending::PoweredOff),
        (Ending::Reset, capn::Ending::Reset),
        (Ending::TripleFault, capn::Ending::TripleFault),
        (Ending::Stuck, capn::Ending::Stuck),
        (Ending::TimedOut, capn::Ending::TimedOut),
        (Ending::Interrupted, capn::Ending::Interrupted),
        (Ending::Misuse, capn::Ending::Misuse),
        (Ending::Rotated, capn::Ending::Rotated),
        (Ending::Cut, capn::Ending::Cut),
        (Ending::Panicked, capn::Ending::Panicked),
    ]
}

const MAX_EVENTS: usize = 1 << 16;

pub(super) fn encode(events: &[Event], mut list: struct_list::Builder<capn::event::Owned>) {
    let mut time = 0;
    let mut count = 0;
    let mut alarm = 0;
    for (index, event) in (0..).zip(events) {
        let mut out = list.reborrow().get(index);
        out.set_elapsed(event.time.wrapping_sub(time));
        time = event.time;
        match &event.kind {
            Kind::Input { source, bytes } => {
                let mut out = out.init_input();
                out.set_source((*source).into());
                out.set_bytes(bytes);
            }
            Kind::Alarm { ticks } => {
                out.set_alarm(ticks.wrapping_sub(std::mem::replace(&mut alarm, *ticks)))
            }
            Kind::Moment(moment) => {
                encode_moment(moment, count, out.init_moment());
                count = moment.count;
            }
        }
    }
}

fn encode_moment(moment: &Moment, previous_count: u64, mut out: capn::event::moment::Builder) {
    out.set_place(moment.place.into());
    out.set_count(moment.count.wrapping_sub(previous_count));
    out.set_rip(moment.mark.rip);
    out.set_flags(moment.mark.flags);
    out.set_registers(moment.mark.registers);
    if let Some(proof) = &moment.proof {
        encode_fingerprint(proof, out.reborrow().init_proof());
    }
    if !moment.packets.is_empty() {
        let mut packets = out.reborrow().init_packets(length(&moment.packets));
        (0..)
            .zip(&moment.packets)
            .for_each(|(index, packet)| packets.set(index, packet));
    }
    if !moment.peers.is_empty() {
        let mut peers = out.reborrow().init_peers(length(&moment.peers));
        for (index, peer) in (0..).zip(&moment.peers) {
            if let Some(peer) = peer {
                peers.set(index, &encode_peer(peer));
            }
        }
    }
    let mut action = out.init_action();
    match moment.action {
        Action::Advance {
            wake,
            power_button,
            card,
            vector,
        } => {
            let mut out = action.init_advance();
            out.set_wake(wake);
            out.set_power_button(power_button);
            out.set_card(card);
            out.set_vector(vector.unwrap_or(0));
        }
        Action::Check => action.set_check(()),
        Action::End(ending) => {
            let status = if let Ending::Exited(status) = ending {
                status
            } else {
                0
            };
            let twin = endings(status)
                .into_iter()
                .find(|&(ours, _)| ours == ending);
            let mut out = action.init_end();
            out.set_ending(twin.expect("every ending is listed").1);
            out.set_status(status);
        }
    }
}

fn encode_peer(peer: &SocketAddr) -> Vec<u8> {
    let port = peer.port().to_be_bytes();
    match peer.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &port].concat(),
        IpAddr::V6(ip) => [&ip.octets()[..], &port].concat(),
    }
}

fn decode_peer(bytes: &[u8]) -> Result<Option<SocketAddr>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let peer = bytes.split_last_chunk().and_then(|(ip, &port)| {
        let ip = <[u8; 4]>::try_from(ip)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(ip).map(IpAddr::from));
        Some(SocketAddr::new(ip.ok()?, u16::from_be_bytes(port)))
    });
    peer.map(Some)
        .ok_or_else(|| malformed("a peer is no address and port"))
}

fn encode_fingerprint(proof: &Fingerprint, mut out: capn::fingerprint::Builder) {
    out.set_registers(&proof.registers[..])
        .expect("16 words fit in a list");
    out.set_ticks(proof.ticks);
    out.set_float(proof.float);
    out.set_system(proof.system);
    out.set_output(proof.output);
    out.set_memory_sum(proof.memory.sum);
    out.set_memory_weighted(proof.memory.weighted);
    let mut witnesses = out.init_witnesses(length(&proof.witnesses));
    for (index, &(word, value)) in (0..).zip(&proof.witnesses) {
        let mut out = witnesses.reborrow().get(index);
        out.set_value(value);
        match word {
            Word::Ram(address) => out.set_ram(address),
            Word::Fpu(index) => out.set_fpu(index),
        }
    }
}

pub(super) fn decode(list: struct_list::Reader<capn::event::Owned>) -> Result<Vec<Event>> {
    if list.len() as usize > MAX_EVENTS {
        return Err(malformed("it has too many events"));
    }
    let mut time = 0u64;
    let mut count = 0;
    let mut alarm = 0u64;
    let decode = |event: capn::event::Reader| {
        time = time
            .checked_add(event.get_elapsed())
            .ok_or_else(|| malformed("its time overflows"))?;
        let kind = match event.which()? {
            capn::event::Input(input) => Kind::Input {
                source: input.get_source()?.into(),
                bytes: input.get_bytes()?.into(),
            },
            capn::event::Alarm(increase) => {
                alarm = alarm.wrapping_add(increase);
                Kind::Alarm { ticks: alarm }
            }
            capn::event::Moment(moment) => {
                let moment = decode_moment(moment, count)?;
                count = moment.count;
                Kind::Moment(moment)
            }
        };
        Ok(Event { time, kind })
    };
    list.iter().map(decode).collect()
}

fn decode_moment(moment: capn::event::moment::Reader, previous_count: u64) -> Result<Moment> {
    use capn::event::moment::action;
    let action = match moment.get_action().which()? {
        action::Advance(advance) => Action::Advance {
            wake: advance.get_wake(),
            card: advance.get_card(),
            power_button: advance.get_power_button(),
            vector: Some(advance.get_vector()).filter(|&v| v != 0),
        },
        action::Check(()) => Action::Check,
        action::End(end) => {
            let ending = end.get_ending()?;
            let twin = endings(end.get_status())
                .into_iter()
                .find(|&(_, theirs)| theirs == ending);
            Action::End(twin.expect("every ending is listed").0)
        }
    };
    let place = moment.get_place()?.into();
    let proof = moment
        .has_proof()
        .then(|| decode_fingerprint(moment.get_proof()?))
        .transpose()?;
    if proof.is_none()
        && (place == PointKind::Landmark || !matches!(action, Action::Advance { .. }))
    {
        return Err(malformed("a landmark, check or end has no proof"));
    }
    let packets = moment.get_packets()?;
    let most = if matches!(action, Action::Advance { .. }) {
        Moment::MAX_PACKETS
    } else {
        0
    };
    let peers = moment.get_peers()?;
    if packets.len().max(peers.len()) as usize > most {
        return Err(malformed("a moment has too many packets"));
    }
    Ok(Moment {
        packets: packets
            .iter()
            .map(|packet| Ok(packet?.into()))
            .collect::<Result<_>>()?,
        peers: peers
            .iter()
            .map(|peer| decode_peer(peer?))
            .collect::<Result<_>>()?,
        place,
        count: previous_count.wrapping_add(moment.get_count()),
        mark: Mark {
            rip: moment.get_rip(),
            flags: moment.get_flags(),
            registers: moment.get_registers(),
        },
        proof: proof.map(Box::new),
        action,
    })
}

fn decode_fingerprint(proof: capn::fingerprint::Reader) -> Result<Fingerprint> {
    let registers = proof.get_registers()?;
    let witnesses = proof.get_witnesses()?;
    if registers.len() != 16 || witnesses.len() as usize > Fingerprint::MAX_WITNESSES {
        return Err(malformed(
            "a proof has the wrong number of registers or witnesses",
        ));
    }
    let witness = |witness: capn::witness::Reader| {
        let word = match witness.which()? {
            capn::witness::Ram(address) => Word::Ram(address),
            capn::witness::Fpu(index) => Word::Fpu(index),
        };
        Ok((word, witness.get_value()))
    };
    Ok(Fingerprint {
        registers: registers
            .iter()
            .collect::<Vec<_>>()
            .try_into()
            .expect("the length was checked"),
        ticks: proof.get_ticks(),
        float: proof.get_float(),
        system: proof.get_system(),
        output: proof.get_output(),
        memory: MemoryDigest {
            sum: proof.get_memory_sum(),
            weighted: proof.get_memory_weighted(),
        },
        witnesses: witnesses.iter().map(witness).collect::<Result<_>>()?,
    })
}
