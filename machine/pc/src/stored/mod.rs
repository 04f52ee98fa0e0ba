//! The JSON in snapshots and keyframes.
//!
//! Users keep these for good, so they have types of their own, which change only by gaining a field
//! with a default. The live structures are free to change, and the conversions here then fail to
//! compile until they say what becomes of the old fields.

mod cpu;
mod devices;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::keyframe::State;

/// Why what was stored is no state that a machine can be in.
pub(crate) type Invalid = &'static str;

/// The stored form of a live value.
pub(crate) trait Stored<Live> {
    fn store(live: &Live) -> Self;
    fn load(self) -> Result<Live, Invalid>;
}

macro_rules! stored_as_themselves {
    ($($plain:ty),*) => {$(
        impl Stored<$plain> for $plain {
            fn store(live: &Self) -> Self {
                Clone::clone(live)
            }

            fn load(self) -> Result<Self, Invalid> {
                Ok(self)
            }
        }
    )*};
}

stored_as_themselves!(
    bool,
    u8,
    u16,
    u32,
    u64,
    u128,
    Option<u16>,
    Option<u32>,
    Option<u64>,
    Option<[u8; 7]>
);

impl<Live, T: Stored<Live>, const N: usize> Stored<[Live; N]> for [T; N] {
    fn store(live: &[Live; N]) -> Self {
        live.each_ref().map(T::store)
    }

    fn load(self) -> Result<[Live; N], Invalid> {
        let items: Vec<_> = self.into_iter().map(T::load).collect::<Result<_, _>>()?;
        Ok(items.try_into().ok().expect("there is one for each"))
    }
}

impl<Live, T: Stored<Live>> Stored<Vec<Live>> for Vec<T> {
    fn store(live: &Vec<Live>) -> Self {
        live.iter().map(T::store).collect()
    }

    fn load(self) -> Result<Vec<Live>, Invalid> {
        self.into_iter().map(T::load).collect()
    }
}

/// Declares a stored structure whose fields still match those of the live one by name.
macro_rules! stored {
    (struct $name:ident for $live:ty { $($(#[$rule:meta])* $field:ident: $form:ty,)* }) => {
        #[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
        pub(crate) struct $name {
            $($(#[$rule])* $field: $form,)*
        }

        impl $crate::stored::Stored<$live> for $name {
            fn store(live: &$live) -> Self {
                Self {
                    $($field: $crate::stored::Stored::store(&live.$field),)*
                }
            }

            fn load(self) -> Result<$live, $crate::stored::Invalid> {
                type Live = $live;
                Ok(Live {
                    $($field: $crate::stored::Stored::load(self.$field)?,)*
                })
            }
        }
    };
}

use stored;

/// A field that has been added is left out while it has its default, as older files have it.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn are_default<T: Default + PartialEq>(values: &[T]) -> bool {
    values.iter().all(is_default)
}

/// The description at the start of a snapshot.
#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub machine: u16,
    /// It is read only once `machine` is known to be a version that we have.
    pub model: Option<serde_json::Value>,
    pub memory: u64,
    pub cpu: cpu::Cpu,
    pub devices: devices::Devices,
    pub kernel_slide: u64,
    /// The frames of RAM that follow, and then the blocks of the disk.
    pub runs: Vec<Range<usize>>,
    pub blocks: Vec<Range<u32>>,
}

stored! {
    struct Keyframe for State {
        cpu: cpu::Cpu,
        devices: devices::Devices,
        progress: Progress,
        output: [u8; 32],
        memory: MemoryDigest,
        sizes: Vec<u64>,
    }
}

stored! {
    struct Progress for crate::machine::Progress {
        epoch: u64,
        retired: Option<u64>,
        synchronous_points: u64,
        synchronous: bool,
        halted: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        clock_counted: Option<u64>,
        #[serde(default, skip_serializing_if = "is_default")]
        clock_leads: bool,
    }
}

stored! {
    struct MemoryDigest for reprise_schema::MemoryDigest {
        sum: u64,
        weighted: u64,
    }
}

impl From<State> for Keyframe {
    fn from(state: State) -> Self {
        Self::store(&state)
    }
}

impl TryFrom<Keyframe> for State {
    type Error = Invalid;

    fn try_from(keyframe: Keyframe) -> Result<Self, Invalid> {
        keyframe.load()
    }
}

#[test]
fn a_keyframe_of_the_first_release_is_written_as_it_was_read() {
    let released = include_str!("keyframe-1.json").trim_end();
    let state: State = serde_json::from_str(released).unwrap();
    assert_eq!(serde_json::to_string(&state).unwrap(), released);
}
