//! `Redirect` capture: nftables rules, in the pod's network namespace, that send the app's ports to
//! the sidecar, and give the sidecar's calls to the app the address of whom they are for.
//!
//! A mesh's own rules come first, so its authorization does too. Its proxy's calls to the app are
//! then sent to the sidecar. Ambient mode can be turned on under a running pod, so every pod is ready for it.
//!
//! The sidecar has no capability. It dials its caller's address on its own port, from the address
//! that was called, and two rules turn that around. `OWN` picks out those calls:
//! `meta skuid 14700 meta priority 6`. For each family, this is the equal of:
//!
//! ```text
//! table inet weir {
//!     chain prerouting {
//!         type nat hook prerouting priority -99
//!         meta mark != 0x111 meta mark != 0x539 tcp dport 8080 redirect to :14700
//!     }
//!     chain output {
//!         type nat hook output priority -101
//!         OWN tcp dport 14700 dnat to ip saddr:8080
//!         oif lo meta mark 0x539 tcp dport 8080 dnat to :14700       # Istio's ambient mode
//!         oif lo ip saddr 127.0.0.6 tcp dport 8080 dnat to :14700    # with Istio's sidecar
//!         oif lo meta skuid 2102 tcp dport 8080 dnat to :14700       # with Linkerd's
//!     }
//!     chain postrouting {
//!         type nat hook postrouting priority 99
//!         OWN ct original proto-dst 14700 snat to ct original daddr
//!     }
//!     chain guard {
//!         type filter hook postrouting priority 101
//!         oif != lo tcp dport 14700 OWN drop
//!         oif != lo tcp dport 14700 STRAY drop    # invalid to conntrack, or new with no SYN
//!         oif != lo tcp sport 8080 STRAY drop
//!     }
//!     chain admin {                                                  # with either mesh
//!         type nat hook prerouting priority -101
//!         tcp dport 14790 redirect to :14790
//!     }
//! }
//! ```

mod nftables;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use socket2::SockRef;
use tracing::error;
use weir_protocol::bootstrap::{Bootstrap, ISTIO_SOURCES, Mesh, ProtectedPort, SIDECAR_USER};

use self::nftables::{
    Chain, Family, Hook, Meta, Steps, dialled_port, discard, from_address, from_port, redirect_to,
    strays, to_port,
};
use crate::connection::{Dial, TURN_AROUND};

/// Istio's marks: of its proxy's sockets, and of packets that TPROXY has given to it.
const ISTIO_MARK: u32 = 0x539;
const ISTIO_TPROXY_MARK: u32 = 0x111;
const LOOPBACK: u32 = 1;
const PROOF_TIME: Duration = Duration::from_secs(2);

/// Where the rules cannot be written the pod starts with none, and its sidecar reports that.
pub(crate) fn redirect(pod: &Bootstrap) {
    // The admin port leads to itself, for the proof.
    let pairs = pod.ports.iter().map(|port| (port.sidecar, port.app));
    let pairs = Vec::from_iter(pairs.chain([(pod.admin_port, pod.admin_port)]));
    let for_each_dial = |rule: fn(Family, u16, u16) -> [Steps; 2]| {
        let own = move |family: Family, (port, app)| {
            [family.holds(), is_call_to_app(), rule(family, port, app).concat()].concat()
        };
        pairs.iter().flat_map(move |pair| Family::ALL.map(|family| own(family, *pair)))
    };
    let turned = for_each_dial(|family, port, app| [to_port(port), family.send_back_to(app)]);
    let named = for_each_dial(|family, port, _| [dialled_port(port), family.come_from_dialled()]);
    let from_mesh = pod.ports.iter().flat_map(|port| from_mesh(port, pod.mesh));
    // The kubelet probes the sidecar before a proxy that is an ordinary container can start.
    let admin = pod.mesh.map(|_| [to_port(pod.admin_port), redirect_to(pod.admin_port)].concat());
    // The usual NAT chains, and so a mesh's, have the priorities -100 and 100.
    let nat = |name, at, rules| Chain { name, kind: "nat", at, rules };
    let chains = [
        nat("prerouting", (Hook::Prerouting, -99), pod.ports.iter().map(inbound).collect()),
        nat("output", (Hook::Output, -101), turned.chain(from_mesh).collect()),
        nat("postrouting", (Hook::Postrouting, 99), named.collect()),
        nat("admin", (Hook::Prerouting, -101), admin.into_iter().collect()),
        Chain {
            name: "guard",
            kind: "filter",
            at: (Hook::Postrouting, 101),
            rules: pod.ports.iter().flat_map(guard).collect(),
        },
    ];
    if let Err(error) = nftables::write("weir", chains) {
        error!(
            %error,
            "cannot write the nftables rules, so the app is not protected. They need NET_ADMIN and \
             Linux 5.2; the pod annotation weir.dev/capture: Port needs neither"
        );
    }
}

/// The port does not tell: a caller behind NAT can come from any, and Redis can listen on any.
fn is_call_to_app() -> Steps {
    [Meta::User.is(SIDECAR_USER), Meta::Priority.is(TURN_AROUND.into())].concat()
}

fn inbound(port: &ProtectedPort) -> Steps {
    let unmarked = [ISTIO_MARK, ISTIO_TPROXY_MARK].map(|mark| Meta::Mark.is_not(mark));
    [unmarked.concat(), to_port(port.app), redirect_to(port.sidecar)].concat()
}

/// The address stays, since ambient mode calls from the client's own, which loopback cannot answer.
fn from_mesh(port: &ProtectedPort, mesh: Option<Mesh>) -> [Steps; 2] {
    ISTIO_SOURCES.map(|source| {
        let is_proxy = match mesh {
            None => Meta::Mark.is(ISTIO_MARK),
            Some(Mesh::Istio) => from_address(source),
            Some(Mesh::Linkerd { user }) => Meta::User.is(user),
        };
        let (family, is_local) = (Family::of(source), Meta::OutputInterface.is(LOOPBACK));
        [family.holds(), is_local, is_proxy, to_port(port.app), family.send_to(port.sidecar)]
            .concat()
    })
}

/// Both ends of a call to the app address the caller. A packet that NAT has missed would reach it.
fn guard(port: &ProtectedPort) -> impl Iterator<Item = Steps> {
    let ends = [to_port(port.sidecar), from_port(port.app)];
    let strays = ends.into_iter().flat_map(|end| strays().map(|stray| [end.clone(), stray]));
    (strays.chain([[to_port(port.sidecar), is_call_to_app()]]))
        .map(|what| [Meta::OutputInterface.is_not(LOOPBACK), what.concat(), discard()].concat())
}

/// Shows that the rules turn this process's calls around, with an address that cannot leave the pod.
/// `admin` is the pod's address and its admin port, which must not be open yet.
pub(crate) fn prove(admin: SocketAddr) -> io::Result<()> {
    let caller: IpAddr = match admin {
        SocketAddr::V4(_) => Ipv4Addr::new(127, 0, 0, 2).into(),
        SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    };
    let listener = TcpListener::bind(admin)?;
    SockRef::from(&listener).set_read_timeout(Some(PROOF_TIME))?;
    let to = SocketAddr::new(caller, admin.port());
    let socket = Dial::as_caller(to, admin.ip()).socket()?;
    SockRef::from(&socket).connect_timeout(&to.into(), PROOF_TIME)?;
    // The kubelet may have called first.
    while listener.accept()?.1.ip() != caller {}
    Ok(())
}
