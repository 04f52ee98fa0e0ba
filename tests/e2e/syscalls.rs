//! `analyze`, and the `syscalls` pass.

use std::fs;

use serde_json::{Value, json};

use crate::support::cli::User;
use crate::support::guests::program;

fn calls(user: &User, comm: &str) -> Vec<Value> {
    let mut findings = user
        .run(&["analyze", "run.trace", "-a", "syscalls", "--json"])
        .expect(0)
        .json_lines();
    findings.retain(|finding| finding["comm"] == comm && finding["kind"] == "syscall");
    findings
}

fn named<'a>(calls: &'a [Value], name: &str) -> Vec<&'a Value> {
    calls.iter().filter(|call| call["name"] == name).collect()
}

#[test]
fn lists_each_call_with_its_arguments_and_result() {
    let user = User::new();
    user.record(
        &[],
        &[
            "sh",
            "-c",
            "dd if=/dev/zero of=/dev/null bs=123 count=700 & dd if=/missing; wait",
        ],
    )
    .expect(0);
    let calls = calls(&user, "dd");
    let reads: Vec<_> = named(&calls, "read")
        .into_iter()
        .filter(|call| call["args"][2] == 123)
        .collect();
    assert_eq!(reads.len(), 700);
    assert!(reads.iter().all(|call| call["result"] == 123
        && call["number"] == 0
        && call["pid"] == reads[0]["pid"]));
    assert!(reads.is_sorted_by_key(|call| call["at"].as_u64()));
    assert!(
        named(&calls, "openat")
            .iter()
            .any(|call| call["result"] == -2 && call["pid"] != reads[0]["pid"])
    );
    let exits: Vec<_> = named(&calls, "exit_group")
        .iter()
        .map(|call| call["result"].clone())
        .collect();
    assert_eq!(exits, [Value::Null, Value::Null]);
    for (field, value) in [
        ("trace", "run.trace"),
        ("analyzer", "syscalls"),
        ("kind", "syscall"),
        ("severity", "info"),
    ] {
        assert_eq!(reads[0][field], value);
    }

    let [fast, slow] = [&[][..], &["--interpreter"]]
        .map(|backend| user.run(&[&["analyze", "run.trace", "-a", "syscalls"], backend].concat()));
    assert!(
        fast.text()
            .contains("= -1 ENOENT (No such file or directory)")
            && fast.stdout == slow.stdout
    );
}

#[test]
fn knows_the_32_bit_gates() {
    let user = User::new();
    user.record(&[], &[&program("compat")]).expect(0);
    let calls = calls(&user, "compat");
    assert!(calls.iter().all(|call| call["bits"] == 32));
    let trapped = named(&calls, "write")[0];
    assert_eq!(
        [
            &trapped["number"],
            &trapped["args"][0],
            &trapped["args"][2],
            &trapped["result"]
        ],
        [4, 1, 8, 8]
    );
    let mapped = *named(&calls, "mmap2")
        .iter()
        .find(|call| call["args"][4] == 99)
        .unwrap();
    assert_eq!(
        (&mapped["args"], &mapped["result"]),
        (&json!([0, 0x3000, 1, 2, 99, 7]), &json!(-9))
    );
    assert!(
        mapped["symbol"]
            .as_str()
            .unwrap()
            .starts_with("[vdso]!__kernel_vsyscall+0x"),
        "{mapped}"
    );
}

#[test]
fn says_where_each_call_was_made() {
    let user = User::new();
    // On a disk, what the guest never read must be read from there.
    for path in [
        "/lib64/ld-linux-x86-64.so.2",
        "/lib/x86_64-linux-gnu/libc.so.6",
    ] {
        user.write(&format!("root{path}"), "");
        fs::copy(path, user.path(&format!("root{path}"))).unwrap();
    }
    fs::copy(program("mappings"), user.path("root/mappings")).unwrap();
    user.record(&["--rootfs", "root"], &["/mappings"]).expect(0);
    let calls = calls(&user, "mappings");
    for (name, start) in [
        ("write", "libc.so.6!write+0x"),
        ("exit_group", "mappings!leave+0x"),
    ] {
        let symbol = &named(&calls, name)[0]["symbol"];
        assert!(symbol.as_str().unwrap().starts_with(start), "{symbol}");
    }
}

#[test]
fn a_signal_does_not_hide_a_result() {
    let user = User::new();
    user.record(&[], &[&program("signals")]).expect(0);
    // ERESTARTNOHAND, which the handler's return then turns into EINTR.
    assert_eq!(named(&calls(&user, "signals"), "pause")[0]["result"], -514);
}

