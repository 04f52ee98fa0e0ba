//! A Reprise pass that classifies a proof of vulnerability and finds its root cause.
#![forbid(unsafe_code)]
