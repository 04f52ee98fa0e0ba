//! Putting the guest's fragmented packets together again.
//!
//! The link loses and reorders nothing, so a fragment that is out of order ends its packet.

use std::borrow::Cow;
use std::collections::VecDeque;

use smoltcp::wire::Ipv4Packet;

/// Unfinished packets. One more displaces the oldest.
const MOST_PARTIAL: usize = 16;

/// Each is a first fragment, header and all, followed by the payloads of the next ones.
#[derive(Default)]
pub struct Fragments(VecDeque<Vec<u8>>);

impl Fragments {
    /// Returns the whole packet that this one is, or completes.
    pub fn assemble<'a>(&mut self, packet: Ipv4Packet<&'a [u8]>) -> Option<Cow<'a, [u8]>> {
        let offset = usize::from(packet.frag_offset());
        let is_last = !packet.more_frags();
        let bytes = &packet.clone().into_inner()[..packet.total_len().into()];
        if offset == 0 && is_last {
            return Some(bytes.into());
        }
        let same = |start: &Vec<u8>| Ipv4Packet::new_unchecked(start).get_key() == packet.get_key();
        let earlier = self
            .0
            .iter()
            .position(same)
            .and_then(|index| self.0.remove(index));
        let mut whole = bytes.to_vec();
        if offset != 0 {
            whole = earlier?;
            if whole.len() != usize::from(Ipv4Packet::new_unchecked(&whole).header_len()) + offset {
                return None;
            }
            whole.extend(packet.payload());
        }
        let length = u16::try_from(whole.len()).ok()?;
        if !is_last {
            self.0.truncate(MOST_PARTIAL - 1);
            self.0.push_front(whole);
            return None;
        }
        let mut whole = Ipv4Packet::new_unchecked(whole);
        whole.set_total_len(length);
        whole.set_more_frags(false);
        whole.fill_checksum();
        Some(whole.into_inner().into())
    }
}
