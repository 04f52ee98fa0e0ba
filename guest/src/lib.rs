//! Assembles the images that a Reprise guest runs.
