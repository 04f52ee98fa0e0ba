//! The experiment of Shrobe and others' AWDRAT, on our planning service.

use fastrand::Rng;
use rayon::prelude::*;

use super::{ask, planner_user};
use crate::support::cli::User;
use crate::support::service::Service;

/// By the resource at fault, how often each action is done: data changed through and below the API, a
/// port opened, a file written, and a program launched.
const FAULTS: [(&str, [usize; 5]); 3] = [
    ("program", [10, 5, 3, 3, 3]),
    ("memory", [6, 8, 5, 4, 3]),
    ("image", [0, 0, 3, 3, 3]),
];

/// Some requests, and the plan that they should leave.
fn requests(random: &mut Rng) -> (Vec<String>, String) {
    let mut plan = [0; 32];
    let mut all = Vec::new();
    for _ in 0..random.usize(6..14) {
        let place = random.usize(..32);
        let value = random.u16(1..);
        plan[place] = value;
        all.push(format!("SET {} {} {value}", place / 4, place % 4));
        all.extend(
            ["IMAGE map", "NOTE weather", "SHOW", "nonsense"]
                .get(random.usize(..8))
                .map(|&other| other.into()),
        );
    }
    (all, plan.map(|value| format!("{value} ")).concat())
}

/// Whether the fault is detected, whether its resource is ranked first, and whether it is
/// corrected.
fn trial(resource: &str, action: usize, random: &mut Rng) -> [bool; 3] {
    let user = planner_user();
    let (mut requests, plan) = requests(random);
    let fault = format!(
        "{action},{},{},{}",
        random.u8(..8),
        random.u8(..4),
        random.u32(100_000..200_000)
    );
    let place = random.usize(..requests.len());
    match resource {
        "program" => user.build_planner(
            "srv/planner",
            &[
                &format!("-DFAULT={fault},{}", random.u8(..6)),
                &format!("-DPLACE={}", random.u8(..4)),
            ],
        ),
        "memory" => requests.insert(place, format!("NOTE !{fault},{}", random.u32(..40_000))),
        _ => {
            user.write("srv/images/coast", format!("!{fault},0"));
            requests.insert(place, "IMAGE coast".into());
        }
    }
    let service = user.start_planner();
    requests
        .iter()
        .chain([&"SHOW".into()])
        .for_each(|request| _ = ask(&service, request));
    service.stop();

    let diagnosed = user.modelled(&["diagnose", "run.trace", "--json"]);
    if diagnosed.status != Some(1) {
        println!("{resource} {fault}: missed; {}", diagnosed.stderr);
        return [false; 3];
    }
    let diagnosis = diagnosed.json();
    println!("{resource} {fault}: {}", diagnosis["deviation"]["message"]);
    [
        true,
        diagnosis["resources"][0]["name"] == resource,
        is_corrected(&user, &plan, resource == "image"),
    ]
}

fn is_corrected(user: &User, plan: &str, distrusts_loader: bool) -> bool {
    let original = user.read("run.trace");
    let service = Service::start(user.with_model(&[
        "recover",
        "run.trace",
        "-o",
        "new.trace",
        "--publish",
        "0:7000/tcp",
    ]));
    let shown = ask(&service, "SHOW");
    let loader = ask(&service, "IMAGE map");
    let leftovers = user
        .run(&[
            "exec",
            "new.trace",
            "--",
            "sh",
            "-c",
            "ls /tmp/dropped || netstat -lt | grep 4444",
        ])
        .text();
    let printed = service.interrupt().expect(0).text();
    assert!(
        printed.contains("The plan:") && user.read("run.trace") == original,
        "{printed}"
    );
    let vetted = user.modelled(&["analyze", "new.trace", "-a", "behavior"]);
    assert_eq!(
        user.run(&["info", "--json", "new.trace"]).json()["metadata"]["parent"],
        "run.trace"
    );
    let is_sound =
        shown.starts_with(plan) && loader == if distrusts_loader { "safe" } else { "fast" };
    let is_corrected = is_sound && leftovers.is_empty() && vetted.status == Some(0);
    if !is_corrected {
        println!(
            "not corrected: {shown} for {plan}; {loader} {leftovers}\n{printed}{}{}",
            vetted.text(),
            vetted.stderr
        );
    }
    is_corrected
}

fn raises_alert(random: &mut Rng) -> bool {
    let user = planner_user();
    let clients = [(); 2].map(|()| requests(random).0);
    let service = user.start_planner();
    // Two threads that set one field at once would break the model's promise, so only one client
    // sets.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            clients[0]
                .iter()
                .for_each(|request| _ = ask(&service, request))
        });
        clients[1]
            .iter()
            .for_each(|request| _ = ask(&service, &request.replace("SET", "SHOW")));
    });
    service.stop();
    user.modelled(&["analyze", "run.trace", "-a", "behavior"])
        .status
        != Some(0)
}

/// With REPRISE_SEED it makes all 59 faults and 200 benign runs, and otherwise a few of each.
#[test]
fn faults_are_detected_diagnosed_and_corrected() {
    let seed = std::env::var("REPRISE_SEED")
        .ok()
        .map(|seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed.unwrap_or(0));
    let all = FAULTS.iter().flat_map(|&(resource, counts)| {
        (0..5).flat_map(move |action| vec![(resource, action); counts[action]])
    });
    let few = [("program", 0), ("memory", 1), ("memory", 2), ("image", 4)];
    let (faults, benign_runs) = if seed.is_some() {
        (all.collect(), 200)
    } else {
        (Vec::from(few), 1)
    };

    let faults = Vec::from_iter(faults.into_iter().map(|fault| (fault, random.fork())));
    let trials: Vec<_> = faults
        .clone()
        .into_par_iter()
        .map(|((resource, action), mut random)| trial(resource, action, &mut random))
        .collect();
    let [detected, diagnosed, corrected] =
        [0, 1, 2].map(|stage| trials.iter().filter(|trial| trial[stage]).count());
    let benign = Vec::from_iter((0..benign_runs).map(|_| random.fork()));
    let alerts = benign
        .into_par_iter()
        .filter(|random| raises_alert(&mut random.clone()))
        .count();
    println!(
        "of {} faults, {detected} detected, {diagnosed} diagnosed, {corrected} corrected; {alerts} alerts in {benign_runs} benign runs",
        faults.len()
    );
    assert_eq!(
        [detected, diagnosed, corrected, alerts],
        [faults.len(), faults.len(), faults.len(), 0]
    );
}
