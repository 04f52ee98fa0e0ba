//! For each page, what its reader has at hand, and what each of its examples must then print.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Stdio;

use serde_json::json;

use super::page::{Page, scripts};
use super::{blocks, pages};
use crate::behavior::{ask, planner_user};
use crate::pov_classify::script::{ALL, Script};
use crate::pov_classify::truth::Toy;
use crate::support::images::{self, Container};
use crate::support::service::{Service, client};
use crate::support::{decree, guests, project};

macro_rules! pages {
    ($($(#[$attribute:meta])* $test:ident: $path:literal,)*) => {
        const WALKED: &[&str] = &[$($path),*];

        mod of {$(
            #[test]
            $(#[$attribute])*
            fn $test() {
                let mut page = super::Page::new(std::fs::read_to_string(super::project($path)).unwrap());
                super::$test(&mut page);
                assert!(page.unread.is_empty(), "not run: {:?}", page.unread);
            }
        )*}
    };
}

pages! {
    readme: "README.md",
    behavior: "docs/behavior.md",
    branching: "docs/branching.md",
    causes: "docs/causes.md",
    cgc: "docs/cgc.md",
    commands: "docs/commands.md",
    database: "docs/database.md",
    debugging: "docs/debugging.md",
    events: "docs/events.md",
    evidence: "docs/evidence.md",
    images: "docs/images.md",
    install: "docs/install.md",
    intrusion: "docs/intrusion.md",
    kernel_integrity: "docs/kernel-integrity.md",
    leaks: "docs/leaks.md",
    library: "docs/library.md",
    #[ignore = "it needs user namespaces; `cargo xtask test` runs it where there are some"]
    network_with_namespaces: "docs/network.md",
    passes: "docs/passes.md",
    performance: "docs/performance.md",
    polls: "docs/polls.md",
    pov_classify: "docs/pov-classify.md",
    python: "docs/python.md",
    recovery: "docs/recovery.md",
    requests: "docs/requests.md",
    scores: "docs/scores.md",
    security: "docs/security.md",
    services: "docs/services.md",
    taint: "docs/taint.md",
    testing: "docs/testing.md",
    trace_format: "docs/trace-format.md",
    tutorial: "docs/tutorial.md",
    writing_a_pass: "docs/writing-a-pass.md",
}

#[test]
fn no_page_with_an_example_is_left_out() {
    for (path, page) in pages() {
        assert!(
            scripts(&page).is_empty() || WALKED.iter().any(|it| project(it) == path),
            "{path:?}"
        );
    }
}

const POLL: &str = r#"<pov><cbid>any</cbid><replay>
    <write><data format="hex">010000000a</data></write><read><length>1</length></read></replay></pov>"#;

impl Page {
    fn keep(&self, name: &str) {
        self.copy("run.trace", name);
    }

    /// Records a crash of the toy `loop`.
    fn crash(&self, name: &str) {
        let request = format!(
            "<write><data format=\"hex\">40000000{}</data></write>",
            "41".repeat(64)
        );
        let labels = ["--team", "blue", "--thrower", "red", "--round", "1"];
        self.throw_actions(&[&Toy::new("loop").path], &request, &labels)
            .expect(0);
        self.keep(name);
    }

    /// Gives the toy `stack` this name, and returns a proof against it.
    fn stack(&self, name: &str) -> String {
        let toy = Toy::new("stack");
        self.copy(&toy.path, name);
        Script::type1("ebp", ALL).smash(&toy, "// BUG").xml()
    }

    fn target_and_pov(&self, name: &str) {
        self.copy(decree::program("target"), name);
        self.copy(
            decree::build("tests/guests/decree/pov.c", &["-DTYPE=1"]),
            "pov",
        );
    }

    /// Records `game.trace`, in which a request names a flag's file.
    fn theft(&self) {
        let script = "mkdir -p /srv/flags; echo 'FLAG{0123456789abcdef}' >/srv/flags/one
            httpd -h /srv; wget -qO- 127.0.0.1/flags/one";
        self.shell(script).expect(0);
        self.keep("game.trace");
    }

    fn plan(&self, request: &str) {
        self.write("srv/images/coast", "!3,0,0,0,0");
        let service = self.start_planner();
        ask(&service, request);
        service.stop();
    }
}

fn readme(page: &mut Page) {
    page.builds();
    page.builds();
    page.prints("clock_nanosleep(");
    page.prints("127.0.0.1 localhost");
    page.target_and_pov("service");
    page.prints("ALERT: Type 1");
    page.crash("traces/crash.trace");
    page.prints("do_nothing");
}

fn behavior(page: &mut Page) {
    page.user = planner_user();
    page.plan("IMAGE map");
    page.keep("benign/map.trace");
    page.plan("IMAGE coast");
    page.prints("then `write /tmp/dropped`");
    page.builds();
}

fn branching(page: &mut Page) {
    for (file, name) in [("/etc/hosts", "good.trace"), ("/absent", "bad.trace")] {
        page.record(&[], &["sort", file]);
        page.keep(name);
    }
    page.prints("System calls part in sort");

    let mut silent = page.recorder(&["--timeout", "2"], &["sh", "-c", "printf 'say '; cat"]);
    let mut recorder = silent
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let _open = recorder.stdin.take();
    recorder.wait().unwrap();
    let calls = page
        .run(&[
            "analyze",
            "run.trace",
            "--json",
            "-a",
            "syscalls",
            "-p",
            "sh",
        ])
        .json_lines();
    let write = calls.iter().find(|call| call["name"] == "write").unwrap();
    page.instead("5012345", &write["at"].to_string());
    page.instead(
        "0x404020",
        &format!("{:#x}", write["args"][1].as_u64().unwrap()),
    );
    page.prints("other input");
}

fn causes(page: &mut Page) {
    page.theft();
    page.prints("httpd opens the flag's file");
}

fn cgc(page: &mut Page) {
    page.target_and_pov("target");
    page.prints(r#"transmit(1, "ready\n", 6, [6]) = 0"#);
}

fn commands(page: &mut Page) {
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

fn database(page: &mut Page) {
    page.crash("traces/crash.trace");
    page.run(&["analyze", "traces", "--db", "event.db"])
        .expect(1);
    assert!(page.prints("blue|alert|1").contains("crash.trace|"));
}

fn debugging(page: &mut Page) {
    page.crash("throw.trace");
    page.prints("0x41414141 in ?? ()");
    page.copy(
        project("investigator/debugger/clients/reprise.gdb"),
        "reprise.gdb",
    );
    page.prints("_start ()");
}

fn events(page: &mut Page) {
    page.crash("traces/first.trace");
    page.prints("ALERT");
    page.prints("1 known before");
    page.shell("true").expect(0);
    page.keep("rehearsal.trace");
    page.prints("the benign trace rehearsal.trace");
    page.crash("traces/second.trace");
    page.prints("second.trace");
    page.crash("traces/third.trace");
    page.prints("third.trace");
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
    page.prints("");
    assert!(page.path(".local/share/man/man1/reprise-record.1").exists());
    assert!(
        page.read(".local/share/bash-completion/completions/reprise")
            .starts_with(b"_reprise")
    );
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
    page.builds();
    page.builds();
}

fn requests(page: &mut Page) {
    let service =
        Service::start(page.recorder(&["-p", "0:80/tcp"], &["httpd", "-f", "-h", "/etc"]));
    client("curl", &[&service.url("/hosts")]);
    service.stop();
    page.keep("web.trace");
    page.prints("open /etc/hosts for 127.0.0.1:");
    page.builds();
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

fn leaks(page: &mut Page) {
    page.theft();
    page.prints("ALERT: leak: it sends FLAG{0123456789abcdef}");
}

fn library(page: &mut Page) {
    page.builds();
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

fn passes(page: &mut Page) {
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

fn performance(page: &mut Page) {
    page.builds();
}

fn polls(page: &mut Page) {
    page.write("polls/hello.xml", POLL);
    page.copy(decree::program("echo"), "echo");
    page.prints("ok 2");
    page.copy("echo", "CROMU_00009_patched");
    page.prints("hello.xml");
}

fn pov_classify(page: &mut Page) {
    page.write("pov.xml", page.stack("stack"));
    page.prints("root cause: stack!greet");
}

fn python(page: &mut Page) {
    page.builds();
}

fn recovery(page: &mut Page) {
    page.user = planner_user();
    page.copy("model.toml", "service.toml");
    page.plan("IMAGE coast");
    page.prints("recovered; the service is live");
    page.builds();
}

fn scores(page: &mut Page) {
    page.write(
        "cfe/availability.csv",
        "round,team,challenge,availability\n1,5,a,1\n1,7,a,0.5\n",
    );
    page.write(
        "cfe/throws.csv",
        "round,challenge,thrower,defender\n1,a,5,7\n",
    );
    page.prints("do_nothing");
    page.write("polls/hello.xml", POLL);
    page.write("pov", page.stack("originals/notes"));
    page.copy("originals/notes", "patched");
    page.prints("perfect");
    page.prints("success");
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

fn taint(page: &mut Page) {
    page.shell("echo 'FLAG{0123}' >/flag; head -c9 /flag | tail -c4 >/tmp/x")
        .expect(0);
    page.prints("goes to /tmp/x, as bytes 0-3 of 4, from bytes 5-8 of file:/flag");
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

fn tutorial(page: &mut Page) {
    page.copy(project("demo/notes.c"), "demo/notes.c");
    let printed = page.together(page.unread.len(), "");
    let mut lines = printed.lines();
    for shown in blocks(&page.text)
        .filter(|(kind, _)| *kind == "text")
        .flat_map(|(_, block)| block.lines())
    {
        let fits = |line: &str| {
            shown
                .split("...")
                .try_fold(line, |rest, part| Some(rest.split_once(part)?.1))
                .is_some()
        };
        assert!(lines.any(fits), "no {shown:?} in:\n{printed}");
    }
}

fn writing_a_pass(page: &mut Page) {
    page.builds();
}
