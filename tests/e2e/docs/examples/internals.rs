//! The pages on working on Reprise.

use crate::docs::page::Page;

pages! {
    performance: "docs/benchmarks.md",
    testing: "docs/internals/testing.md",
}

fn performance(page: &mut Page) {
    page.builds();
}

fn testing(page: &mut Page) {
    page.builds();
    page.builds();
    page.builds();
    page.builds();
    page.builds();
    page.builds();
    page.builds();
    page.builds();
}
