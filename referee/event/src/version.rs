//! The version that stored findings are keyed by. Nobody has to raise it: it changes with the
//! source.

use reprise_base::Limit;

/// The release, and a hash of the source of the analyzers and of all beneath them.
pub const SOURCE: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SOURCE_HASH"));

/// That, and any limit that is not at its default.
pub fn current() -> String {
    format!("{SOURCE} {}", Limit::changed()).trim_end().into()
}
