//! Real sidecars on the real control stream, on loopback.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroUsize;

use serde_json::json;
use tonic::Code;
use weir::demo::operator::{LocalOperator, NAMESPACE};
use weir::load::Load;
use weir_operator::control::{Role, Server};
use weir_operator::fleet::{Labels, Name, PolicyObject};
use weir_operator::tls::Authority;
use weir_sidecar::{Config, Connector, Forward, OperatorLink, Sidecar, Source};
use weir_tests::stream::first_message;
use weir_tests::{check, eventually};

fn labels() -> Labels {
    [("app".into(), "shop".into())].into()
}

/// An operator whose one policy denies loopback, so a 403 shows that its plan is in force.
async fn operator() -> LocalOperator {
    let operator = LocalOperator::start().await.unwrap();
    operator.fleet.lock().apply_policy(PolicyObject {
        name: Name { namespace: NAMESPACE.into(), name: "shop".into() },
        uid: "shop".into(),
        spec: json!({"selector": {"matchLabels": labels()}, "capacity": {"perPod": "9/s"}, "deny": ["127.0.0.1"]}),
        ..PolicyObject::default()
    });
    operator
}

fn start(link: OperatorLink) -> Sidecar {
    let unused = "127.0.0.1:0".parse().unwrap();
    Sidecar::start(Config {
        secrets: None,
        forwards: vec![Forward { listen: unused, upstream: unused }],
        admin: Some(unused),
        threads: NonZeroUsize::MIN,
        source: Source::Operator(link.into()),
        app: None,
        probes: Vec::new(),
    })
    .unwrap()
}

async fn status(sidecar: &Sidecar) -> u16 {
    let url = format!("http://{}/", sidecar.addresses()[0]).parse().unwrap();
    Load::default().get(url).await.unwrap().0.as_u16()
}

fn await_acknowledgement(operator: &LocalOperator) {
    eventually("an acknowledgement", || {
        let fleet = operator.fleet.lock();
        check(fleet.sidecars().any(|sidecar| sidecar.enforcing.is_some()), &*fleet)
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_sidecar_has_its_last_plan_with_no_operator_and_survives_a_damaged_cache() {
    let (operator, directory) = (operator().await, tempfile::tempdir().unwrap());
    let link = operator.add_pod("a", labels(), None, directory.path()).unwrap();
    let sidecar = start(link.clone());
    await_acknowledgement(&operator);
    assert_eq!(status(&sidecar).await, 403);

    operator.role.send_replace(Role::Follower(None));
    drop(sidecar);
    assert_eq!(status(&start(link.clone())).await, 403);
    std::fs::write(&link.cache_file, "{\"deny\": [").unwrap();
    assert_eq!(status(&start(link)).await, 502);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_sends_the_sidecar_to_the_leader() {
    let (leader, directory) = (operator().await, tempfile::tempdir().unwrap());
    let mut link = leader.add_pod("a", labels(), None, directory.path()).unwrap();
    let (_role, role) = tokio::sync::watch::channel(Role::Follower(Some(link.operator.address)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    link.operator.address = listener.local_addr().unwrap().to_string();
    let follower = Server { fleet: Default::default(), role, ..leader.server.clone() };
    tokio::spawn(follower.serve(listener));
    let sidecar = start(link);
    await_acknowledgement(&leader);
    assert_eq!(status(&sidecar).await, 403);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_side_talks_to_a_stranger() {
    let operator = operator().await;
    assert_eq!(first_message(&operator.endpoint, Some("guess")).await, Err(Code::Unauthenticated));
    let mut elsewhere = operator.endpoint.clone();
    elsewhere.ca = Authority::generate().unwrap().certificate;
    let error =
        Connector::new(&elsewhere).unwrap().connect(&elsewhere.address).await.err().unwrap();
    assert!(error.to_string().contains("invalid peer certificate"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_pods_own_hook_ends_keep_alive_and_it_needs_no_operator() {
    let (operator, directory) = (operator().await, tempfile::tempdir().unwrap());
    operator.role.send_replace(Role::Follower(None));
    let mut link = operator.add_pod("a", labels(), None, directory.path()).unwrap();
    link.pod.pre_stop_path = Some("/pre-stop/secret".into());
    let sidecar = start(link);
    let head = |to: SocketAddr, path: &str| {
        let mut socket = TcpStream::connect(to).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        let lines = BufReader::new(socket).lines().map(Result::unwrap);
        Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
    };
    let is_closing = || head(sidecar.addresses()[0], "/").contains("connection: close");
    let admin = sidecar.admin_address().unwrap();

    assert!(head(admin, "/pre-stop/guess").starts_with("HTTP/1.1 404"));
    assert!(!is_closing());
    assert!(head(admin, "/pre-stop/secret").starts_with("HTTP/1.1 200"));
    assert!(is_closing());
}
