//! grpcurl, with etcd as the app.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use weir_tests::programs::{Listening, free_address, sidecar_in_process};
use weir_tests::{check, eventually};

use crate::{is_transparent, said};

fn call(address: SocketAddr, method: &str, messages: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers");
    let (address, method) = (address.to_string(), format!("etcdserverpb.{method}"));
    said(
        "grpcurl",
        &[
            "-plaintext",
            "-max-time",
            "60",
            "-import-path",
            folder,
            "-proto",
            "etcd.proto",
            "-d",
            "@",
            &address,
            &method,
        ],
        messages,
    )
}

#[test]
fn grpcurl_sees_the_same_and_a_limited_call_is_resource_exhausted() {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let (url, peer_url) = (format!("http://{address}"), format!("http://{}", free_address()));
    let mut etcd = Command::new("etcd");
    etcd.current_dir(&folder).stderr(Stdio::null()).args([
        "--listen-client-urls",
        &url,
        "--advertise-client-urls",
        &url,
    ]);
    let _etcd = Listening::start(etcd.args(["--listen-peer-urls", &peer_url]), address);
    let large = format!(r#"{{"key": "a", "value": "{}end"}}"#, "v".repeat(1 << 20));
    eventually("etcd to serve", || check(call(address, "KV/Put", &large) == "{}", "an error"));

    let stream: String = (1..=500).map(|id| format!(r#"{{"id": {id}}}"#)).collect();
    for (method, messages, expected) in [
        ("KV/Put", large.as_str(), "{}"),
        ("KV/Range", r#"{"key": "a"}"#, "vvend"),
        ("KV/Range", "{}", "key is not provided"),
        ("KV/Missing", "{}", "Unimplemented"),
        ("Lease/LeaseKeepAlive", &stream, r#""id": "500""#),
    ] {
        is_transparent(address, expected, |address| call(address, method, messages));
    }

    let sidecar = sidecar_in_process(
        "limits: [{name: puts, match: {grpc: {method: Put}}, rate: 1/h}]",
        address,
        folder.path(),
    );
    let [first, second] =
        [(); 2].map(|()| call(sidecar.addresses()[0], "KV/Put", r#"{"key": "b"}"#));
    assert!(
        first == "{}" && second.contains("ResourceExhausted") && second.contains("puts"),
        "{second}"
    );
}
