//! `doctor --thorough`, on whichever engine this host has.

use reprise_guest::workloads;
use serde_json::Value;

use crate::support::cli::User;

#[test]
fn the_thorough_check_tries_every_workload_and_writes_a_report() {
    let user = User::new();
    let has_kvm = reprise_kvm::host::open().is_ok();
    let ran = user.run(&["doctor", "--thorough"]);
    let ran = ran.expect(if has_kvm { 0 } else { 3 }).says("wrote");
    assert_eq!(ran.text().contains("KVM was not tested"), !has_kvm);

    let text = crate::support::text(&user.read("reprise-doctor.json"));
    assert!(!text.contains(user.home.to_str().unwrap()));
    let report: Value = serde_json::from_str(&text).unwrap();
    let list = |name: &str| report["thorough"][name].as_array().unwrap();
    let passed = list("workloads")
        .iter()
        .filter(|it| it["failure"].is_null());
    assert_eq!(
        Vec::from_iter(passed.map(|it| it["name"].as_str().unwrap())),
        workloads::ALL.map(|it| it.name)
    );
    assert_eq!(list("timings").len(), workloads::TIMED.len());

    // The earlier report may be the one that shows the bug.
    user.run(&["doctor", "--thorough"])
        .expect(2)
        .says("reprise-doctor.json exists");
}

#[test]
fn a_report_that_could_not_be_written_is_refused_before_any_work() {
    User::new()
        .run(&["doctor", "--thorough", "-o", "absent/"])
        .expect(2)
        .says("names a directory")
        .omits("each workload");
}
