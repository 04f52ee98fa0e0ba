//! How much of a call to read.

#[derive(Clone, Copy, clap::Args)]
pub struct Detail {
    /// Show this many bytes of data, and this many items of a list but at least 32
    #[arg(short, long, value_name = "BYTES", default_value_t = 32)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    pub string_limit: u32,
    /// Show the file, pipe or socket behind each descriptor
    #[arg(short = 'y', long)]
    pub descriptors: bool,
    /// Show the environment that a program is given, and not only its size
    #[arg(long)]
    pub environment: bool,
}

impl Detail {
    pub fn limit(self) -> usize {
        self.string_limit as usize
    }
}
