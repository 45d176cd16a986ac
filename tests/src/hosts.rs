//! Two hosts in network namespaces of their own, joined by a veth pair: a pod, and the outside.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::cluster::output;
use crate::programs::policy_file;
use crate::{check, eventually};

pub const POD: &str = "192.0.2.1";
pub const POD_V6: &str = "[2001:db8::1]";
/// The outside has `192.0.2.N` and `2001:db8:0:N::1`, for each of these.
pub const CLIENTS: std::ops::RangeInclusive<u8> = 10..=15;

const LINKS: [&str; 2] = ["02:00:00:00:00:01", "02:00:00:00:00:02"];

pub struct Hosts {
    names: [String; 2],
    children: Vec<Child>,
}

fn ip(arguments: &str) {
    output(Command::new("ip").args(arguments.split(' ')), "")
        .unwrap_or_else(|e| panic!("ip {arguments}: {e}"));
}

impl Hosts {
    pub fn join() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let number = MADE.fetch_add(1, Relaxed);
        let names =
            ["pod", "outside"].map(|side| format!("weir-{side}-{}-{number}", std::process::id()));
        let hosts = Self { names, children: Vec::new() };
        let [pod, outside] = &hosts.names;
        hosts.names.iter().for_each(|name| ip(&format!("netns add {name}")));
        let [near, far] = LINKS;
        ip(&format!(
            "link add eth0 address {near} netns {pod} type veth peer eth0 address {far} netns {outside}"
        ));
        ip(&format!("-n {pod} address add {POD}/24 dev eth0"));
        ip(&format!("-n {pod} address add 2001:db8::1/48 dev eth0 nodad"));
        for client in CLIENTS {
            ip(&format!("-n {outside} address add 192.0.2.{client}/24 dev eth0"));
            ip(&format!("-n {outside} address add 2001:db8:0:{client}::1/48 dev eth0 nodad"));
        }
        for (name, link) in hosts.names.iter().flat_map(|name| [(name, "lo"), (name, "eth0")]) {
            ip(&format!("-n {name} link set {link} up"));
        }
        // A new link takes seconds to find its neighbours, which would look like dropped packets.
        for (side, name) in hosts.names.iter().enumerate() {
            let addresses = match side {
                0 => CLIENTS
                    .flat_map(|n| [format!("192.0.2.{n}"), format!("2001:db8:0:{n}::1")])
                    .collect(),
                _ => vec![POD.into(), "2001:db8::1".to_string()],
            };
            for address in addresses {
                ip(&format!(
                    "-n {name} neighbour add {address} lladdr {} dev eth0",
                    LINKS[1 - side]
                ));
            }
        }
        hosts
    }

    fn command(&self, side: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.names[side]]).arg(program).env("no_proxy", "*");
        command
    }

    pub fn outside(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.command(1, program)
    }

    /// The app on port 3000, and a sidecar on 8080 with its admin port on 9090. `before` is a
    /// program to run the sidecar under. Returns the sidecar's process id.
    pub fn start_pod(
        &mut self,
        programs: &Path,
        spec: &str,
        folder: &Path,
        before: &[&str],
    ) -> u32 {
        let mut app = self.command(0, programs.join("weir"));
        let mut app = app
            .args(["sample-app", "--listen", "[::]:3000"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(app.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        self.children.push(app);
        let mut sidecar = self.command(0, "env");
        sidecar
            .args(before)
            .arg(programs.join("weir-sidecar"))
            .arg("--policy")
            .arg(policy_file(spec, folder));
        let flags = "--listen [::]:8080 --admin [::]:9090 --upstream 127.0.0.1:3000 --kernel-drop eth0 --log-level error";
        let sidecar = sidecar.args(flags.split(' ')).spawn().unwrap();
        let id = sidecar.id();
        self.children.push(sidecar);
        eventually("the kernel's state", || {
            check(self.metric("weir_kernel_drop_up").is_some(), "none")
        });
        id
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        let page =
            output(self.command(0, "curl").args(["-s", "http://127.0.0.1:9090/metrics"]), "")
                .ok()?;
        page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for child in &mut self.children {
            _ = child.kill();
            _ = child.wait();
        }
        for name in &self.names {
            _ = output(Command::new("ip").args(["netns", "delete", name]), "");
        }
    }
}
