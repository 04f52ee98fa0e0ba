//! The pages on leaks, crashes and data flow.

use crate::docs::page::Page;

pages! {
    causes: "docs/reference/passes/causes.md",
    leaks: "docs/reference/passes/leaks.md",
    pov_classify: "docs/reference/passes/pov-classify.md",
    taint: "docs/reference/passes/taint.md",
}

fn causes(page: &mut Page) {
    page.theft();
    page.prints("httpd opens the flag's file");
}

fn leaks(page: &mut Page) {
    page.theft();
    page.prints("ALERT: leak: it sends FLAG{0123456789abcdef}");
}

fn pov_classify(page: &mut Page) {
    page.write("pov.xml", page.stack("stack"));
    page.prints("root cause: stack!greet");
}

fn taint(page: &mut Page) {
    page.shell("echo 'FLAG{0123}' >/flag; head -c9 /flag | tail -c4 >/tmp/x")
        .expect(0);
    page.prints("goes to /tmp/x, as bytes 0-3 of 4, from bytes 5-8 of file:/flag");
}
