//! Chromium, driven over the DevTools protocol. It is told to open a URL, and nothing more.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::WebSocket;
use weir_tests::cluster::Process;

use crate::browser::{confined, devtools};

/// Only a visit that fails takes this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(90);

/// One request of a page.
#[derive(Clone, Debug, Default)]
pub(super) struct Fetch {
    pub(super) url: String,
    /// Lines, as they were sent.
    pub(super) headers: Vec<String>,
    /// `None` unless the whole answer came.
    pub(super) status: Option<u64>,
}

/// What a visitor was left looking at.
#[derive(Default)]
pub(super) struct Page {
    /// The document, after any redirects, and then its assets.
    pub(super) fetches: Vec<Fetch>,
    /// The statuses of the documents that came before it.
    pub(super) before: Vec<Option<u64>>,
    pub(super) took: Duration,
}

impl Page {
    pub(super) fn is_whole(&self, url: &str) -> bool {
        self.fetches.first().is_some_and(|document| document.url == url)
            && self.fetches.len() > 1
            && self.fetches.iter().all(|fetch| fetch.status == Some(200))
    }
}

impl std::fmt::Display for Page {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Some((document, assets)) = self.fetches.split_first() else {
            return write!(f, "no document");
        };
        let (Fetch { url, status, .. }, Self { before, took, .. }) = (document, self);
        let lost = assets.iter().filter(|asset| asset.status != Some(200)).count();
        write!(f, "{url}: {status:?} after {before:?}, in {took:.1?}; ")?;
        write!(f, "{lost} of {} assets lost", assets.len())
    }
}

pub(super) struct Chromium {
    _process: Process,
    port: u16,
    path: String,
    _folder: TempDir,
}

impl Chromium {
    /// It can reach only `hosts`.
    pub(super) fn start(hosts: &[IpAddr]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let chromium = confined(hosts.iter().map(|host| format!("EXCLUDE {host}")), &folder);
        // A real browser takes no CPU from the pods. As root, Chromium would outrank them, and
        // make the app three times slower.
        let mut command = Command::new("chrt");
        command.args(["--idle", "0"]).arg(chromium.get_program()).args(chromium.get_args());
        command.args(["--remote-debugging-port=0", "about:blank"]);
        let process = Process::spawn(command.stderr(Stdio::null()));
        let (port, path) = devtools(&folder);
        Self { _process: process, port, path, _folder: folder }
    }

    /// Opens `url` in a new profile, with no cookies and no cache, as a visitor from `address`.
    /// It ends when a document with status 200 has loaded all that it will.
    pub(super) fn visit(&self, url: &str, address: Ipv4Addr) -> Page {
        let mut tab = Tab::open(self);
        tab.call("Network.enable", json!({}));
        tab.call("Network.setExtraHTTPHeaders", json!({"headers": {"X-Forwarded-For": address}}));
        tab.call("Page.enable", json!({}));
        tab.call("Page.setLifecycleEventsEnabled", json!({"enabled": true}));
        let (start, mut log) = (Instant::now(), Log::default());
        tab.call("Page.navigate", json!({"url": url}));
        while !log.is_settled()
            && let Some(event) = tab.events.pop_front().or_else(|| tab.read())
        {
            log.note(event["method"].as_str().unwrap_or_default(), &event["params"]);
        }
        log.into_page(start.elapsed())
    }
}

/// Its profile goes when its socket closes.
struct Tab {
    socket: WebSocket<TcpStream>,
    session: Option<Value>,
    /// Those that came while a call waited for its result.
    events: VecDeque<Value>,
    deadline: Instant,
}

