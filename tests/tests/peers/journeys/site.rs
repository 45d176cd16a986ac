//! Traefik over HTTPS in front of two pods, each a sidecar and a small shop.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;
use weir_tests::programs::{Listening, free_address, policy_file};
use weir_tests::{check, eventually};

use crate::browser::ask;
use crate::{said, weir};

pub(super) const SIGNING_KEY: &str = "the same for both sidecars";
const PODS: usize = 2;

/// A service worker that passes each navigation on, with an option.
const WORKER: &str = "skipWaiting(); addEventListener('activate', (it) => it.waitUntil(clients.claim())); \
    addEventListener('fetch', (it) => it.respondWith(fetch(it.request, {cache: 'no-store'})))";

fn answer(method: &str, path: &str, body: &str) -> (&'static str, String) {
    let form = |action| {
        format!("Form <form method=post action={action}><textarea name=text></textarea></form>")
    };
    match path {
        "/app/worker.js" => ("text/javascript", WORKER.into()),
        "/site.webmanifest" => ("application/manifest+json", r#"{"name": "Shop"}"#.into()),
        "/edit" => ("text/html", form("/save")),
        _ => ("text/html", format!("The app got {method} {path} {body}")),
    }
}

fn app(runtime: &tokio::runtime::Runtime) -> SocketAddr {
    use http_body_util::BodyExt;
    let serve =
        hyper::service::service_fn(async |request: http::Request<hyper::body::Incoming>| {
            let (head, body) = request.into_parts();
            let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
            let (kind, text) = answer(head.method.as_str(), &head.uri.to_string(), &body);
            http::Response::builder()
                .header("content-type", kind)
                .header("cache-control", "no-store")
                .body(text)
        });
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let socket = hyper_util::rt::TokioIo::new(socket);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(socket, serve),
            );
        }
    });
    address
}

pub(super) struct Site {
    traefik: Listening,
    pub(super) sidecars: [Listening; PODS],
    admins: [SocketAddr; PODS],
    edits: u32,
    folder: TempDir,
    _app: tokio::runtime::Runtime,
}

impl Site {
    pub(super) fn start() -> Self {
        let (folder, runtime) =
            (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
        let (path, app) = (folder.path(), app(&runtime));
        std::fs::write(path.join("signing-key"), SIGNING_KEY).unwrap();
        let admins = [(); PODS].map(|()| free_address());
        let sidecars = admins.map(|admin| {
            let mut command = weir("weir-sidecar");
            command.arg("--secrets").arg(path).arg(format!("--admin={admin}"));
            Listening::sidecar_by(&mut command, "learnCapacity: true", app, path)
        });
        let servers = |all: &[SocketAddr]| json!({"loadBalancer": {"servers": Vec::from_iter(all.iter().map(|it| json!({"url": format!("http://{it}")})))}});
        let routes = json!({"http": {
            "routers": {
                "shop": {"rule": "PathPrefix(`/`)", "service": "shop", "tls": {}, "priority": 1},
                "sale": {"rule": "Host(`sale.localhost`)", "service": "shop", "tls": {}, "middlewares": ["stranger"]},
                "bank": {"rule": "Host(`bank.localhost`)", "service": "bank", "tls": {}},
            },
            // The browser's own address has a history, which would spare it the line.
            "middlewares": {"stranger": {"headers": {"customRequestHeaders": {"X-Forwarded-For": "203.0.113.9"}}}},
            "services": {"shop": servers(&sidecars.each_ref().map(|it| it.address)), "bank": servers(&[app])},
        }});
        let file = path.join("routes.yaml");
        std::fs::write(&file, routes.to_string()).unwrap();
        // Browsers take every name under localhost for this address.
        let address = SocketAddr::from(([127, 0, 0, 1], free_address().port()));
        let mut command = Command::new("traefik");
        command
            .args(["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"])
            .arg(format!("--entryPoints.web.address={address}"))
            .arg(format!("--providers.file.filename={}", file.display()));
        let traefik = Listening::start(command.env("no_proxy", "*").stdin(Stdio::null()), address);
        eventually("the shop", || {
            let page = said("curl", &["-sSk", &format!("https://{address}/")], "");
            check(page.contains("The app got"), page)
        });
        Self { traefik, sidecars, admins, edits: 0, folder, _app: runtime }
    }

    pub(super) fn url(&self, host: &str, path: &str) -> String {
        format!("https://{host}.localhost:{}{path}", self.traefik.address.port())
    }

    /// Returns once each pod has had a long line for some seconds, in which its crowd has solved the puzzle.
    pub(super) fn await_line(&self) {
        for admin in self.admins {
            let mut seen = 0;
            eventually("a line that has settled", || {
                let page = said("curl", &["-sS", &format!("http://{admin}/metrics")], "");
                let line = page.lines().find_map(|it| it.strip_prefix("weir_line_length "));
                seen += u32::from(line.is_some_and(|it| it.parse::<f64>().unwrap() > 30.0));
                check(seen > 25, line)
            });
        }
    }

    /// Returns once both pods have it, and have each been sent one request under it.
    pub(super) fn apply(&mut self, spec: &str) {
        self.edits += 1;
        let mark = format!("/edit-{}", self.edits);
        let routes = format!("routes: [{{name: mark, match: {{path: {mark}}}, action: Deny}}]");
        policy_file(
            &format!("{spec}, {routes}, client: {{trustedProxies: [127.0.0.0/8]}}"),
            self.folder.path(),
        );
        for sidecar in &self.sidecars {
            let get = |path: &str| {
                ask(sidecar.address, vec![format!("GET {path} HTTP/1.1"), "Host: shop".into()])
            };
            eventually("the new policy", || check(get(&mark).starts_with("HTTP/1.1 403"), &mark));
            get("/");
        }
    }
}
