//! The pages on recording, evidence and installing.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::json;

use crate::docs::page::Page;
use crate::support::images::{self, Container};
use crate::support::service::client;
use crate::support::{decree, project};

pages! {
    evidence: "docs/reference/evidence.md",
    guest: "docs/reference/recording/guest.md",
    images: "docs/reference/recording/images.md",
    install: "docs/install.md",
    #[ignore = "it needs user namespaces; `cargo xtask test` runs it where there are some"]
    network_with_namespaces: "docs/reference/recording/network.md",
    replay: "docs/reference/replay.md",
    security: "docs/concepts/security.md",
    services: "docs/reference/recording/services.md",
    trace_format: "docs/reference/formats/trace.md",
}

fn guest(page: &mut Page) {
    let version = client(
        "/usr/bin/python3",
        &[
            "-c",
            "import sys; print(end='python%d.%d' % sys.version_info[:2])",
        ],
    );
    page.instead("python3.11", &version.text());
    assert!(
        page.prints("")
            .lines()
            .any(|line| line.parse::<f64>().is_ok())
    );
}

fn evidence(page: &mut Page) {
    // A session skips the time in which it sleeps.
    let actions = "<delay>2470000</delay><write><data>late\\n</data></write><delay>20000</delay>";
    page.throw_actions(&[&decree::program("echo")], actions, &["--timeout", "3000"])
        .expect(1);
    page.keep("game.trace");
    page.prints("transmit(1,");
    page.shell("cp /bin/true /tmp; /tmp/true; echo notes >/tmp/notes; ping -c1 10.0.2.2")
        .expect(0);
    page.keep("game.0001.trace");
    page.prints("packets");
    page.prints("=> 0x");
    fs::create_dir(page.path("bin")).unwrap();
    symlink(
        xtask::python::tools().unwrap().join("vol"),
        page.path("bin/vol"),
    )
    .unwrap();
    page.prints("kthreadd");
    page.prints("/tmp/notes, 6 bytes, kept");
}

fn images(page: &mut Page) {
    page.write("root.tar", images::busybox().bytes());
    let script = "cd \"$0\"; mkdir root; tar xmf root.tar -C root; /sbin/mke2fs -qt ext4 -d root debian.ext4 16M";
    client("sh", &["-ec", script, page.path("").to_str().unwrap()]);
    let execution = json!({ "Cmd": ["sh", "-c", "httpd; echo serving; sleep 600"] });
    page.write(
        "nginx.tar",
        Container {
            execution,
            ..Container::of([images::busybox()])
        }
        .docker(),
    );
    assert!(page.prints("serving").contains("lost+found"));
}

fn install(page: &mut Page) {
    page.builds();
    page.prints("");
    assert!(page.path(".local/share/man/man1/reprise-record.1").exists());
    assert!(
        page.read(".local/share/bash-completion/completions/reprise")
            .starts_with(b"_reprise")
    );
}

fn network_with_namespaces(page: &mut Page) {
    page.write("www/index.html", "a page");
    page.prints("a page");
    page.write("service", "#!/bin/sh\nip route");
    client("chmod", &["+x", page.path("service").to_str().unwrap()]);
    page.instead("sudo ", "");
    page.instead("$USER", "root; ip link add br0 type bridge");
    page.under(&["unshare", "-rn"], 1, "via 10.1.0.1");
}

fn replay(page: &mut Page) {
    assert!(page.prints("verified").contains("the booted guest"));
}

fn security(page: &mut Page) {
    page.instead("referees", &rustix::process::getegid().as_raw().to_string());
    page.prints("");
    page.run(&[
        "record",
        "--engine",
        "emu",
        "-o",
        "traces/shared.trace",
        "true",
    ])
    .expect(0);
    assert_eq!(
        page.path("traces/shared.trace").metadata().unwrap().mode() & 0o777,
        0o660
    );
}

fn services(page: &mut Page) {
    page.instead(" web ", " docs-web ");
    page.run(&["store", "remove", "docs-web"]);
    page.write("www/flag", "FLAG{first}");
    page.write("fixed", "#!/bin/sh\necho patched");
    client("chmod", &["+x", page.path("fixed").to_str().unwrap()]);
    let printed = page.together(2, "patched");
    assert!(
        printed.contains("FLAG{first}") && printed.contains("FLAG{next}"),
        "{printed}"
    );
}

fn trace_format(page: &mut Page) {
    client(
        "cp",
        &[
            "-r",
            project("traces").to_str().unwrap(),
            page.path("").to_str().unwrap(),
        ],
    );
    page.prints("verified");
}
