//! The package's exceptions, and which of them each of the library's errors becomes.

use pyo3::exceptions::{PyException, PyValueError};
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
    "The replay never reaches that position."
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
pub fn exception(error: reprise::Error) -> PyErr {
    let message = reprise::text::explain(&error);
    match error {
        reprise::Error::InvalidOption(_) => PyValueError::new_err(message),
        reprise::Error::Seek(reprise::pass::SeekError::Replay(_)) => Error::new_err(message),
        reprise::Error::Seek(_) => SeekError::new_err(message),
        _ => Error::new_err(message),
    }
}
