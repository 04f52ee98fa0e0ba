//! A Reprise pass that lists system calls.
