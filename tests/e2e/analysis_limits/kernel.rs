//! The limits of introspection, and of the passes that vet the kernel.

use crate::kernel_integrity::commit;
use crate::support::cli::User;
use crate::support::kernels::KERNELS;

#[test]
fn of_introspection() {
    let user = User::new();
    user.shell("cat /proc/version; true").expect(0);
    user.exceeds(&["open-calls=1"], &["run.trace", "-a", "syscalls"]);
    user.exceeds(
        &["path-depth=1", "descriptor-slots=2"],
        &["run.trace", "-a", "processes"],
    );
    user.exceeds(
        &["mapping-nodes=0", "file-symbols=10", "trace-symbols=2000"],
        &["run.trace", "-a", "programs"],
    );
    let settings = [
        "list-length=2",
        "kernel-threads=2",
        "kernel-page-tables=2",
        "kernel-returns=2",
    ];
    user.exceeds(&settings, &["run.trace", "-a", "kernel-integrity"]);
    // To reach a limit is no sign of an attack.
    user.run_limited("kernel-page-tables=2", &["analyze", "run.trace"])
        .expect(3);
}

#[test]
fn of_a_subverted_kernel() {
    let user = commit(&KERNELS[0], "", "wp wp smep hide");
    let settings = [
        "modules=0",
        "module-symbols=2",
        "kernel-violations=1",
        "kernel-violators=1",
        "hidden-task-searches=0",
    ];
    user.exceeds(&settings, &["run.trace", "-a", "kernel-integrity"]);

    let found = user
        .run_limited("kernel-violations=1", &["analyze", "--json", "run.trace"])
        .expect(1)
        .json_lines();
    for kind in ["task-list", "hidden-task", "repeats"] {
        assert!(
            found.iter().any(|finding| finding["kind"] == kind),
            "no {kind} in {found:#?}"
        );
    }
}
