//! The limits of `pov-classify`.
