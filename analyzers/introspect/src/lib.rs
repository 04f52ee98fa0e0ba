//! Reads what Linux is doing from outside the guest.
