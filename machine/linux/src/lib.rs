//! Unpacks, patches and loads Linux kernel images for Reprise.
