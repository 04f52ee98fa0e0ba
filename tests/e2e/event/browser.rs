//! Headless Chromium, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --remote-debugging-pipe";
/// A name for the loopback. A page that comes from it is not trusted as one from `localhost` is.
pub const PLAIN_HOST: &str = "report.test";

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
        Self::open_url(&format!("file://{}", page.display()))
    }

    pub fn open_url(url: &str) -> Self {
        let _profile = TempDir::new().unwrap();
        let mut chromium = Command::new("sh");
        chromium
            .args(["-c", "exec chromium \"$@\" 3<&0 4>&1 >/dev/null 2>&1", "-"])
            .args(FLAGS.split_whitespace());
        chromium.arg(format!("--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1"));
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
            "Emulation.setFocusEmulationEnabled",
            json!({ "enabled": true }),
        );
        browser.resize(1280);
        browser.load(url);
        browser
    }

    /// Loads a page afresh, as one who follows a link to it does.
    pub fn load(&mut self, url: &str) {
        for url in ["about:blank", url] {
            self.call("Page.navigate", json!({ "url": url }));
            let protocol = &url[..=url.find(':').unwrap()];
            let loaded = format!("{protocol}complete");
            while self.eval("location.protocol + document.readyState") != loaded {}
        }
    }

    pub fn address(&mut self) -> String {
        self.eval("location.href").as_str().unwrap().into()
    }

    pub fn back(&mut self) {
        self.eval(
            "new Promise((done) => { addEventListener('popstate', () => done()); history.back() })",
        );
    }

    pub fn resize(&mut self, width: u32) {
        let metrics =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", metrics);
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

    /// Clicks with the mouse, on whatever is uppermost at the middle of an element.
    #[track_caller]
    pub fn press(&mut self, selector: &str) {
        let middle = self.on(
            selector,
            "it.scrollIntoView({ block: 'center' }), it = it.getBoundingClientRect(),
             [it.x + it.width / 2, it.y + it.height / 2]",
        );
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Gives an element the focus, and presses Enter.
    #[track_caller]
    pub fn enter(&mut self, selector: &str) {
        self.on(selector, "it.focus()");
        let event =
            json!({ "type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r" });
        self.call("Input.dispatchKeyEvent", event);
    }

    /// Picks a value from one of the form's lists.
    #[track_caller]
    pub fn select(&mut self, name: &str, value: &str) {
        let pick = format!(
            "it.value = {value:?}, it.dispatchEvent(new Event('input', {{ bubbles: true }})), it.value"
        );
        assert_eq!(self.on(&format!("[name={name}]"), &pick), value);
    }

    /// What the clipboard holds.
    pub fn paste(&mut self) -> String {
        self.eval("document.body.appendChild(document.createElement('textarea')).focus()");
        let event = json!({ "type": "keyDown", "commands": ["paste"] });
        self.call("Input.dispatchKeyEvent", event);
        let pasted = self.on("textarea", "it.remove(), it.value");
        pasted.as_str().unwrap().into()
    }

    /// The value of an expression, in which `it` is the first element that the selector finds.
    #[track_caller]
    pub fn on(&mut self, selector: &str, expression: &str) -> Value {
        self.eval(&format!(
            "((it) => ({expression}))(document.querySelector({selector:?}))"
        ))
    }

    /// The text of each element that the selector finds.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({selector:?})].map((it) => it.innerText)");
        serde_json::from_value(self.eval(&all)).unwrap()
    }

    /// Whether all of an element is in the window.
    #[track_caller]
    pub fn is_in_sight(&mut self, selector: &str) -> bool {
        let test = "it = it.getBoundingClientRect(), it.height > 0 && it.top >= 0
                    && it.bottom <= innerHeight && it.right <= innerWidth";
        self.on(selector, test) == true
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
