//! Reprise's store of images, keyed by hash.
