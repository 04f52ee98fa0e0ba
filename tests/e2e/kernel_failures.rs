//! What `kernel-integrity` says of oopses, panics, shutdowns and kills for want of memory, on both
//! of Debian's kernels.

use serde_json::Value;

use crate::kernel_integrity::{share_bare_pack, stack, vet, violations};
use crate::support::cli::User;
use crate::support::guests::misuse_card;
use crate::support::kernels::{KERNELS, Unpacked};

/// The status of `record` when the machine stops before the command does.
const STOPPED: i32 = 125;

/// Records a script, which has the test's module at hand.
#[track_caller]
pub fn record(kernel: &Unpacked, script: &str, status: i32) -> User {
    let user = User::new();
    let module = format!("{}:/violations.ko", violations(kernel));
    let options = [
        "--kernel",
        &kernel.image(),
        "--copy",
        &module,
        "--timeout",
        "120",
    ];
    user.record(&options, &["sh", "-c", script]).expect(status);
    user
}

pub fn action(word: &str) -> String {
    format!("insmod /violations.ko; (echo {word} >/sys/module/violations/parameters/commit); true")
}

/// The findings, which must be of just these kinds.
#[track_caller]
pub fn findings<const N: usize>(user: &User, kinds: [&str; N], status: i32) -> [Value; N] {
    let found = vet(user, &[], status);
    assert!(
        found.iter().map(|finding| &finding["kind"]).eq(&kinds),
        "{found:#?}"
    );
    found.try_into().unwrap()
}

fn is_called_from(finding: &Value, function: &str) -> bool {
    stack(finding)
        .iter()
        .any(|frame| frame.split(['!', '+', '.']).nth(1) == Some(function))
}

#[test]
fn a_panic_is_an_alert_with_its_stack() {
    for kernel in KERNELS.iter() {
        let user = record(kernel, "echo c >/proc/sysrq-trigger", STOPPED);
        let [panic] = findings(&user, ["panic"], 1);
        assert_eq!(
            [&panic["reason"], &panic["comm"]],
            ["sysrq triggered crash", "sh"]
        );
        assert!(is_called_from(&panic, "ksys_write"), "{panic}");
        let told = user.run(&["analyze", "run.trace"]).expect(1).text();
        assert!(
            told.contains(
                "panicked: sysrq triggered crash (called from vmlinux!sysrq_handle_crash+"
            ),
            "{told}"
        );
    }
}

#[test]
fn a_panics_message_has_its_arguments() {
    for kernel in KERNELS.iter() {
        let script = "echo 2 >/proc/sys/vm/panic_on_oom; mount -t cgroup2 none /mnt";
        let user = record(
            kernel,
            &format!("mkdir -p /mnt; {script}; {OVERFILL_GROUP}"),
            STOPPED,
        );
        let [panic] = findings(&user, ["panic"], 1);
        assert_eq!(
            panic["reason"],
            "Out of memory: compulsory panic_on_oom is enabled"
        );
    }
}

#[test]
fn an_oops_is_an_alert_at_the_instruction_that_faulted() {
    for kernel in KERNELS.iter() {
        for (word, instruction, reason) in [
            ("null", "mov byte ptr [rax], 1", "page fault in writing 0x8"),
            (
                "wild",
                "mov byte ptr [rax], 1",
                "non-canonical address 0x4000000000000000",
            ),
            ("bug", "ud2", "invalid opcode (BUG)"),
        ] {
            let [oops] = findings(&record(kernel, &action(word), 0), ["oops"], 1);
            let symbol = format!("violations!did_{word}+0x0");
            assert_eq!(
                [&oops["symbol"], &oops["instruction"], &oops["comm"]],
                [&symbol, instruction, "sh"]
            );
            assert!(oops["reason"].as_str().unwrap().contains(reason), "{oops}");
            assert!(
                is_called_from(&oops, "request") && is_called_from(&oops, "ksys_write"),
                "{oops}"
            );
            assert_eq!(oops["address"].as_u64(), (word == "null").then_some(8));
        }
    }
}

#[test]
fn no_exception_of_the_policy_hides_an_oops_or_its_panic() {
    let user = record(
        &KERNELS[0],
        &format!("echo 1 >/proc/sys/kernel/panic_on_oops; {}", action("null")),
        STOPPED,
    );
    findings(&user, ["oops", "panic"], 1);
    user.write("policy.toml", "[[allow]]\nsymbol = 'violations'");
    assert_eq!(vet(&user, &["--policy", "policy.toml"], 1).len(), 2);
}

