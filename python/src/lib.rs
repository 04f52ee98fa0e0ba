//! The native half of the Python package. It calls the `reprise` library, and returns plain values
//! and JSON, of which the package's Python makes classes.
//!
//! A guest never runs while the GIL is held. Work whose machine outlives a call has a [`worker`]
//! thread, and the rest runs on the caller's, so that its callbacks do too. Either way Ctrl-C
//! interrupts it.
#![deny(unsafe_code)]

mod analysis;
mod callbacks;
mod errors;
mod keywords;
mod recording;
mod timeline;
mod trace;
mod view;
mod worker;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        reprise::set_limits_from_environment().map_err(crate::errors::exception)
    }

    #[pymodule_export]
    use crate::analysis::Findings;
    #[pymodule_export]
    use crate::callbacks::run_pass;
    #[pymodule_export]
    use crate::errors::{Error, SeekError, Unchecked, Unmapped, Unverified};
    #[pymodule_export]
    use crate::recording::Recording;
    #[pymodule_export]
    use crate::timeline::Timeline;
    #[pymodule_export]
    use crate::trace::Trace;
    #[pymodule_export]
    use crate::view::View;
}
