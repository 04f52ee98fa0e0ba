//! The limits of the passes that run only when they are named.