#[test]
fn a_shutdown_is_a_warning_that_says_who_asked() {
    for kernel in KERNELS.iter() {
        for (script, kind, asker) in [
            ("reboot -f", "reboot", "reboot"),
            ("poweroff -f", "power-off", "poweroff"),
            ("halt -f", "halt", "halt"),
            ("echo b >/proc/sysrq-trigger", "reboot", "sh"),
            ("echo o >/proc/sysrq-trigger; sleep 100", "power-off", "sh"),
            (
                "echo triple >/sys/kernel/reboot/type; reboot -f",
                "reboot",
                "reboot",
            ),
        ] {
            let [warning] = findings(&record(kernel, script, STOPPED), [kind], 0);
            assert_eq!(
                [&warning["comm"], &warning["severity"]],
                [asker, "warning"],
                "{script}"
            );
        }
    }
}

#[test]
fn a_process_that_loses_its_disk_in_a_shutdown_has_not_crashed() {
    let script = "insmod /violations.ko; mkfifo /ready
        (echo doom >/sys/module/violations/parameters/commit; echo >/ready; exec sleep 100) &
        read line </ready; exec poweroff -f";
    for kernel in KERNELS.iter() {
        let user = record(kernel, script, STOPPED);
        let processes = user.run(&["analyze", "run.trace", "-a", "processes"]);
        assert!(processes.text().contains("killed by SIGBUS"));
        let vetted = user.run(&["analyze", "run.trace", "--json"]).expect(0);
        let found = vetted.json_lines();
        assert!(found.iter().map(|it| &it["kind"]).eq(&["power-off"]));
    }
}

/// It needs the groups at /mnt.
const OVERFILL_GROUP: &str = "echo +memory >/mnt/cgroup.subtree_control; mkdir /mnt/small
    echo 8M >/mnt/small/memory.max
    (echo 0 >/mnt/small/cgroup.procs; exec dd if=/dev/zero of=/dev/null bs=32M count=1)";

#[test]
fn a_kill_for_want_of_memory_is_a_warning_that_names_its_victim() {
    let overfill = "dd if=/dev/zero of=/dev/null count=1 bs=$(awk '/MemTotal/ {print $2 - 999}' /proc/meminfo)k";
    let script =
        format!("mkdir -p /mnt; mount -t cgroup2 none /mnt; {OVERFILL_GROUP}; {overfill}; true");
    for kernel in KERNELS.iter() {
        let [in_group, global] = findings(&record(kernel, &script, 0), ["out-of-memory"; 2], 0);
        assert_eq!(
            [&in_group["comm"], &in_group["reason"]],
            ["dd", "Memory cgroup out of memory"]
        );
        assert_eq!(
            [&global["comm"], &global["reason"]],
            ["dd", "Out of memory"]
        );
    }
}

#[test]
fn an_ending_that_nothing_explains_is_an_alert() {
    let kernel = &KERNELS[0];
    for ending in ["stuck", "reset"] {
        let [end] = findings(
            &record(kernel, &action(ending), STOPPED),
            ["abnormal-end"],
            1,
        );
        assert!(
            end["ending"] == ending && is_called_from(&end, "request"),
            "{end}"
        );
    }
    let [_, _, end] = findings(
        &record(kernel, &action("triple"), STOPPED),
        ["idt", "idt", "abnormal-end"],
        1,
    );
    assert_eq!(
        [&end["ending"], &end["symbol"]],
        ["triple-fault", "violations!did_triple+0x0"]
    );

    let misuse = misuse_card(1);
    let [end] = findings(&record(kernel, &misuse, STOPPED), ["abnormal-end"], 1);
    assert_eq!(end["ending"], "misuse");
}

#[test]
fn the_reset_of_a_kernel_that_is_not_understood_is_unchecked() {
    let user = record(&KERNELS[0], "reboot -f", STOPPED);
    let found = vet(&share_bare_pack(&user, false), &[], 3);
    let end = found.last().unwrap();
    assert!(
        end["kind"] == "abnormal-end" && end["unchecked"] == true,
        "{found:#?}"
    );
}
