//! The pages on investigating a server, on passes and on recovery.

use crate::behavior::planner_user;
use crate::docs::blocks;
use crate::docs::page::Page;
use crate::support::guests;
use crate::support::service::{Service, client};

pages! {
    investigate: "docs/guides/investigate.md",
    behavior: "docs/reference/passes/behavior.md",
    intrusion: "docs/reference/passes/intrusion.md",
    requests: "docs/concepts/requests.md",
    kernel_integrity: "docs/reference/passes/kernel-integrity.md",
    listings: "docs/reference/passes/listings.md",
    recovery: "docs/reference/recovery.md",
}

fn investigate(page: &mut Page) {
    page.prints_what_it_shows();
}

fn behavior(page: &mut Page) {
    page.user = planner_user();
    page.plan("IMAGE map");
    page.keep("benign/map.trace");
    page.plan("IMAGE coast");
    page.prints("then `write /tmp/dropped`");
}

fn intrusion(page: &mut Page) {
    for (paths, name) in [
        (["/hosts"; 4], "benign/web.trace"),
        (["/hosts", "/hosts", "/hosts", "/;id"], "day.trace"),
    ] {
        let service =
            Service::start(page.recorder(&["-p", "0:80/tcp"], &["httpd", "-f", "-h", "/etc"]));
        paths
            .iter()
            .for_each(|path| _ = client("curl", &[&service.url(path)]));
        service.stop();
        page.keep(name);
    }
    page.instead(
        "# then mark its attacks",
        "; sed -i '$s/0 -$/1 probe/' day.list",
    );
    page.prints("probe");
}

fn requests(page: &mut Page) {
    let service =
        Service::start(page.recorder(&["-p", "0:80/tcp"], &["httpd", "-f", "-h", "/etc"]));
    client("curl", &[&service.url("/hosts")]);
    service.stop();
    page.keep("web.trace");
    page.prints("open /etc/hosts for 127.0.0.1:");
}

fn kernel_integrity(page: &mut Page) {
    page.shell("echo -n nginx >/proc/self/comm").expect(0);
    page.prints("verified");
    let (_, policy) = blocks(&page.text)
        .find(|(kind, _)| *kind == "toml")
        .unwrap();
    page.write("policy.toml", policy);
    page.prints("verified");
}

fn listings(page: &mut Page) {
    let [calls, subject] = ["calls", "subject"].map(guests::program);
    let script = "/usr/bin/sort /etc/hosts; echo 'flag{x}' | cat; /subject";
    let copies = [
        "--copy",
        "/usr/bin/sort",
        "--copy",
        &format!("{subject}:/subject"),
    ];
    page.record(&[], &[&calls]);
    page.prints("readv(");
    page.record(&copies, &["sh", "-c", script]);
    page.prints("setlocale(");
    page.prints("verified");
    page.prints("\"flag{x}\" written at");
    page.prints(".drcov");
}

fn recovery(page: &mut Page) {
    page.user = planner_user();
    page.copy("model.toml", "service.toml");
    page.plan("IMAGE coast");
    page.prints("recovered; the service is live");
}
