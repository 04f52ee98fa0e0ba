//! Declares the `freestanding` setting, with which the guest crate builds the program that it
//! embeds.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(freestanding)");
}
