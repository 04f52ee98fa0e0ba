//! Runs a Reprise guest live and logs its inputs.
