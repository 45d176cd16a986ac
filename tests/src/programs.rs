//! Weir's programs and its peers, on loopback. A benchmark's binary holds all of Weir's, so they are
//! always built as it is.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use rustix::process::{Pid, Signal, kill_process};
use weir_sidecar::{Config, Forward, Sidecar, Source};

use crate::{check, eventually};

const ROLE: &str = "WEIR_BENCH_AS";

/// Call it first in `main`. `Some` if this process was started as one of Weir's programs.
pub fn act_as_asked() -> Option<ExitCode> {
    match std::env::var(ROLE).ok()?.as_str() {
        "weir-sidecar" => Some(weir_sidecar::main()),
        _ => Some(weir::main()),
    }
}

/// `weir` or `weir-sidecar`.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(ROLE, name);
    command
}

/// One of the project's scripts, without what cargo sets for a test: that would make it build anew.
pub fn script(name: &str) -> Command {
    let is_ours = |name: &str| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST");
    let mut command = Command::new(format!("{}/../scripts/{name}", env!("CARGO_MANIFEST_DIR")));
    command.env_clear().envs(std::env::vars().filter(|(name, _)| !is_ours(name)));
    command
}

/// The folder of the static programs that the image holds, or else `WEIR_PROGRAMS`.
pub fn shipped() -> PathBuf {
    let build = |_| crate::cluster::output(&mut script("build"), "").unwrap();
    std::env::var("WEIR_PROGRAMS").unwrap_or_else(build).into()
}

/// A program that `cargo test --workspace` has built, or with no name their folder.
pub fn built(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().with_file_name(name)
}

/// `spec` is in YAML's flow style, with no selector and no braces around it.
pub fn policy_file(spec: &str, folder: &Path) -> PathBuf {
    let head = "apiVersion: weir.dev/v1alpha1\nkind: RateLimitPolicy\nmetadata: {name: shop}";
    let file = folder.join("policy.yaml");
    std::fs::write(
        &file,
        format!("{head}\nspec: {{selector: {{matchLabels: {{app: shop}}}}, {spec}}}\n"),
    )
    .unwrap();
    file
}

/// A sidecar on threads of this process.
pub fn sidecar_in_process(spec: &str, upstream: SocketAddr, folder: &Path) -> Sidecar {
    Sidecar::start(Config {
        forwards: vec![Forward { listen: (Ipv4Addr::LOCALHOST, 0).into(), upstream }],
        admin: None,
        threads: NonZeroUsize::MIN,
        source: Source::File { path: policy_file(spec, folder), cpu_limit: None },
        secrets: None,
        app: None,
        probes: Vec::new(),
    })
    .unwrap()
}

/// On a loopback address of its own, so that nothing else takes the port meanwhile.
pub fn free_address() -> SocketAddr {
    static TAKEN: AtomicU8 = AtomicU8::new(0);
    let host = Ipv4Addr::new(127, 14, 7, TAKEN.fetch_add(1, Relaxed) % 250 + 1);
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}

/// A process that listens on loopback, and ends on drop.
pub struct Listening {
    child: Child,
    pub address: SocketAddr,
}

impl Listening {
    pub fn start(command: &mut Command, address: SocketAddr) -> Self {
        let spawned = command.stdout(Stdio::null()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        eventually("its port to open", || {
            assert_eq!(child.try_wait().unwrap(), None, "{command:?} ended");
            check(TcpStream::connect(address).is_ok(), address)
        });
        Self { child, address }
    }

    pub fn sample_app(options: &[&str]) -> Self {
        let address = free_address();
        Self::start(
            program("weir").args(["sample-app", "--listen", &address.to_string()]).args(options),
            address,
        )
    }

    pub fn sidecar(spec: &str, app: SocketAddr, folder: &Path) -> Self {
        Self::sidecar_by(&mut program("weir-sidecar"), spec, app, folder)
    }

    /// `command` names the program, and any further flags.
    pub fn sidecar_by(command: &mut Command, spec: &str, app: SocketAddr, folder: &Path) -> Self {
        let address = free_address();
        command.arg("--policy").arg(policy_file(spec, folder)).arg("--log-level=error");
        Self::start(
            command.args([format!("--listen={address}"), format!("--upstream={app}")]),
            address,
        )
    }

    /// A peer whose configuration is `template`, with `LISTEN`, `APP` and `FOLDER` filled in.
    pub fn peer(
        program: &str,
        flags: &[&str],
        template: &str,
        app: SocketAddr,
        folder: &Path,
    ) -> Self {
        let (file, address) = (folder.join(format!("{program}.conf")), free_address());
        let text =
            template.replace("LISTEN", &address.to_string()).replace("APP", &app.to_string());
        std::fs::write(&file, text.replace("FOLDER", folder.to_str().unwrap())).unwrap();
        Self::start(Command::new(program).args(flags).arg(file), address)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn mebibytes(&self, name: &str) -> f64 {
        mebibytes(self.id(), name)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends a signal that ends it, and waits until it has.
    pub fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        _ = self.child.wait();
    }
}

/// A line of `/proc/PID/status`, such as `VmRSS`.
pub fn mebibytes(process: u32, name: &str) -> f64 {
    mebibytes_in(&std::fs::read_to_string(format!("/proc/{process}/status")).unwrap(), name)
}

pub fn mebibytes_in(status: &str, name: &str) -> f64 {
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().unwrap() / 1024.0
}

/// Of the threads that the process has now, to the nanosecond.
pub fn cpu_seconds(process: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let stats =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

impl Drop for Listening {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
