//! What only root on the throwaway node can do.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;

use crate::cluster::{output, setting};
use crate::eventually;

pub fn on_node(program: &str, arguments: &[&str]) -> String {
    output(Command::new(program).args(arguments), "")
        .unwrap_or_else(|error| panic!("{program}: {error}"))
}

/// Of the pod's first container.
pub fn process_of(pod: &Value) -> String {
    process_of_container(&pod["status"]["containerStatuses"][0])
}

/// Takes an entry of a pod's statuses of containers.
pub fn process_of_container(status: &Value) -> String {
    let id = status["containerID"].as_str().unwrap().trim_start_matches("containerd://");
    let socket = format!("{}/containerd.sock", setting("WEIR_TEST_NODE"));
    let tasks = on_node("ctr", &["--address", &socket, "--namespace", "k8s.io", "tasks", "list"]);
    tasks.lines().find_map(|line| line.strip_prefix(id)?.split_whitespace().next()).unwrap().into()
}

/// Runs `work` in the pod's network. Sockets, threads and processes that it makes stay there.
pub fn in_pod<T: Send>(pod: &Value, work: impl FnOnce() -> T + Send) -> T {
    let network = File::open(format!("/proc/{}/ns/net", process_of(pod))).unwrap();
    let inside = || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
}

pub fn restart_api_server() {
    let server =
        std::fs::read_to_string(format!("{}/kube-apiserver.pid", setting("WEIR_TEST_NODE")))
            .unwrap();
    on_node("kill", &["-KILL", server.trim()]);
    eventually("the API server", || {
        output(Command::new("kubectl").args(["get", "--raw", "/readyz"]), "")
    });
}
