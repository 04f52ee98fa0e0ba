//! Headless Chromium, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --remote-debugging-pipe";

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    /// Exceptions, dialogs and violations of the page's policy.
    pub complaints: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let _profile = TempDir::new().unwrap();
        let mut chromium = Command::new("sh");
        chromium
            .args(["-c", "exec chromium \"$@\" 3<&0 4>&1 >/dev/null 2>&1", "-"])
            .args(FLAGS.split_whitespace());
        // Its sandbox does not start as root.
        chromium.args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        chromium.arg(format!("--user-data-dir={}", _profile.path().display()));
        let mut process = chromium
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self {
            process,
            replies,
            session: None,
            complaints: Vec::new(),
            _profile,
        };

        let target =
            browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let mut attached = browser.call(
            "Target.attachToTarget",
            json!({ "targetId": target, "flatten": true }),
        );
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Page", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call(
            "Page.navigate",
            json!({ "url": format!("file://{}", page.display()) }),
        );
        while browser.eval("location.protocol + document.readyState") != "file:complete" {}
        browser
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        self.session
            .iter()
            .for_each(|session| request["sessionId"] = session.clone());
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let message = (&mut self.replies)
                .split(0)
                .next()
                .expect("Chromium runs")
                .unwrap();
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            match message["method"].as_str() {
                None => return message["result"].take(),
                Some("Runtime.exceptionThrown" | "Log.entryAdded") => self.complaints.push(message),
                Some(method) => assert_ne!(method, "Page.javascriptDialogOpening"),
            }
        }
    }

    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut reply = self.call("Runtime.evaluate", params);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    /// As it is shown, with one space for each run of them.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.eval(&format!("document.querySelector({selector:?}).innerText"));
        Vec::from_iter(text.as_str().unwrap().split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.eval(&format!(
            "document.querySelector({selector:?}).click(); new Promise(requestAnimationFrame)"
        ));
    }

    pub fn type_in(&mut self, selector: &str, text: &str) {
        self.eval(&format!("document.querySelector({selector:?}).focus()"));
        self.call("Input.insertText", json!({ "text": text }));
    }
}

impl Drop for Browser {
    /// It ends when its pipe does.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
