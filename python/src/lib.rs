//! The native half of the Python package. It speaks in plain values and JSON, and the package's
//! Python gives them their shape.
//!
//! A guest never runs while the GIL is held. Work whose machine outlives a call has a [`worker`]
//! thread, and the rest runs on the caller's, so that its callbacks do too. Either way Ctrl-C is
//! heard.
#![deny(unsafe_code)]

mod analysis;
mod callbacks;
mod commands;
mod recording;
mod timeline;
mod trace;
mod view;
mod worker;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(
    reprise,
    Error,
    PyException,
    "Reprise could not do what was asked."
);
pyo3::create_exception!(
    reprise,
    SeekError,
    Error,
    "The replay never comes to that place."
);
pyo3::create_exception!(
    reprise,
    Unmapped,
    Error,
    "The guest has no memory to read there."
);
pyo3::create_exception!(
    reprise,
    Unverified,
    Error,
    "The replay diverged, or the trace is incomplete."
);
pyo3::create_exception!(
    reprise,
    Unchecked,
    Unverified,
    "A check could not be made in full."
);

/// Words an error as the command does.
fn failure(error: impl Into<anyhow::Error>) -> PyErr {
    let error = error.into();
    match error.downcast_ref::<clap::Error>() {
        Some(usage) => {
            let text = usage.to_string();
            let complaint = text
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ");
            pyo3::exceptions::PyValueError::new_err(complaint.to_owned())
        }
        None => Error::new_err(reprise::embed::explain(&error)),
    }
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        reprise::embed::set_limits().map_err(crate::failure)
    }

    #[pymodule_export]
    use crate::analysis::Findings;
    #[pymodule_export]
    use crate::commands::{diff, export_memory, export_symbols};
    #[pymodule_export]
    use crate::recording::Recording;
    #[pymodule_export]
    use crate::timeline::Timeline;
    #[pymodule_export]
    use crate::trace::Trace;
    #[pymodule_export]
    use crate::view::View;
    #[pymodule_export]
    use crate::{Error, SeekError, Unchecked, Unmapped, Unverified};
}
