//! The keeper as a container of its own, so that the proxy's needs no privilege.

use std::fs::{self, Permissions};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use weir_kernel::{Keeper, Scope};
use weir_protocol::bootstrap::{Bootstrap, Capture, KERNEL_DIRECTORY, NODE_IPS_VARIABLE};

/// In a volume that only the two containers mount.
pub(crate) fn socket_path() -> PathBuf {
    Path::new(KERNEL_DIRECTORY).join("keeper.sock")
}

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

/// The kubelet calls from the node's address or the pod's gateway. So does all that the node masquerades.
fn scope(pod: &Bootstrap) -> Result<Scope> {
    let (routes, nodes) = (routes(), std::env::var(NODE_IPS_VARIABLE)?);
    let nodes = nodes.split(',').filter_map(|address| address.parse::<IpAddr>().ok());
    // With `Port`, the app's own port is the kubelet's, and is not protected.
    let redirected =
        pod.ports.iter().filter(|_| pod.capture == Capture::Redirect).map(|port| port.app);
    Ok(Scope {
        interface: routes.first().context("the pod has no route")?.1.clone(),
        ports: pod.ports.iter().map(|port| port.sidecar).chain(redirected).collect(),
        spared: routes.iter().filter_map(|route| route.2).chain(nodes).map(Into::into).collect(),
    })
}

/// It is not to hold up its pod, so it goes on even when it cannot load.
pub(crate) fn keep(pod: &Bootstrap) -> Result<()> {
    let (mut keeper, path) = (Keeper::start(scope(pod)), socket_path());
    _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path).context("listening for the proxy")?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|proxy| _ = keeper.serve(proxy))
    });
    Ok(())
}