#[test]
fn decodes_structures_restarts_signals_and_multiplexed_calls() {
    let user = User::new();
    user.record(&[], &[&program("calls")]).expect(139);
    let analyze = |options: &[&str]| {
        user.run(
            &[
                &["analyze", "run.trace", "-a", "syscalls", "-p", "calls"],
                options,
            ]
            .concat(),
        )
        .expect(0)
    };
    let listing = analyze(&[]).text();
    let mut from = 0;
    for expected in [
        r#"access("/never/touched", R_OK) = -1 ENOENT"#,
        "socketpair(AF_UNIX, SOCK_STREAM, 0, [3, 4]) = 0",
        r#"msg_iov=[{iov_base="ab", iov_len=2}, {iov_base="cd\n", iov_len=3}]"#,
        "cmsg_type=SCM_RIGHTS, cmsg_data=[2]}], msg_controllen=24, msg_flags=0}, MSG_NOSIGNAL) = 5",
        "poll([{fd=3, events=POLLIN|POLLPRI, revents=POLLIN}], 1, -1) = 1",
        r#"readv(3, [{iov_base="abc", iov_len=3}, {iov_base="d\n", iov_len=9}], 2) = 5"#,
        ", 9) = ? ERESTARTSYS",
        "--- SIGALRM {si_signo=SIGALRM, si_code=SI_KERNEL} ---",
        r#"read(3, "late", 9) = 4 <restarts read>"#,
        "[32-bit] socket(AF_INET, SOCK_STREAM, IPPROTO_IP) = 5",
        r#"connect(5, {sa_family=AF_INET, sin_port=9, sin_addr="127.0.0.1"}, 16) = -1 ECONNREFUSED"#,
        "[32-bit] msgget(IPC_PRIVATE, IPC_CREAT|0600) = 0",
        r#"[32-bit] msgsnd(0, {mtype=5, mtext="note"}, 4, 0) = 0"#,
        r#"[32-bit] msgrcv(0, {mtype=5, mtext="note"}, 99, 5, 0) = 4"#,
        "--- SIGSEGV {si_signo=SIGSEGV, si_code=SEGV_MAPERR, si_addr=0x123} ---",
        "+++ killed by SIGSEGV +++",
    ] {
        from += listing[from..]
            .find(expected)
            .unwrap_or_else(|| panic!("no {expected} in:\n{listing}"));
    }

    let chosen = analyze(&[
        "--json",
        "-y",
        "--calls",
        "%network,readv",
        "--skip-calls",
        "socket,sendmsg",
        "-s2",
    ]);
    let [_, vector, connect] = &chosen.json_lines()[..] else {
        panic!("{}", chosen.text())
    };
    assert!(
        vector["cut"] == true && vector["decoded"][1][0] == json!({"iov_base": "ab", "iov_len": 3}),
        "{vector}"
    );
    assert_eq!(
        [&connect["name"], &connect["subcall"], &connect["error"]],
        ["socketcall", "connect", "ECONNREFUSED"]
    );
    assert!(
        connect["decoded"][0]["file"]
            .as_str()
            .unwrap()
            .contains("] TCP "),
        "{connect}"
    );

    let rows = analyze(&["--json", "--summary"]).json_lines();
    let all = calls(&user, "calls");
    let failed = all.iter().filter(|call| call["error"].is_string()).count();
    assert_eq!(
        [
            &named(&rows, "total")[0]["calls"],
            &named(&rows, "total")[0]["errors"]
        ],
        [all.len(), failed]
    );
    assert_eq!(named(&rows, "mmap")[0]["calls"], named(&all, "mmap").len());
    assert!(
        rows[..rows.len() - 1]
            .iter()
            .rev()
            .is_sorted_by_key(|row| row["calls"].as_u64())
    );
}

#[test]
fn a_process_name_stays_text() {
    let user = User::new();
    user.shell(r"printf 'a\033[2J\nb' >/proc/self/comm; cd /")
        .expect(0);
    let listing = user
        .run(&["analyze", "run.trace", "-a", "syscalls"])
        .expect(0)
        .text();
    assert!(listing.contains(r"a\u{1b}[2J\nb") && !listing.contains('\x1b'));
}

#[test]
fn one_bad_trace_in_a_folder_does_not_stop_the_rest() {
    let user = User::new();
    user.record(&[], &["true"]).expect(0);
    user.write("event/a.trace", "junk");
    user.write("event/b.trace", user.read("run.trace"));
    user.write("event/c.trace", user.read("run.trace"));
    let ran = user
        .run(&["analyze", "event", "-a", "syscalls", "-j", "1", "--json"])
        .expect(2)
        .says("event/a.trace");
    let [b, c] = ["event/b.trace", "event/c.trace"].map(|name| {
        ran.json_lines()
            .iter()
            .filter(|call| call["trace"] == name)
            .count()
    });
    assert!(b > 0 && b == c);
    assert!(
        user.run(&["analyze", "--list"])
            .expect(0)
            .text()
            .starts_with("syscalls")
    );
    user.run(&["analyze", "run.trace", "-a", "nonesuch"])
        .expect(2)
        .says("the passes are: syscalls");
}
