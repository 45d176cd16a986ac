//! A pod under each mesh's own iptables rules. A small proxy stands in for the mesh's, and calls the app as that does.

use std::io::{Read, Write, copy};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};

use rustix::thread::{Uid, set_thread_res_uid};
use serde_json::{Value, json};
use socket2::{Domain, SockRef, Socket, Type};
use weir_tests::cluster::{Shop, setting, sum};
use weir_tests::node::{in_pod, on_node};

use super::{GET, address, exchange, serve};
use crate::cheap;

/// It stands for mutual TLS: only the proxy can read what begins with it, and the proxy refuses the rest.
pub(super) const PASS: &str = "\x16mesh";

#[derive(Clone, Copy)]
pub(super) struct Mesh {
    pub(super) name: &'static str,
    pub(super) proxy: Option<&'static str>,
    pub(super) user: u32,
    inbound: u16,
    outbound: u16,
    rules: &'static str,
}

/// As in the golden files of Istio's tools/istio-iptables.
const ISTIO: Mesh = Mesh {
    name: "istio", proxy: Some("istio-proxy"), user: 1337, inbound: 15006, outbound: 15001,
    rules: "iptables -t nat -A PREROUTING -p tcp -m multiport --dports 15008,15020,15021,15090 -j RETURN
        iptables -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006
        iptables -t nat -A OUTPUT -o lo -s 127.0.0.6/32 -j RETURN
        iptables -t nat -A OUTPUT -o lo ! -d 127.0.0.1/32 -p tcp ! --dport 15008 -m owner --uid-owner 1337 -j REDIRECT --to-ports 15006
        iptables -t nat -A OUTPUT -o lo -m owner ! --uid-owner 1337 -j RETURN
        iptables -t nat -A OUTPUT -m owner --uid-owner 1337 -j RETURN
        iptables -t nat -A OUTPUT -d 127.0.0.1/32 -j RETURN
        iptables -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001",
};
/// As in Linkerd's "IPTables Reference".
const LINKERD: Mesh = Mesh {
    name: "linkerd",
    proxy: Some("linkerd-proxy"),
    user: 2102,
    inbound: 4143,
    outbound: 4140,
    rules:
        "iptables -t nat -A PREROUTING -p tcp -m multiport --dports 4190,4191,4567,4568 -j RETURN
        iptables -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 4143
        iptables -t nat -A OUTPUT -m owner --uid-owner 2102 -j RETURN
        iptables -t nat -A OUTPUT -o lo -j RETURN
        iptables -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 4140",
};
/// As in Istio's "Ztunnel traffic redirection". Its rule for the kubelet goes by a source that the node gives, and here by port.
const AMBIENT: Mesh = Mesh {
    name: "ambient", proxy: None, user: 0, inbound: 15006, outbound: 15001,
    rules: "iptables -t mangle -A PREROUTING -m mark --mark 0x539/0xfff -j CONNMARK --set-xmark 0x111/0xfff
        iptables -t mangle -A OUTPUT -m connmark --mark 0x111/0xfff -j CONNMARK --restore-mark
        iptables -t nat -A PREROUTING -p tcp --dport 14790 -j ACCEPT
        iptables -t nat -A PREROUTING ! -d 127.0.0.1/32 -p tcp ! --dport 15008 -m mark ! --mark 0x539/0xfff -j REDIRECT --to-ports 15006
        iptables -t nat -A OUTPUT -p tcp -m mark --mark 0x111/0xfff -j ACCEPT
        iptables -t nat -A OUTPUT ! -d 127.0.0.1/32 -o lo -j ACCEPT
        iptables -t nat -A OUTPUT ! -d 127.0.0.1/32 -p tcp -m mark ! --mark 0x539/0xfff -j REDIRECT --to-ports 15001
        ip rule add fwmark 0x111/0xfff lookup 100 pref 32764
        ip route add local default dev lo table 100",
};

pub(super) const MESHES: [Mesh; 3] = [ISTIO, LINKERD, AMBIENT];

