//! The kinds of finding that passes make, and the type of each one's fields.
//!
//! The published JSON Schema is made from this list, so it cannot fall out of step with the types.

use schemars::{JsonSchema, Schema, SchemaGenerator};

/// Declares a pass's kinds of finding, each with the type that it gives to
/// [`Finding::with_details`](crate::Finding::with_details).
///
/// ```text
/// finding_kinds!("connections": "session" => Session, "missed" => NoDetails);
/// ```
#[macro_export]
macro_rules! finding_kinds {
    ($analyzer:literal: $($kind:expr => $details:ty),+ $(,)?) => {
        $($crate::inventory::submit!($crate::FindingKind::new::<$details>($analyzer, $kind));)+
    };
}

/// One kind of finding. See [`finding_kinds!`].
pub struct FindingKind {
    /// The pass that makes it, or `*` if any pass may.
    pub analyzer: &'static str,
    pub kind: &'static str,
    /// Describes the fields that it adds to those of every finding.
    pub details: fn(&mut SchemaGenerator) -> Schema,
}

reprise_base::inventory::collect!(FindingKind);

impl FindingKind {
    pub const fn new<T: JsonSchema>(analyzer: &'static str, kind: &'static str) -> Self {
        Self {
            analyzer,
            kind,
            details: T::json_schema,
        }
    }

    /// All that this program knows, in no order.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        reprise_base::inventory::iter::<Self>.into_iter()
    }
}

/// For a kind of finding that adds no fields.
#[derive(JsonSchema)]
pub struct NoDetails {}

/// For a kind of finding that has an [`Attachment`](crate::Attachment), and otherwise `T`'s fields.
#[derive(JsonSchema)]
#[schemars(inline)]
pub struct WithFile<T> {
    /// The name of the file that was written for it.
    pub file: Option<String>,
    #[serde(flatten)]
    pub details: T,
}
