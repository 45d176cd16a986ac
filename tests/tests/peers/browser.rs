//! Weir's own pages in Chromium, behind an ingress that hardens its responses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use tempfile::TempDir;
use weir_sidecar::Sidecar;
use weir_tests::cluster::Process;
use weir_tests::eventually;
use weir_tests::programs::{policy_file, sidecar_in_process};

use crate::ROOMY;

pub(crate) const HARDENED: &str = "Content-Security-Policy: default-src 'self'\r\n\
    X-Content-Type-Options: nosniff\r\nReferrer-Policy: no-referrer\r\n";
pub(crate) const FULL: &str = "tokenBucket: {rate: 1/h}";
const PAGE: &str = "/cart?item=7";

/// Answers each request on a connection of its own, given its head's lines.
pub(crate) fn serve(answer: impl Fn(Vec<String>) -> String + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                if !head.is_empty() {
                    _ = socket.write_all(answer(head).as_bytes());
                }
            });
        }
    });
    address
}

pub(crate) fn html(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n{body}")
}

pub(crate) fn ask(sidecar: SocketAddr, mut head: Vec<String>) -> String {
    head.retain(|line| !line.starts_with("Connection:"));
    let (mut socket, mut answer) = (TcpStream::connect(sidecar).unwrap(), String::new());
    write!(socket, "{}\r\nConnection: close\r\n\r\n", head.join("\r\n")).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

/// It can reach only `hosts`, which are all on loopback.
pub(crate) fn headless<'a>(hosts: impl Iterator<Item = &'a str>, folder: &TempDir) -> Command {
    confined(hosts.map(|name| format!("MAP {name} 127.0.0.1")), folder)
}

