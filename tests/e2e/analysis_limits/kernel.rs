//! The limits of introspection, and of the passes that vet the kernel.
