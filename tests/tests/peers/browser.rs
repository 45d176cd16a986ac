//! The challenge in Chromium.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use weir_tests::cluster::Process;
use weir_tests::programs::sidecar_in_process;

use crate::ROOMY;

const PAGE: &str = "<script>fetch('/secure/' + isSecureContext)</script>";

/// Browsers treat localhost as secure, and any other name over plain HTTP as not.
#[test]
fn chromium_solves_the_challenge_and_gets_the_page_that_it_asked_for() {
    for (host, is_secure) in [("shop.test", false), ("localhost", true)] {
        let (listener, (asked, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let folder = tempfile::tempdir().unwrap();
        let spec = format!("{ROOMY}, challenge: {{when: Always}}");
        let sidecar = sidecar_in_process(&spec, listener.local_addr().unwrap(), folder.path());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                _ = asked
                    .send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
                _ = write!(
                    socket,
                    "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n{PAGE}"
                );
            }
        });

        let mut chromium = Command::new("chromium");
        chromium
            .args([
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--no-proxy-server",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-sync",
            ])
            .arg(format!("--host-resolver-rules=MAP {host} 127.0.0.1, MAP * ~NOTFOUND"))
            .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
            // Keeps a headless browser open.
            .arg("--remote-debugging-port=0")
            .args((folder.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"))
            .arg(format!("http://{host}:{}/cart?item=7", sidecar.addresses()[0].port()));
        let _browser = Process::spawn(chromium.stderr(Stdio::null()));

        let mut heads =
            std::iter::repeat_with(|| requests.recv_timeout(Duration::from_secs(120)).unwrap());
        let first = heads.next().unwrap();
        assert!(first.starts_with("GET /cart?item=7 ") && first.contains("weir-pass="), "{first}");
        let script = heads.find(|head| head.starts_with("GET /secure/")).unwrap();
        assert!(script.starts_with(&format!("GET /secure/{is_secure} ")), "{script}");
    }
}