impl Tab {
    fn open(Chromium { port, path, .. }: &Chromium) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).unwrap();
        let (socket, _) =
            tungstenite::client(format!("ws://127.0.0.1:{port}{path}"), stream).unwrap();
        let deadline = Instant::now() + PATIENCE;
        let mut tab = Self { socket, session: None, events: VecDeque::new(), deadline };
        let mut target = tab.call("Target.createBrowserContext", json!({"disposeOnDetach": true}));
        target["url"] = "about:blank".into();
        let mut target = tab.call("Target.createTarget", target);
        target["flatten"] = true.into();
        tab.session = Some(tab.call("Target.attachToTarget", target)["sessionId"].take());
        tab
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut call = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.socket.send(call.to_string().into()).unwrap();
        loop {
            let mut message = self.read().unwrap_or_else(|| panic!("no answer to {method}"));
            assert!(message["error"].is_null(), "{method}: {message}");
            match message.get_mut("result") {
                Some(result) => return result.take(),
                None => self.events.push_back(message),
            }
        }
    }

    /// `None` once the deadline has passed.
    fn read(&mut self) -> Option<Value> {
        let left = self.deadline.checked_duration_since(Instant::now())?;
        self.socket.get_ref().set_read_timeout(Some(left)).ok()?;
        match self.socket.read() {
            Ok(message) => Some(serde_json::from_slice(&message.into_data()).unwrap()),
            Err(tungstenite::Error::Io(error))
                if error.kind() == std::io::ErrorKind::WouldBlock =>
            {
                None
            }
            Err(error) => panic!("Chromium: {error}"),
        }
    }
}

/// What a tab's events say of its latest document. That has the same id as its loader.
#[derive(Default)]
struct Log {
    /// The document, and then its assets.
    ids: Vec<String>,
    requests: BTreeMap<String, Request>,
    /// Of the document's life, such as `load`.
    stages: Vec<String>,
    before: Vec<Option<u64>>,
}

#[derive(Default)]
struct Request {
    fetch: Fetch,
    head_status: Option<u64>,
    has_ended: bool,
}

impl Log {
    fn note(&mut self, method: &str, event: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_string();
        let (id, loader) = (text(&event["requestId"]), text(&event["loaderId"]));
        let is_current = self.ids.first() == Some(&loader);
        let request = self.requests.entry(id.clone()).or_default();
        match method {
            "Network.requestWillBeSent" => {
                request.fetch.url = text(&event["request"]["url"]);
                // The icon is the browser's own idea, and `data:` is not fetched.
                let is_asset = event["type"] != "Other" && request.fetch.url.starts_with("http");
                if event["type"] == "Document" {
                    let redirect = event["redirectResponse"]["status"].as_u64();
                    let last = self.ids.first().map(|id| self.requests[id].head_status);
                    self.before.extend(last.map(|status| redirect.or(status)));
                    (self.ids, self.stages) = (vec![id], Vec::new());
                } else if is_current && is_asset && !self.ids.contains(&id) {
                    self.ids.push(id);
                }
            }
            "Network.requestWillBeSentExtraInfo" => {
                let headers = event["headers"].as_object().into_iter().flatten();
                request.fetch.headers =
                    headers.map(|(name, value)| format!("{name}: {}", text(value))).collect();
            }
            "Network.responseReceived" => {
                request.head_status = event["response"]["status"].as_u64();
            }
            "Network.loadingFinished" => {
                (request.fetch.status, request.has_ended) = (request.head_status, true);
            }
            "Network.loadingFailed" => request.has_ended = true,
            "Page.lifecycleEvent" if is_current => self.stages.push(text(&event["name"])),
            _ => {}
        }
    }

    fn is_settled(&self) -> bool {
        ["load", "networkIdle"].iter().all(|stage| self.stages.iter().any(|seen| seen == stage))
            && self.requests[&self.ids[0]].head_status == Some(200)
            && self.ids.iter().all(|id| self.requests[id].has_ended)
    }

    fn into_page(self, took: Duration) -> Page {
        let fetches = self.ids.iter().map(|id| self.requests[id].fetch.clone()).collect();
        Page { fetches, before: self.before, took }
    }
}
