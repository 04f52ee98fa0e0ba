//! `diagnose` and `recover`, and the trust that outlasts a trace.

use super::{ask, planner_user};

#[test]
fn trust_outlasts_a_trace_and_each_trace_counts_once() {
    let user = planner_user();
    user.write("srv/images/coast", "!3,0,0,0,0");
    let distrust = |requests: &[&str], status| {
        let service = user.start_planner();
        requests
            .iter()
            .for_each(|request| _ = ask(&service, request));
        service.stop();
        let [first, second] = [(); 2].map(|()| {
            user.modelled(&["diagnose", "run.trace", "--json"])
                .expect(status)
                .json()
        });
        assert_eq!(first, second);
        let resources = first["resources"].as_array().unwrap();
        resources
            .iter()
            .find(|it| it["name"] == "fast_loader")
            .unwrap()["probability"]
            .as_f64()
            .unwrap()
    };
    assert!(distrust(&["SET 1 1 1"], 0) < 0.01);
    user.modelled(&["recover", "run.trace"])
        .expect(2)
        .says("nothing to recover from");
    let blamed = distrust(&["IMAGE coast"], 1);
    let told = user.modelled(&["recover", "run.trace"]).expect(0).text();
    assert!(
        told.contains("`load_fast` uses it, and deviated") && told.contains("choose `safe`"),
        "{told}"
    );
    user.modelled(&["recover", "run.trace", "-o", "run.trace", "--force"])
        .expect(2)
        .says("which it is made from");
    assert!(blamed > 0.5 && (distrust(&["SET 1 1 1"], 0) - blamed).abs() < 1e-9);

    user.shell("true").expect(0);
    assert!(
        user.modelled(&["analyze", "run.trace", "-a", "behavior"])
            .expect(3)
            .text()
            .contains("no process ran /srv/planner")
    );
}
