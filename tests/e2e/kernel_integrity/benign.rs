//! Work that makes the kernel do odd things, none of which may raise an alert.

use super::{every_machine, record, vet};
use crate::support::guests;
use crate::support::kernels::{OLDEST_AND_NEWEST, Unpacked};

const PREPARATION: &str = "mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing
    mkdir -p /etc; printf 'root:x:0:0::/:/bin/sh\\nguest:x:7:7::/:/bin/sh\\n' >/etc/passwd
    cp /benign /tmp/setuid; chmod 4755 /tmp/setuid";

/// Each takes a count as `$n`.
const BENIGN: [&str; 19] = [
    "/benign fork $((n * 9))",
    "/benign exec $n",
    "/benign threads $n",
    "/benign signals $n",
    "/benign users 1",
    "/benign seccomp $n",
    "/benign bpf 1",
    "/benign network $n",
    "/benign ldt $n",
    "/benign ring $n",
    "for i in $(seq $n); do su guest -c '/tmp/setuid exec 1' & done; wait",
    "insmod /driver numdummies=$n; ip link set dummy0 up; rmmod dummy",
    "for on in 1 0; do echo $on >/proc/sys/kernel/sched_schedstats; done",
    "echo 1 >events/sched/enable; /benign exec $n; echo 0 >events/sched/enable",
    // The first probe goes just past the function's hook for ftrace, which ENDBR may precede.
    "echo p:a kernel_clone+5 >kprobe_events || echo p:a kernel_clone+9 >kprobe_events
     echo r:b bprm_execve >>kprobe_events; echo 1 >events/kprobes/enable
     /benign exec $n; echo 0 >events/kprobes/enable; echo >kprobe_events",
    // The patching itself calls these, so it meets its own breakpoints.
    "echo on_each_cpu_cond_mask smp_call_function_many_cond vfs_read >set_ftrace_filter
     echo function >current_tracer; /benign exec $n; echo nop >current_tracer",
    "echo 'vfs_*' >set_ftrace_filter; echo function_graph >current_tracer; /benign exec $n; echo nop >current_tracer",
    "httpd -p 80$n -h /etc; for i in $(seq $n); do wget -qO /dev/null http://10.0.2.15:80$n/passwd; done; killall httpd",
    "ping -c 1 10.0.2.2; /usr/lib32/libc.so.6; head -c ${n}000000 /dev/zero >/tmp/big; echo 3 >/proc/sys/vm/drop_caches",
];

/// Runs a seeded mixture of so many kinds of work, each up to `most` times.
fn assert_benign(kernel: &Unpacked, arguments: &str, seed: u64, kinds: usize, most: u8) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut works = BENIGN.to_vec();
    random.shuffle(&mut works);
    let steps: Vec<_> = works[..kinds]
        .iter()
        .map(|work| format!("n={}; {work}", random.u8(1..=most)))
        .collect();
    let files = [
        format!("{}:/benign", guests::program("integrity/benign")),
        format!("{}:/driver", kernel.driver("dummy")),
        "/usr/lib32/libc.so.6".into(),
    ];
    let script = format!("{PREPARATION}\n{}", steps.join("\n"));
    let findings = vet(&record(kernel, arguments, &files, &script), &[], 0);
    assert!(
        findings.is_empty(),
        "run {seed}, on {} {arguments}: {findings:#?}",
        kernel.series
    );
}

/// The first run on each machine does everything once. `REPRISE_RECORDINGS` adds seeded mixtures.
#[test]
fn benign_runs_raise_no_alert() {
    let machines = Vec::from_iter(every_machine());
    let count = machines.len() as u64;
    let runs = std::env::var("REPRISE_RECORDINGS").map_or(count, |runs| runs.parse().unwrap());
    for (seed, &(kernel, arguments)) in (0..runs).zip(machines.iter().cycle()) {
        let (kinds, most) = if seed < count {
            (BENIGN.len(), 2)
        } else {
            (4, 9)
        };
        assert_benign(kernel, arguments, seed, kinds, most);
    }
    println!("{runs} benign runs raised no alert");
}

#[test]
fn the_oldest_and_newest_kernels_are_benign_too() {
    for release in OLDEST_AND_NEWEST {
        assert_benign(&Unpacked::of(release), "", 0, BENIGN.len(), 1);
    }
}
