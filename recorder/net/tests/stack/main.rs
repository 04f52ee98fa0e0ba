//! The user-mode stack between real sockets on loopback and a smoltcp interface that plays the
//! guest.

mod datagrams;
mod guest;
mod hostile;
mod incoming;
mod outgoing;
