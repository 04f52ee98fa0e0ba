//! `struct ksignal`: a signal on its way to a handler.

structure! {
    pub(crate) struct Delivery = "ksignal" {
        pub info: [u8; 48] = "info",
    }
}
