//! A name server that knows only what the policy tells it.

use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::policy::Policy;

/// Far more than a query needs. Compression lets a long message unpack to much more.
const LONGEST_QUERY: usize = 1500;
/// With the longest name, this many still fit in 512 bytes.
const MAX_ADDRESSES: usize = 15;
/// Our answers never change, so the guest need not ask again for a day.
const LIFETIME: u32 = 86_400;

/// An unknown name is said not to exist. Some resolvers wait out their timeout after any other
/// refusal.
pub fn answer(query: &[u8], policy: &Policy) -> Option<Vec<u8>> {
    let query = Packet::parse(&query[..query.len().min(LONGEST_QUERY)]).ok()?;
    let [question] = &query.questions[..] else {
        return None;
    };
    if query.has_flags(PacketFlag::RESPONSE) || query.opcode() != OPCODE::StandardQuery {
        return None;
    }
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    match policy.addresses(&question.qname.to_string().to_ascii_lowercase()) {
        None => *reply.rcode_mut() = RCODE::NameError,
        Some(addresses) if question.qtype == QTYPE::TYPE(TYPE::A) => {
            reply
                .answers
                .extend(addresses.into_iter().take(MAX_ADDRESSES).map(|ip| {
                    ResourceRecord::new(
                        question.qname.clone(),
                        CLASS::IN,
                        LIFETIME,
                        RData::A(ip.into()),
                    )
                }));
        }
        Some(_) => {}
    }
    reply.build_bytes_vec_compressed().ok()
}
