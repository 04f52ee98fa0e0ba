//! The agent as a program.
//!
//! The one that goes into guests is built `freestanding`: without `std`, since that would link the
//! LGPL's glibc into the product. A build of the whole workspace turns `std` on in the crates that
//! we share with the host, so there this is an ordinary program, which serves only to be checked.
#![cfg_attr(freestanding, no_std, no_main)]

#[cfg_attr(
    not(freestanding),
    allow(dead_code, reason = "the C library and `std` do these jobs")
)]
mod runtime;

extern "C" fn start() -> ! {
    reprise_agent::run();
    reprise_agent::exit(1)
}

#[cfg(not(freestanding))]
fn main() {
    start()
}
