//! Tests that put a listener of their own in a real pod's network.

mod apps;
mod differential;
mod meshes;
mod peers;
mod witness;

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use weir_tests::cluster::{Shop, get};

use crate::busybox;

const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n";

fn address(pod: &Value, port: u16) -> SocketAddr {
    SocketAddr::new(pod["status"]["podIP"].as_str().unwrap().parse().unwrap(), port)
}

/// Callers outside the cluster, over IPv4 and IPv6. The node has these addresses.
const OUTSIDE: [&str; 2] = ["203.0.113.7", "2001:db8::7"];

/// A running pod in which nothing listens yet. `app` is merged into its container, and `more` into the pod.
fn empty_pod(shop: &Shop, name: &str, app: &Value, more: &Value) -> Value {
    let mut container =
        json!({"name": "app", "image": busybox(), "ports": [{"containerPort": 7000}]});
    json_patch::merge(&mut container, app);
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}});
    json_patch::merge(&mut pod, more);
    let others = pod["spec"]["containers"].as_array().cloned().unwrap_or_default();
    pod["spec"]["containers"] = [vec![container], others].concat().into();
    shop.apply(&pod.to_string()).unwrap();
    shop.run(&[
        "wait",
        "pod",
        name,
        "--for",
        "jsonpath={.status.phase}=Running",
        "--timeout",
        "2m",
    ]);
    get(&shop.namespace, &["pod", name])
}

fn connect(from: IpAddr, to: SocketAddr) -> std::io::Result<TcpStream> {
    connect_from((from, 0).into(), to)
}

fn connect_from(from: SocketAddr, to: SocketAddr) -> std::io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    socket.bind(&from.into())?;
    socket.connect_timeout(&to.into(), Duration::from_secs(30))?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    Ok(socket.into())
}

/// All that comes back.
fn exchange(to: SocketAddr, request: &str) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(to).unwrap(), Vec::new());
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    _ = socket.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into()
}

/// Until the tests end.
fn serve(listener: TcpListener, handle: impl Fn(TcpStream) + Clone + Send + 'static) {
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || handle(socket));
        }
    });
}
