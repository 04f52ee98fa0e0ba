//! Runs the command inside a Reprise guest.
fn main() {}
