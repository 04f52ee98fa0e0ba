//! Every message after the header.

use capnp::{Result, message, serialize};

use super::{events, length, malformed, notes, optional, parse};
use crate::generated::trace_capnp::frame::{Builder, Reader, Which};
use crate::generated::trace_capnp::{keyframe, pages};
use crate::{Entry, Event, Keyframe, Link, Note, Pages, Seal};

/// `size` is about what the message needs. With one segment, it needs no far pointers.
fn build(size: usize, fill: impl FnOnce(Builder)) -> Vec<u8> {
    let words = u32::try_from(size / 8 + 16).unwrap_or(u32::MAX);
    let mut message =
        message::Builder::new(message::HeapAllocator::new().first_segment_words(words));
    fill(message.init_root());
    serialize::write_message_to_words(&message)
}

pub(crate) fn batch(batch: &[Event], size: usize) -> Vec<u8> {
    build(size, |out| {
        events::encode(batch, out.init_events(length(batch)))
    })
}

pub(crate) fn keyframe(keyframe: &Keyframe) -> Vec<u8> {
    build(keyframe.state.len(), |out| {
        let mut out = out.init_keyframe();
        out.set_time(keyframe.time);
        out.set_state(&keyframe.state);
        out.set_pages(keyframe.pages);
    })
}

pub(crate) fn pages(pages: &Pages) -> Vec<u8> {
    build(pages.numbers.len() * (4 + Pages::SIZE), |out| {
        let mut out = out.init_pages();
        out.set_volume(pages.volume);
        out.set_contents(&pages.contents);
        let mut numbers = out.init_numbers(length(&pages.numbers));
        let mut previous = 0;
        for (index, &number) in (0..).zip(&pages.numbers) {
            numbers.set(
                index,
                number.wrapping_sub(std::mem::replace(&mut previous, number)),
            );
        }
    })
}

pub(crate) fn kernel(notes: &[u8]) -> Vec<u8> {
    build(notes.len(), |mut out| out.set_kernel(notes))
}

pub(crate) fn seal(signature: &[u8]) -> Vec<u8> {
    build(signature.len(), |mut out| out.set_seal(signature))
}

pub(crate) fn notes(list: &[Note]) -> Vec<u8> {
    build(1024, |out| {
        notes::encode(list, out.init_notes(length(list)))
    })
}

/// Any other frame has none.
pub(crate) fn decode_notes(bytes: &[u8]) -> Result<Vec<Note>> {
    match parse(bytes)?.get_root::<Reader>()?.which()? {
        Which::Notes(list) => notes::decode(list?),
        _ => Ok(Vec::new()),
    }
}

/// `link` is that of the frame before.
pub(crate) fn decode(bytes: &[u8], link: Link) -> Result<Vec<Entry>> {
    let message = parse(bytes)?;
    Ok(match message.get_root::<Reader>()?.which()? {
        Which::Events(list) => events::decode(list?)?
            .into_iter()
            .map(Entry::Event)
            .collect(),
        Which::Keyframe(keyframe) => vec![Entry::Keyframe(decode_keyframe(keyframe?)?)],
        Which::Pages(pages) => vec![Entry::Pages(decode_pages(pages?)?)],
        Which::Kernel(notes) => vec![Entry::Kernel(notes?.into())],
        Which::Seal(signature) => vec![Entry::Seal(Seal {
            link,
            signature: optional(signature?)?,
        })],
        Which::Notes(_) => Vec::new(),
    })
}

fn decode_keyframe(keyframe: keyframe::Reader) -> Result<Keyframe> {
    if keyframe.get_pages() > Keyframe::MAX_PAGES {
        return Err(malformed(
            "its keyframe claims more than the limit of 128 GiB",
        ));
    }
    Ok(Keyframe {
        time: keyframe.get_time(),
        state: keyframe.get_state()?.into(),
        pages: keyframe.get_pages(),
    })
}

fn decode_pages(pages: pages::Reader) -> Result<Pages> {
    let increases = pages.get_numbers()?;
    let contents = pages.get_contents()?;
    if contents.is_empty() || contents.len() != increases.len() as usize * Pages::SIZE {
        return Err(malformed("its pages do not match their numbers"));
    }
    let add = |number: &mut u32, increase| {
        *number = number.wrapping_add(increase);
        Some(*number)
    };
    let numbers = increases.iter().scan(0, add).collect();
    Ok(Pages {
        volume: pages.get_volume(),
        numbers,
        contents: contents.into(),
    })
}
