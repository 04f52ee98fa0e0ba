//! `struct ksignal`: a signal on its way to a handler.

structure! {
    pub(crate) struct KernelSignal = "ksignal" {
        pub info: [u8; 48] = "info",
    }
}
