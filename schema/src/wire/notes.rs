//! Lists of notes, in the header or in a frame.

use capnp::{Result, struct_list};

use crate::Note;
use crate::generated::trace_capnp::note::Owned;

pub(super) fn encode(notes: &[Note], mut list: struct_list::Builder<Owned>) {
    for (index, (name, value)) in (0..).zip(notes) {
        let mut out = list.reborrow().get(index);
        out.set_name(name);
        out.set_value(value);
    }
}

pub(super) fn decode(list: struct_list::Reader<Owned>) -> Result<Vec<Note>> {
    list.iter()
        .map(|note| {
            Ok((
                note.get_name()?.to_string()?,
                note.get_value()?.to_string()?,
            ))
        })
        .collect()
}
