//! Subcommands that take their usual arguments, and return their JSON.

use std::ffi::OsString;

use pyo3::prelude::*;
use reprise::embed;

use crate::failure;
use crate::worker::Raised;

#[pyfunction]
pub fn diff(py: Python, words: Vec<OsString>) -> PyResult<String> {
    Raised::during(py, |raised| {
        Ok(embed::diff(words, &|_| raised.any())
            .map_err(failure)?
            .to_string())
    })
}

#[pyfunction]
pub fn export_memory(py: Python, words: Vec<OsString>) -> PyResult<String> {
    Raised::during(py, |raised| {
        Ok(embed::export_memory(words, &|_| raised.any())
            .map_err(failure)?
            .to_string())
    })
}

#[pyfunction]
pub fn export_symbols(py: Python, words: Vec<OsString>) -> PyResult<()> {
    py.detach(|| embed::export_symbols(words).map(drop).map_err(failure))
}
