//! DECREE, the Cyber Grand Challenge's environment, inside a Linux guest.
#![forbid(unsafe_code)]
