//! The pod's network, as `/proc` shows it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use weir_protocol::bootstrap::NODE_IPS_VARIABLE;

use crate::Forward;

/// Of each of the kernel's tables. Listening sockets come first.
const MAX_SOCKETS: usize = 20_000;
const ESTABLISHED: u8 = 1;
const LISTENING: u8 = 10;
/// Istio's ambient mode gives the kubelet's probes this source.
const AMBIENT_PROBES: Ipv4Addr = Ipv4Addr::new(169, 254, 7, 127);

/// Each route's interface, and its gateway if it has one. Default routes come first.
fn routes() -> Vec<(bool, String, Option<IpAddr>)> {
    let v4 = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let v4 = v4.lines().filter_map(|line| {
        let [interface, destination, gateway, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let gateway = Ipv4Addr::from(u32::from_str_radix(gateway, 16).ok()?.to_ne_bytes());
        Some((destination != "00000000", interface, IpAddr::from(gateway)))
    });
    let v6 = fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default();
    let v6 = v6.lines().filter_map(|line| {
        let [_, length, _, _, gateway, .., interface] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some((
            length != "00",
            interface,
            Ipv6Addr::from_bits(u128::from_str_radix(gateway, 16).ok()?).into(),
        ))
    });
    let outward = v4.chain(v6).filter(|(_, interface, _)| *interface != "lo");
    let mut routes: Vec<_> = outward
        .map(|(is_specific, name, to)| {
            (is_specific, name.into(), Some(to).filter(|to| !to.is_unspecified()))
        })
        .collect();
    routes.sort();
    routes
}

/// The one that leads out of the pod.
pub(crate) fn interface() -> Option<String> {
    routes().into_iter().next().map(|route| route.1)
}

/// The kubelet calls from the node's address or the pod's gateway. So does all that the node masquerades.
pub(crate) fn node_addresses() -> Vec<IpAddr> {
    let nodes = std::env::var(NODE_IPS_VARIABLE).unwrap_or_default();
    let nodes = nodes.split(',').filter_map(|address| address.parse().ok());
    routes()
        .into_iter()
        .filter_map(|route| route.2)
        .chain(nodes)
        .chain([AMBIENT_PROBES.into()])
        .collect()
}

struct Entry {
    local: SocketAddr,
    remote: SocketAddr,
    state: u8,
    user: u32,
}

fn socket_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    // It is printed in words of four bytes, each in the machine's order.
    let word = |index: usize| {
        u32::from_str_radix(address.get(8 * index..8 * index + 8)?, 16).ok().map(u32::to_ne_bytes)
    };
    let address = match address.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(
            <[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].as_flattened()).ok()?,
        ),
    };
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn entry(line: &str) -> Option<Entry> {
    let mut fields = line.split_ascii_whitespace().skip(1);
    let (local, remote) = (socket_address(fields.next()?)?, socket_address(fields.next()?)?);
    let state = u8::from_str_radix(fields.next()?, 16).ok()?;
    Some(Entry { local, remote, state, user: fields.nth(3)?.parse().ok()? })
}

/// What the pod's sockets show of the app's ports.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Sighting {
    /// A connection that the sidecar did not make.
    pub(crate) bypass: Option<String>,
    pub(crate) app_trouble: Option<String>,
}

/// `kubelet` is where probes come from.
pub(crate) fn look(forwards: &[Forward], kubelet: &[IpAddr]) -> Sighting {
    let read = || {
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(File::open).into_iter().flatten();
        let lines = tables
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok).take(MAX_SOCKETS));
        let own_user = rustix::process::geteuid().as_raw();
        judge(lines.filter_map(|line| entry(&line)), forwards, kubelet, own_user)
    };
    let (first, app_trouble) = read();
    // The tables change as they are read, so a call of the sidecar's can show only its far end.
    let second = if first.is_empty() { HashMap::new() } else { read().0 };
    let bypass = second.into_iter().find(|(remote, _)| first.contains_key(remote));
    Sighting { bypass: bypass.map(|(_, how)| how), app_trouble }
}