/// It can reach only what these host resolver rules name.
pub(crate) fn confined(rules: impl Iterator<Item = String>, folder: &TempDir) -> Command {
    let rules: String = rules.map(|rule| rule + ", ").collect();
    let mut chromium = Command::new("chromium");
    chromium
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(["--disable-sync", "--no-proxy-server"])
        .arg(format!("--host-resolver-rules={rules}MAP * ~NOTFOUND"))
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .args((folder.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    chromium
}

/// The port and path of DevTools, for a Chromium that was given `folder` and a debugging port.
pub(crate) fn devtools(folder: &TempDir) -> (u16, String) {
    eventually("Chromium's port", || {
        let text = std::fs::read_to_string(folder.path().join("profile/DevToolsActivePort"));
        let text = text.map_err(|error| error.to_string())?;
        let (port, path) = text.split_once('\n').ok_or(&text)?;
        Ok((port.parse().unwrap(), path.to_string()))
    })
}

fn chromium<'a>(url: &str, hosts: impl Iterator<Item = &'a str>, folder: &TempDir) -> Process {
    // The port keeps a headless browser open.
    Process::spawn(
        headless(hosts, folder).args(["--remote-debugging-port=0", url]).stderr(Stdio::null()),
    )
}

struct Visit {
    _browser: Process,
    _sidecar: Sidecar,
    /// Each request's head at the ingress, with its answer.
    exchanges: Receiver<(String, String)>,
    folder: TempDir,
}

impl Visit {
    /// Opens [`PAGE`] on `host`, in a frame of a page on `outer` if that is given. One request has
    /// gone before. Browsers take a name under localhost for secure, and any other for not.
    fn open(spec: &str, added: &'static str, host: &str, outer: Option<&str>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let app = serve(|head| html(&format!("The app got {}", head[0])));
        let sidecar = sidecar_in_process(spec, app, folder.path());
        let (inside, (seen, exchanges)) = (sidecar.addresses()[0], channel());
        ask(inside, vec!["GET / HTTP/1.1".into(), "Host: shop".into()]);
        let ingress = serve(move |head| {
            let answer = ask(inside, head.clone()).replacen("\r\n", &format!("\r\n{added}"), 1);
            _ = seen.send((head.join("\n"), answer.clone()));
            answer
        });
        let mut url = format!("http://{host}:{}{PAGE}", ingress.port());
        if let Some(outer) = outer {
            let page = html(&format!("<iframe src='{url}'></iframe>"));
            url = format!("http://{outer}:{}/", serve(move |_| page.clone()).port());
        }

        let browser = chromium(&url, [host].into_iter().chain(outer), &folder);
        Self { _browser: browser, _sidecar: sidecar, exchanges, folder }
    }

    /// The head of the next request whose answer holds `text`.
    fn answered_with(&self, text: &str) -> String {
        loop {
            let next = self.exchanges.recv_timeout(Duration::from_secs(120));
            let (head, answer) = next.unwrap_or_else(|_| panic!("no answer had {text:?}"));
            println!("{}: {}", head.lines().next().unwrap(), answer.lines().next().unwrap());
            if answer.contains(text) {
                return head;
            }
        }
    }

    fn arrival(&self) -> String {
        self.answered_with(&format!("The app got GET {PAGE} HTTP"))
    }
}

#[test]
fn chromium_solves_the_challenge_and_gets_the_page_that_it_asked_for() {
    for (added, host, outer) in [
        ("", "shop.test", None),
        (HARDENED, "shop.localhost", None),
        ("", "shop.localhost", Some("news.localhost")),
    ] {
        let spec = format!("{ROOMY}, challenge: {{when: Always}}");
        let head = Visit::open(&spec, added, host, outer).arrival();
        assert!(head.contains("weir-pass="), "{head}");
    }
}

#[test]
fn chromium_waits_shows_that_it_renders_and_gets_the_page_once_there_is_room() {
    for (added, host, outer) in [
        ("", "shop.test", None),
        (HARDENED, "shop.localhost", None),
        (HARDENED, "shop.localhost", Some("news.localhost")),
    ] {
        let visit = Visit::open(FULL, added, host, outer);
        let stylesheet = visit.answered_with("content-type: text/css");
        assert!(stylesheet.contains("weir="), "{stylesheet}");
        policy_file(ROOMY, visit.folder.path());
        visit.arrival();
    }
}

#[test]
fn where_chromium_keeps_no_cookie_the_page_says_so_at_its_first_reload() {
    let visit = Visit::open(FULL, "", "shop.test", Some("news.test"));
    let head = visit.answered_with("Open in a new tab");
    assert!(head.starts_with(&format!("GET {PAGE}&_weir=1x ")), "{head}");
}

#[test]
fn a_script_reads_a_refusal_only_on_an_origin_that_the_app_allows() {
    for (host, seen) in [("app.test", "200-false,429-true"), ("other.test", "blocked,blocked")] {
        let app = serve(|head| {
            let origin = head.iter().find_map(|line| line.strip_prefix("Origin: http://app.test"));
            let allow = origin.map(|port| format!("\r\nAccess-Control-Allow-Origin: http://app.test{port}\r\nAccess-Control-Allow-Credentials: true"));
            html("").replacen("\r\n", &(allow.unwrap_or_default() + "\r\n"), 1)
        });
        let (folder, (report, reports)) = (tempfile::tempdir().unwrap(), channel());
        let sidecar = sidecar_in_process(
            "limits: [{name: a, algorithm: SlidingWindow, rate: 1/h}]",
            app,
            folder.path(),
        );
        let page = html(&format!(
            "<script type=module>const ask = () => fetch('http://api.test:{}/', {{credentials: 'include'}}).then(\
             it => it.status + '-' + (it.headers.get('Retry-After') > 3000), () => 'blocked'); \
             fetch('/seen?' + [await ask(), await ask()])</script>",
            sidecar.addresses()[0].port()
        ));
        let site = serve(move |head| {
            head[0].strip_prefix("GET /seen?").map(|text| report.send(text.to_string()));
            page.clone()
        });
        let _browser = chromium(
            &format!("http://{host}:{}/", site.port()),
            [host, "api.test"].into_iter(),
            &folder,
        );
        assert_eq!(
            reports.recv_timeout(Duration::from_secs(120)).unwrap(),
            format!("{seen} HTTP/1.1")
        );
    }
}
