//! A headless browser's only tab, by Chromium's DevTools protocol or by WebDriver BiDi.

use std::fs::read_to_string;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::WebSocket;
use tungstenite::stream::MaybeTlsStream;
use weir_tests::cluster::Process;
use weir_tests::{check, eventually};

use crate::browser::{devtools, headless};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Browser {
    Chromium,
    Firefox,
}

impl Browser {
    /// It can reach only names under localhost, and asks for German.
    pub(crate) fn open(self, url: &str, has_script: bool, folder: &TempDir) -> Process {
        let mut command = match self {
            Self::Chromium => {
                let mut chromium = headless(["*.localhost"].into_iter(), folder);
                chromium.args(["--ignore-certificate-errors", "--accept-lang=de"]);
                chromium.arg(format!("--blink-settings=scriptEnabled={has_script}"));
                chromium
            }
            Self::Firefox => {
                // Whatever is not on loopback goes to a proxy that is not there.
                let settings = [
                    ("network.proxy.type", json!(1)),
                    ("network.proxy.http", json!("127.0.0.1")),
                    ("network.proxy.http_port", json!(9)),
                    ("network.proxy.ssl", json!("127.0.0.1")),
                    ("network.proxy.ssl_port", json!(9)),
                    ("network.proxy.failover_direct", json!(false)),
                    ("network.proxy.allow_bypass", json!(false)),
                    ("dom.confirm_repost.testing.always_accept", json!(true)),
                    ("intl.accept_languages", json!("de")),
                    ("javascript.enabled", json!(has_script)),
                ];
                let lines =
                    settings.map(|(name, value)| format!("user_pref({name:?}, {value});\n"));
                std::fs::write(folder.path().join("user.js"), String::from_iter(lines)).unwrap();
                let mut firefox = Command::new("firefox-esr");
                firefox.args(["--headless", "--no-remote", "--profile"]).arg(folder.path());
                firefox.env("HOME", folder.path());
                firefox
            }
        };
        Process::spawn(command.args(["--remote-debugging-port=0", url]).stderr(Stdio::null()))
    }

    /// For one that was opened with this `folder`.
    pub(crate) fn tab(self, folder: &TempDir) -> Tab {
        if let Self::Chromium = self {
            let (port, path) = devtools(folder);
            let mut browser = Remote::connect(&format!("ws://127.0.0.1:{port}{path}"));
            let id = eventually("a tab", || {
                let found =
                    browser.call("Target.getTargets", json!({"filter": [{"type": "page"}]}));
                found["targetInfos"][0]["targetId"]
                    .as_str()
                    .map(String::from)
                    .ok_or(found.to_string())
            });
            let remote = Remote::connect(&format!("ws://127.0.0.1:{port}/devtools/page/{id}"));
            return Tab { remote, context: None };
        }
        let port = eventually("Firefox's port", || {
            let file = read_to_string(folder.path().join("WebDriverBiDiServer.json"));
            let mut server: Value = file.unwrap_or_default().parse().map_err(|_| "no file")?;
            Ok(server["ws_port"].take())
        });
        let mut remote = Remote::connect(&format!("ws://127.0.0.1:{port}/session"));
        remote.call(
            "session.new",
            json!({"capabilities": {"alwaysMatch": {"acceptInsecureCerts": true}}}),
        );
        let context =
            remote.call("browsingContext.getTree", json!({}))["contexts"][0]["context"].take();
        Tab { remote, context: Some(context) }
    }
}

struct Remote {
    socket: WebSocket<MaybeTlsStream<TcpStream>>,
    calls: u64,
}

impl Remote {
    fn connect(url: &str) -> Self {
        Self { socket: tungstenite::connect(url).unwrap().0, calls: 0 }
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let call = json!({"id": self.calls, "method": method, "params": params});
        self.socket.send(call.to_string().into()).unwrap();
        loop {
            let mut answer: Value =
                serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap();
            if answer["id"] == self.calls {
                return answer["result"].take();
            }
        }
    }
}

pub(crate) struct Tab {
    remote: Remote,
    /// `None` in Chromium.
    context: Option<Value>,
}

impl Tab {
    pub(crate) fn click(&mut self, x: u32, y: u32) {
        let Some(context) = &self.context else {
            for kind in ["mousePressed", "mouseReleased"] {
                let event =
                    json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
                self.remote.call("Input.dispatchMouseEvent", event);
            }
            return;
        };
        let steps = json!([
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        let pointer = json!({"type": "pointer", "id": "mouse", "actions": steps});
        self.remote.call("input.performActions", json!({"context": context, "actions": [pointer]}));
    }

    /// As if the user had done it. Gives its value as text, which is empty between two pages.
    pub(crate) fn run(&mut self, script: &str) -> String {
        let expression = format!("(async () => String(await ({script})))()");
        let found = match &self.context {
            None => self.remote.call(
                "Runtime.evaluate",
                json!({"expression": expression, "awaitPromise": true, "userGesture": true}),
            ),
            Some(context) => self.remote.call(
                "script.evaluate",
                json!({"expression": expression, "awaitPromise": true, "userActivation": true, "target": {"context": context}}),
            ),
        };
        found["result"]["value"].as_str().unwrap_or_default().into()
    }

    /// Waits for a page that has loaded and shows this, and gives its text.
    pub(crate) fn shows(&mut self, text: &str) -> String {
        eventually(text, || {
            let shown = self.run("document.readyState === 'complete' && location.href + '\\n' + document.body.innerText");
            check(shown.contains(text), &shown).map(|()| shown)
        })
    }

    /// It is typed.
    pub(crate) fn visit(&mut self, url: &str) {
        match &self.context {
            None => self.remote.call("Page.navigate", json!({"url": url})),
            Some(context) => self
                .remote
                .call("browsingContext.navigate", json!({"context": context, "url": url})),
        };
    }

    /// It agrees to send a form again.
    pub(crate) fn reload(&mut self) {
        match &self.context {
            None => self.remote.call("Page.reload", json!({})),
            Some(context) => {
                self.remote.call("browsingContext.reload", json!({"context": context}))
            }
        };
    }
}
