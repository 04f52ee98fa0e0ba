//! The pages on working on Reprise.

use crate::docs::page::Page;

pages! {
    benchmarks: "docs/benchmarks.md",
    contributing: "CONTRIBUTING.md",
    testing: "docs/internals/testing.md",
}

/// Every example on these pages builds the project.
fn only_builds(page: &mut Page) {
    while !page.unread.is_empty() {
        page.builds();
    }
}

fn benchmarks(page: &mut Page) {
    only_builds(page);
}

fn contributing(page: &mut Page) {
    only_builds(page);
}

fn testing(page: &mut Page) {
    only_builds(page);
}