/// An account of each caller that goes around the sidecar, and why the sidecar cannot reach the app.
fn judge(
    sockets: impl Iterator<Item = Entry>,
    forwards: &[Forward],
    kubelet: &[IpAddr],
    own_user: u32,
) -> (HashMap<SocketAddr, String>, Option<String>) {
    let is_apps = |at: SocketAddr| forwards.iter().any(|it| it.upstream.port() == at.port());
    let is_own = |at: SocketAddr| forwards.iter().any(|it| it.listen.port() == at.port());
    let (mut listeners, mut accepted, mut callers) = (Vec::new(), Vec::new(), HashMap::new());
    // Those whose address the sidecar's own calls have.
    let (mut stood_for, mut count) = (HashSet::new(), 0);
    for socket in sockets {
        count += 1;
        match (is_apps(socket.local), socket.state) {
            (true, LISTENING) => listeners.push(socket),
            (true, ESTABLISHED) => accepted.push((socket.local, socket.remote)),
            _ if is_apps(socket.remote) => _ = callers.insert(socket.local, socket.user),
            _ if is_own(socket.remote) && socket.user == own_user => {
                stood_for.insert(socket.remote.ip());
            }
            _ => {}
        }
    }
    // In a table that was cut short, the sidecar's end may be missing.
    accepted.retain(|(_, remote)| count < MAX_SOCKETS && !stood_for.contains(&remote.ip()));
    // Root stands for `kubectl port-forward`, and for a socket that is closed.
    let is_harmless =
        |user: &u32| [0, own_user].contains(user) || listeners.iter().any(|it| it.user == *user);
    let bypass = accepted.iter().filter_map(|(local, remote)| {
        let how = match remote.ip().is_loopback() || remote.ip() == local.ip() {
            true => format!(
                "by a process of user {} in the pod",
                callers.get(remote).filter(|user| !is_harmless(user))?
            ),
            false => {
                (!kubelet.contains(&remote.ip())).then(|| "from outside the pod".to_string())?
            }
        };
        Some((*remote, format!("port {} is called {how}, around the sidecar", local.port())))
    });
    let is_closed_to_sidecar = |app: &SocketAddr| {
        let addresses =
            || listeners.iter().filter(|it| it.local.port() == app.port()).map(|it| it.local.ip());
        addresses().next().is_some()
            && addresses().all(|address| address.is_loopback() && address != app.ip())
    };
    let app_trouble = forwards.iter().map(|it| it.upstream).find(is_closed_to_sidecar).map(|app| {
        format!(
            "its app listens on port {} only on loopback, and the sidecar calls the pod's address",
            app.port()
        )
    });
    (bypass.collect(), app_trouble)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each socket is its two ends and its user. The pod is 10.0.0.5, and its app listens as user 1000.
    fn bypass(sockets: &[(&str, &str, u32)]) -> bool {
        let listener = entry(
            "0: 00000000:1F90 00000000:0000 0A 00000000:00000000 00:00000000 00000000 1000 0 1",
        );
        let entry = |(local, remote, user): &(&str, &str, u32)| Entry {
            local: local.parse().unwrap(),
            remote: remote.parse().unwrap(),
            state: ESTABLISHED,
            user: *user,
        };
        let [listen, upstream] = ["[::]:14700", "10.0.0.5:8080"].map(|it| it.parse().unwrap());
        let (sockets, kubelet) =
            (listener.into_iter().chain(sockets.iter().map(entry)), ["10.0.0.1".parse().unwrap()]);
        !judge(sockets, &[Forward { listen, upstream }], &kubelet, 14700).0.is_empty()
    }

    #[test]
    fn only_callers_that_are_not_the_sidecar_the_app_or_the_kubelet_go_around() {
        let from = |caller, user| {
            bypass(&[("10.0.0.5:8080", caller, 1000), (caller, "10.0.0.5:8080", user)])
        };
        assert_eq!(
            [14700, 1000, 0, 1337].map(|user| from("10.0.0.5:40000", user)),
            [false, false, false, true]
        );
        assert_eq!(
            ["10.0.0.1:40000", "10.0.0.9:40000"].map(|it| bypass(&[("10.0.0.5:8080", it, 1000)])),
            [false, true]
        );
        // The sidecar calls the app with its caller's address.
        assert!(!bypass(&[
            ("10.0.0.5:8080", "10.0.0.9:40000", 1000),
            ("10.0.0.5:40000", "10.0.0.9:14700", 14700)
        ]));
        // A mesh's proxy still sees the port that it asked for.
        assert!(!bypass(&[
            ("10.0.0.5:14700", "127.0.0.6:40000", 14700),
            ("127.0.0.6:40000", "10.0.0.5:8080", 1337)
        ]));
    }
}
