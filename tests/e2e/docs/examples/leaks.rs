//! The pages on leaks, crashes and data flow.

use crate::docs::page::Page;

pages! {
    causes: "docs/reference/passes/causes.md",
    leaks: "docs/reference/passes/leaks.md",
    pov_classify: "docs/reference/passes/pov-classify.md",
    taint: "docs/reference/passes/taint.md",
}

fn causes(page: &mut Page) {
    page.prints_what_it_shows();
}

fn leaks(page: &mut Page) {
    page.theft();
    page.prints_what_it_shows();
}

fn pov_classify(page: &mut Page) {
    page.write("pov.xml", page.stack("stack"));
    page.prints_what_it_shows();
}

fn taint(page: &mut Page) {
    page.prints_what_it_shows();
}
