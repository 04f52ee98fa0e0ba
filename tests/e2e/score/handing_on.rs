//! `intrusion` on a server that hands its work on to a daemon, or leaves it for later.

use serde_json::Value;

use crate::support::cli::User;
use crate::support::service::{Service, client};

/// The daemon runs each line that comes through `jobs`. What comes through `held` is read only at
/// the end, all at once. Opening a FIFO waits for its other end, and hands no work on.
const SET_UP: &str = r#"
    mkdir -p /www/cgi-bin /vault; cd /tmp; mkfifo jobs done held go late
    echo page >/www/page; echo secret >/www/flag; echo key >/vault/key
    cat >/www/cgi-bin/do <<'END'
#!/bin/sh
case $QUERY_STRING in
    page) echo /bin/cat /www/page >/tmp/jobs;;
    flag) echo /bin/cat /www/flag >/tmp/jobs;;
    hold) echo /bin/md5sum /vault/key >/tmp/held; echo true >/tmp/jobs;;
    later) (: </tmp/go; /bin/ls /vault; : >/tmp/late) <&- >/dev/null 2>&1 &
        echo true >/tmp/jobs;;
    own) /bin/ls /vault >/dev/null; echo true >/tmp/jobs;;
    end) : >/tmp/go; : </tmp/late; : >/tmp/held.go;;
esac
read line </tmp/done; printf 'Content-Type: text/plain\r\n\r\n'
END
    chmod +x /www/cgi-bin/do; mkfifo held.go; exec 3<>jobs 4<>held
    while read job <&3; do $job >/dev/null; echo >done; done &
    (: <held.go; dd bs=999 count=1 <&4 2>&- | sh >/dev/null; echo >done) &
    exec httpd -f -h /www"#;

pub const USUAL: [&str; 12] = ["page"; 12];

/// Records one connection for each query.
pub fn record(user: &User, trace: &str, queries: &[&str]) {
    let service = Service::start(user.recorder(&["-p", "0:80/tcp"], &["sh", "-c", SET_UP]));
    for query in queries {
        client(
            "curl",
            &["-sf", &service.url(&format!("/cgi-bin/do?{query}"))],
        );
    }
    service.stop();
    std::fs::rename(user.path("run.trace"), user.path(trace)).unwrap();
}

/// The findings of one kind, against normal.json.
pub fn findings(user: &User, trace: &str, status: i32, kind: &str) -> Vec<Value> {
    // So few connections make nothing surprising enough for the usual threshold.
    let words = [
        "analyze",
        trace,
        "--json",
        "-a",
        "intrusion,requests",
        "--baseline",
        "normal.json",
        "--threshold=5",
    ];
    let mut all = user.run(&words).expect(status).json_lines();
    all.retain(|it| it["kind"] == kind);
    all
}

#[test]
fn work_counts_for_its_own_request_and_none_is_lost() {
    let user = User::new();
    record(&user, "benign.trace", &USUAL);
    user.run(&["model", "baseline", "benign.trace", "-o", "normal.json"])
        .expect(0);
    let queries = ["page", "flag", "page", "later", "hold", "hold", "end"];
    record(&user, "day.trace", &queries);
    let of_kind = |kind| findings(&user, "day.trace", 1, kind);
    let [requests, scores, strays] = ["request", "session-score", "stray-work"].map(of_kind);
    assert_eq!(requests.len(), queries.len());
    let score = |index: usize| {
        let session = &requests[index]["session"];
        scores.iter().find(|it| it["session"] == *session).unwrap()
    };
    let says = |finding: &Value, words| finding["message"].as_str().unwrap().contains(words);

    assert!(
        says(score(1), "the file `reading /www/flag` is new"),
        "{}",
        score(1)
    );
    assert_eq!(score(1)["request"], requests[1]["at"]);
    assert_eq!(score(1)["client"], requests[1]["client"]);
    for index in [0, 2] {
        assert_eq!(score(index)["severity"], "info", "{}", score(index));
    }

    let unknown = strays
        .iter()
        .find(|it| says(it, "md5sum"))
        .expect("it is reported");
    assert_eq!(unknown["unknown"], true);
    assert_eq!(unknown["session"], Value::Null);
    assert!(!scores.iter().any(|it| says(it, "md5sum")), "{scores:?}");

    let late = strays
        .iter()
        .find(|it| says(it, "`ls`"))
        .expect("it is reported");
    assert_eq!(late["request"], requests[3]["at"]);
    assert_eq!(late["client"], requests[3]["client"]);
    assert!(!says(score(3), "`ls`"), "{}", score(3));
}
