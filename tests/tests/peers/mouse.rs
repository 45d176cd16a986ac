//! Clicks in a headless browser, by Chromium's DevTools protocol or by WebDriver BiDi.

use std::fs::read_to_string;
use std::net::TcpStream;

use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::WebSocket;
use tungstenite::stream::MaybeTlsStream;

use crate::browser::devtools;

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

/// Each call of it clicks once, at a point in the only tab.
pub(crate) type Mouse = Box<dyn FnMut(u32, u32)>;

pub(crate) fn in_chromium(folder: &TempDir) -> Mouse {
    let (port, path) = devtools(folder);
    let server = format!("ws://127.0.0.1:{port}");
    let found = Remote::connect(&format!("{server}{path}"))
        .call("Target.getTargets", json!({"filter": [{"type": "page"}]}));
    let tab = found["targetInfos"][0]["targetId"].as_str().unwrap();
    let mut remote = Remote::connect(&format!("{server}/devtools/page/{tab}"));
    Box::new(move |x, y| {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            remote.call("Input.dispatchMouseEvent", event);
        }
    })
}

pub(crate) fn in_firefox(folder: &TempDir) -> Mouse {
    let file = read_to_string(folder.path().join("WebDriverBiDiServer.json")).unwrap();
    let port = serde_json::from_str::<Value>(&file).unwrap()["ws_port"].take();
    let mut remote = Remote::connect(&format!("ws://127.0.0.1:{port}/session"));
    remote.call("session.new", json!({"capabilities": {}}));
    let tab = remote.call("browsingContext.getTree", json!({}))["contexts"][0]["context"].take();
    Box::new(move |x, y| {
        let steps = json!([
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        let pointer = json!({"type": "pointer", "id": "mouse", "actions": steps});
        remote.call("input.performActions", json!({"context": tab, "actions": [pointer]}));
    })
}
