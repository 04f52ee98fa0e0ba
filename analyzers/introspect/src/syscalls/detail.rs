//! How much of a call to read.

#[derive(Clone, Copy)]
pub struct Detail {
    /// How many bytes of data to read, and how many items of a list if that is more than 32.
    pub string_limit: u32,
    /// Whether to find what each descriptor stands for.
    pub descriptors: bool,
    /// Whether to read the environment that a program is given.
    pub environment: bool,
}

impl Detail {
    pub fn limit(self) -> usize {
        self.string_limit as usize
    }
}