impl Mesh {
    fn relay(self, mut client: TcpStream, is_inbound: bool) -> std::io::Result<()> {
        let mut pass = [0; PASS.len()];
        if is_inbound && (client.read_exact(&mut pass).is_err() || pass != PASS.as_bytes()) {
            _ = client.read(&mut [0; 4096]);
            return client.write_all(b"HTTP/1.1 403 RBAC\r\nContent-Length: 0\r\n\r\n");
        }
        let user = Uid::from_raw(self.user);
        set_thread_res_uid(user, user, Uid::ROOT)?;
        let onward = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        if self.proxy.is_none() {
            onward.set_mark(0x539)?;
            onward.set_ip_transparent_v4(true)?;
        }
        match self.name {
            "istio" if is_inbound => onward.bind(&SocketAddr::from(([127, 0, 0, 6], 0)).into())?,
            "ambient" if is_inbound => {
                onward.bind(&SocketAddr::new(client.peer_addr()?.ip(), 0).into())?
            }
            _ => {}
        }
        onward.connect(&SockRef::from(&client).original_dst_v4()?)?;
        let onward = TcpStream::from(onward);
        let pass_on = |mut from: &TcpStream, mut to: &TcpStream| {
            _ = copy(&mut from, &mut to);
            _ = to.shutdown(Shutdown::Write);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| pass_on(&client, &onward));
            pass_on(&onward, &client);
        });
        Ok(())
    }

    pub(super) fn install(self, pod: &Value) {
        in_pod(pod, || {
            for (port, is_inbound) in [(self.inbound, true), (self.outbound, false)] {
                let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap();
                serve(listener, move |client| {
                    self.relay(client, is_inbound)
                        .unwrap_or_else(|error| eprintln!("relaying: {error}"))
                });
            }
            on_node("sh", &["-ec", self.rules]);
        });
    }

    fn stands_in_front(self) {
        let shop = Shop::open(self.name, &[], cheap);
        if let Some(name) = self.proxy {
            let proxy = json!({"name": name, "image": setting("WEIR_TEST_IMAGE"), "args": ["sample-app", "--listen=127.0.0.1:15000"],
                "securityContext": {"runAsUser": self.user}});
            shop.roll(json!({"spec": {"containers": [proxy]}}));
        }
        let pod = shop.pod("shop");
        self.install(&pod);
        shop.enforce(json!({"tokenBucket": {"rate": "3/h", "burst": 3}}));
        let status = |pass: &str| {
            exchange(address(&pod, 8080), &format!("{pass}{GET}"))
                .get(9..12)
                .map(String::from)
                .unwrap_or_default()
        };
        assert_eq!(
            ["", "", PASS, PASS, PASS, PASS, ""].map(status),
            ["403", "403", "200", "200", "200", "429", "403"]
        );
        assert_eq!(sum(&shop.flood(5, 12)).0, 0, "a caller with no pass got around the mesh");
        shop.await_status("Enforced", |status| status["conditions"][1]["reason"] == "Enforced");
        assert_eq!(shop.addresses().len(), 1, "probes fail");
    }
}

#[test]
fn istios_authorization_comes_first_and_the_limits_hold_behind_it() {
    ISTIO.stands_in_front();
}

#[test]
fn linkerds_authorization_comes_first_and_the_limits_hold_behind_it() {
    LINKERD.stands_in_front();
}

#[test]
fn ambient_mode_that_is_turned_on_under_a_running_pod_comes_first_and_the_limits_hold() {
    AMBIENT.stands_in_front();
}

#[test]
fn status_notices_traffic_that_something_unknown_sends_around_the_sidecar() {
    let shop = Shop::open("around", &[], cheap);
    shop.enforce(json!({"capacity": {"perPod": "100/s"}}));
    let rule = "table ip other { chain first { type nat hook prerouting priority -150; tcp dport 8080 redirect to :8081; }; }";
    let pod = shop.pod("shop");
    let app = address(&pod, 8080);
    in_pod(&pod, || {
        on_node("nft", &[rule]);
        serve(TcpListener::bind("0.0.0.0:8081").unwrap(), move |mut client| {
            set_thread_res_uid(Uid::from_raw(5995), Uid::from_raw(5995), Uid::ROOT).unwrap();
            _ = copy(&mut client, &mut TcpStream::connect(app).unwrap());
        });
    });
    let _held = TcpStream::connect(app).unwrap();
    let status = shop
        .await_status("the bypass", |status| status["conditions"][1]["reason"] == "TrafficBypass");
    assert!(status["conditions"][1]["message"].as_str().unwrap().contains("user 5995"), "{status}");
}
