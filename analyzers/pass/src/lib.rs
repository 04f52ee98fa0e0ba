//! The interface and runner of Reprise's analysis passes.
