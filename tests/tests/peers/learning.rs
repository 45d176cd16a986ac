//! A sidecar that runs alone learns the Q of a real app, and keeps it.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use weir_tests::cluster::{Process, output};
use weir_tests::programs::{Listening, free_address};
use weir_tests::{check, eventually};

use crate::{said, weir};

/// The work of a request: four workers that each take 40 ms, or 10 ms of the only thread. The first
/// app streams, so its head and first bytes come at once however full it is.
const POOL: &str = "response.write('loading'); if (busy < 4) work(done); else waiting.push(done);";
const CPU: &str = "for (const end = performance.now() + 10; performance.now() < end; ); done();";
const SERVER: &str = "let busy = 0; const waiting = [];
    const work = (done) => { busy++; setTimeout(() => { busy--; done(); if (waiting.length) work(waiting.shift()); }, 40); };
    require('http').createServer((_, response) => { const done = () => response.end('ok'); WORK }).listen(PORT, 'HOST');";

struct Sidecar {
    process: Listening,
    admin: SocketAddr,
}

impl Sidecar {
    fn start(app: SocketAddr, folder: &Path) -> Self {
        let (mut command, admin) = (weir("weir-sidecar"), free_address());
        command.arg("--capacity-file").arg(folder.join("capacity")).arg(format!("--admin={admin}"));
        let spec = "client: {trustedProxies: [127.0.0.0/8]}";
        Self { process: Listening::sidecar_by(&mut command, spec, app, folder), admin }
    }

    /// `None` until it is measured.
    fn capacity(&self) -> Option<f64> {
        let page = said("curl", &["-sS", &format!("http://{}/metrics", self.admin)], "");
        let value = |name| page.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        value("weir_learned_capacity ")
            .filter(|_| value("weir_learned_capacity_measured ") == Some(1.0))
    }
}

/// As `weir calibrate` finds it.
pub(crate) fn calibrated(url: &str) -> f64 {
    // It gives up if the machine keeps it from sending on time.
    let found = eventually("a capacity", || {
        output(weir("weir").args(["calibrate", url, "--output", "json"]), "")
    });
    let found: Value = serde_json::from_str(&found).unwrap();
    assert_eq!(found["foundKnee"], true, "{found}");
    found["capacity"].as_f64().unwrap()
}

/// It prints the figure after 10 s and 200 answers. Only that it gets near `q` at all is asserted.
pub(crate) fn learns(app: SocketAddr, path: &str, q: f64) {
    let folder = tempfile::tempdir().unwrap();
    let sidecar = Sidecar::start(app, folder.path());
    let load = |times: f64, seconds: &str| {
        let (url, rate) =
            (format!("http://{}{path}", sidecar.process.address), format!("{:.0}", times * q));
        Process::spawn(weir("weir").args([
            "sample-load",
            &url,
            "--rate",
            &rate,
            "--clients",
            "5000",
            "--seconds",
            seconds,
        ]))
    };
    let tally = |line: String| serde_json::from_str::<weir::load::Tally>(&line).unwrap();
    assert!(load(0.25, "5").map(tally).all(|second| second.refused == 0));
    assert_eq!(sidecar.capacity(), None);

    let (mut flood, mut answers) = (load(4.0, "300").map(tally), 0);
    for second in 1.. {
        answers += flood.next().unwrap().served;
        if second >= 10 && answers >= 200 {
            break;
        }
    }
    println!("Q is {q:.0}/s, and {:.0?} is learned", sidecar.capacity());
    let is_near = |learned: Option<f64>| {
        check(learned.is_some_and(|it| (0.7..1.4).contains(&(it / q))), learned)
    };
    eventually("its Q", || is_near(sidecar.capacity()));
    drop(flood);
    eventually("that Q in a new sidecar", || {
        is_near(Sidecar::start(app, folder.path()).capacity())
    });
}

#[test]
fn the_q_of_a_node_js_server_is_learned_whether_it_streams_from_workers_or_cpu_bounds_it() {
    for work in [POOL, CPU] {
        let address = free_address();
        let script = SERVER.replace("WORK", work).replace("PORT", &address.port().to_string());
        let script = script.replace("HOST", &address.ip().to_string());
        let _server = Listening::start(Command::new("node").args(["-e", &script]), address);
        learns(address, "/", 100.0);
    }
}
