//! Headless Chromium, driven over WebDriver.

use base64::Engine;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::local::*;

pub struct Browser {
    driver: Daemon,
    session: String,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let profile = TempDir::new().unwrap();
        let mut driver = Daemon::spawn(
            command("chromedriver", &["--port=0"])
                .env("TMPDIR", profile.path())
                .process_group(0),
        );
        let session = format!(
            "http://127.0.0.1:{}/session",
            driver.number_after("successfully on port ").await
        );
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--window-size=1360,1100",
            // Names under .test lead to this machine, and no other leads anywhere.
            "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser = Self {
            driver,
            session,
            _profile: profile,
        };
        let started = browser
            .post("", json!({"capabilities": {"alwaysMatch": wanted}}))
            .await
            .unwrap();
        browser.session = format!(
            "{}/{}",
            browser.session,
            started["sessionId"].as_str().unwrap()
        );
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response = http()
            .post(format!("{}{path}", self.session))
            .json(&body)
            .send()
            .await
            .unwrap();
        let is_ok = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if is_ok { Ok(value) } else { Err(value) }
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await.unwrap();
    }

    /// The value of a JavaScript expression.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
        .await
        .unwrap()
    }

    /// The text that a reader sees in each element that matches.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.innerText ?? element.textContent)";
        // It fails while one page gives way to the next.
        let texts = eventually("the page can be read", async || {
            self.post(
                "/execute/sync",
                json!({"script": script, "args": [selector]}),
            )
            .await
            .ok()
        });
        serde_json::from_value(texts.await).unwrap()
    }

    /// Waits until an element that matches shows `text`.
    pub async fn shows(&self, selector: &str, text: &str) {
        until(&format!("{selector} shows {text:?}"), async || {
            self.texts(selector)
                .await
                .iter()
                .any(|shown| shown.contains(text))
        })
        .await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn write(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text})).await;
    }

    /// A live update may replace the element between finding and using it.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("{selector} can be used"), async || {
            let found = self
                .post(
                    "/element",
                    json!({"using": "css selector", "value": selector}),
                )
                .await
                .ok()?;
            let element = found.as_object()?.values().next()?.as_str()?;
            self.post(&format!("/element/{element}/{action}"), body.clone())
                .await
                .ok()
        })
        .await;
    }

    /// Checks that no script failed, and that nothing was blocked or missing.
    pub async fn assert_no_errors(&self) {
        assert_eq!(
            self.post("/se/log", json!({"type": "browser"}))
                .await
                .unwrap(),
            json!([])
        );
    }

    /// Saves the page as `target/tmp/console/NAME.png`.
    pub async fn screenshot(&self, name: &str) {
        let height = self
            .evaluate("document.documentElement.getBoundingClientRect().height")
            .await;
        let params = json!({"captureBeyondViewport": true, "clip": {"x": 0, "y": 0, "width": 1360, "height": height, "scale": 1}});
        let taken = self
            .post(
                "/goog/cdp/execute",
                json!({"cmd": "Page.captureScreenshot", "params": params}),
            )
            .await
            .unwrap();
        let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("console");
        std::fs::create_dir_all(&folder).unwrap();
        let image = base64::prelude::BASE64_STANDARD
            .decode(taken["data"].as_str().unwrap())
            .unwrap();
        std::fs::write(folder.join(format!("{name}.png")), image).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.driver.id()), Signal::SIGKILL);
    }
}
