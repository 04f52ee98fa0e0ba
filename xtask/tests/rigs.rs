use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use xtask::rig::{LOG, Rig};

const SCRIPT: &str = r#"
    test -c /dev/kvm && ls /sys/module | grep kvm_
    ./program -e 'print "linked\n"'
    /usr/bin/perl -e 'print "taken along\n"' >&2
    mkdir new && tr a-z A-Z <kept >new/made && ln -s new/made link
    echo after >changed
    sleep 1000 &
    exit 3
"#;

fn check(rig: Rig, module: &str) {
    let dir = tempfile::Builder::new()
        .prefix("a rig's, ")
        .tempdir()
        .unwrap();
    let at = |name| dir.path().join(name);
    fs::copy("/usr/bin/perl", at("program")).unwrap();
    fs::write(at("kept"), "kept").unwrap();
    fs::write(at("changed"), "first\n").unwrap();
    let kept = at("kept").metadata().unwrap();

    let output = rig
        .run_with(
            dir.path(),
            &["/usr/bin/perl"],
            SCRIPT,
            Duration::from_secs(600),
        )
        .unwrap();
    assert_eq!(
        (output.status, &output.text),
        (3, &format!("{module}\nlinked\ntaken along\n"))
    );
    assert_eq!(fs::read_to_string(at(LOG)).unwrap(), output.text);
    assert_eq!(fs::read_to_string(at("link")).unwrap(), "KEPT");
    assert_eq!(fs::read_to_string(at("changed")).unwrap(), "after\n");
    assert_eq!(
        at("kept").metadata().unwrap().mtime_nsec(),
        kept.mtime_nsec()
    );
}

#[test]
fn the_intel_rig_has_kvm_and_carries_files_both_ways() {
    check(Rig::Intel, "kvm_intel");
}

#[test]
fn the_amd_rig_has_kvm_and_carries_files_both_ways() {
    check(Rig::Amd, "kvm_amd");
}

#[test]
fn a_rig_that_runs_out_of_time_is_stopped() {
    let dir = tempfile::tempdir().unwrap();
    let error = Rig::Amd
        .run(dir.path(), "sleep 1000", Duration::from_millis(100))
        .unwrap_err();
    assert!(error.to_string().contains("ran out of time"), "{error}");
}
