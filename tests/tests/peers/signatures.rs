//! Signatures as rules in the real nginx, HAProxy and sidecar, and a report in Chromium.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use weir_incident::rule::{Format, export};
use weir_incident::{Incident, Signature};
use weir_tests::cluster::output;
use weir_tests::programs::{Listening, free_address};

use crate::browser::{headless, serve};
use crate::weir;

/// Each language's quotes, escapes, variables, comments and ends of a block.
const HOSTILE: &str = r#"a"; } return 200; #' || $uri ${PATH} %[src] \x41\ </title><script>document.title=1</script> (.*)"#;

const NGINX: &str = "daemon off; master_process off; pid FOLDER/pid; events {}
    http { access_log off; client_body_temp_path FOLDER; proxy_temp_path FOLDER; fastcgi_temp_path FOLDER;
    uwsgi_temp_path FOLDER; scgi_temp_path FOLDER; server { listen LISTEN;\nRULE\nlocation / { return 200; } } }\n";
const HAPROXY: &str = "defaults\n  mode http\n  timeout client 9s\n  timeout connect 9s\n  timeout server 9s\n\
    frontend site\n  bind LISTEN\nRULE\n  http-request return status 200\n";

/// A last entry that is a list holds its hosts.
fn signature(mut conditions: Value) -> Signature {
    let hosts = conditions.as_array_mut().unwrap().pop_if(|it| it.is_array()).unwrap_or(json!([]));
    let all = json!({"hosts": hosts, "number": 7, "namedAt": "2030-01-01T00:00:05Z", "flood": 0.9, "users": 0, "usersSeen": 100, "conditions": conditions});
    serde_json::from_value(all).unwrap()
}

/// `request` is a method and a target, and then header lines. `From: ADDRESS` picks the socket's own.
fn is_denied(proxy: SocketAddr, request: &str) -> bool {
    let (line, headers) = request.split_once('\n').unwrap_or((request, ""));
    let from: IpAddr = headers.strip_prefix("From: ").unwrap_or("127.0.0.1").parse().unwrap();
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(from, 0).into()).unwrap();
    socket.connect(&proxy.into()).unwrap();
    let host = (!headers.contains("Host:")).then_some("Host: shop");
    let lines = String::from_iter(headers.lines().chain(host).map(|line| format!("{line}\r\n")));
    let mut socket = TcpStream::from(socket);
    write!(socket, "{line} HTTP/1.1\r\n{lines}\r\n").unwrap();
    let status = BufReader::new(socket).lines().next().unwrap().unwrap();
    assert!(status.contains(" 200") || status.contains(" 403"), "{request}: {status}");
    status.contains(" 403")
}

#[test]
fn each_kind_of_condition_denies_the_same_requests_in_nginx_haproxy_and_weir() {
    let agent = |value: &str| format!("GET /\nUser-Agent: {value}");
    let (hostile, longer, other) =
        (agent(HOSTILE), agent(&format!("{HOSTILE}!")), agent(&HOSTILE.replace(".*", "x")));
    let cases: [(Value, &[&str], &[&str]); 11] = [
        (
            json!([{"kind": "Method", "value": "GET"}, ["a.example", "b.example"]]),
            &["GET /\nHost: a.example", "GET /\nHost: B.example:80"],
            &["GET /", "GET /\nHost: a.example.org", "HEAD /\nHost: a.example"],
        ),
        (
            json!([{"kind": "Route", "value": "/diff/*"}]),
            &["GET /diff/12", "GET /DIFF/a%31/?x"],
            &[
                "GET /diff/list",
                "GET /diff/%6cist",
                "GET /diff/list;x=1",
                "GET /diff/1/2",
                "GET /diff",
            ],
        ),
        (json!([{"kind": "Route", "value": "/"}]), &["GET /?a"], &["GET /a"]),
        (
            json!([{"kind": "PathPrefix", "value": "/a.b"}]),
            &["GET /a.b", "GET /a.b/c"],
            &["GET /a.bc", "GET /axb"],
        ),
        (
            json!([{"kind": "Host", "value": "a.example"}]),
            &["GET /\nHost: A.example:80"],
            &["GET /\nHost: b.a.example", "GET /"],
        ),
        (
            json!([{"kind": "Network", "value": "127.0.9.0/24"}]),
            &["GET /\nFrom: 127.0.9.10"],
            &["GET /\nFrom: 127.0.10.9"],
        ),
        (
            json!([{"kind": "Header", "name": "x-tool"}]),
            &["GET /\nX-Tool: 1"],
            &["GET /\nX-Tool:", "GET /"],
        ),
        (
            json!([{"kind": "RefererHost", "value": "a.example"}]),
            &["GET /\nReferer: https://a.example/b"],
            &[
                "GET /\nReferer: https://a.example.org/",
                "GET /\nReferer: https://b.example/a.example",
                "GET /",
            ],
        ),
        (
            json!([{"kind": "HeaderValue", "name": "user-agent", "value": HOSTILE}]),
            &[&hostile],
            &[&longer, &other, "GET /\nUser-Agent: a", "GET /"],
        ),
        (
            json!([{"kind": "HeaderValue", "name": "accept-language", "value": "*"}]),
            &["GET /\nAccept-Language: *"],
            &["GET /\nAccept-Language: en", "GET /\nAccept-Language: en, *"],
        ),
        (
            json!([{"kind": "PathPrefix", "value": "/a"}, {"kind": "Method", "value": "HEAD"}, {"kind": "Header", "name": "referer", "absent": true}]),
            &["HEAD /a"],
            &["GET /a", "HEAD /b", "HEAD /a\nReferer: x"],
        ),
    ];
    let (folder, app) = (
        tempfile::tempdir().unwrap(),
        serve(|_| "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n".into()),
    );
    for (conditions, denied, served) in cases {
        let rule = |format| export(&signature(conditions.clone()), format).unwrap().text;
        let head = "apiVersion: weir.dev/v1alpha1\nkind: RateLimitPolicy\nmetadata: {name: shop}\nspec:\n  selector: {matchLabels: {app: shop}}";
        let (policy, address) = (folder.path().join("policy.yaml"), free_address());
        std::fs::write(
            &policy,
            format!("{head}\n  routes:\n  {}\n", rule(Format::Weir).replace('\n', "\n  ")),
        )
        .unwrap();
        let mut sidecar = weir("weir-sidecar");
        sidecar.arg("--policy").arg(policy).args([
            "--log-level",
            "error",
            "--listen",
            &address.to_string(),
            "--upstream",
            &app.to_string(),
        ]);
        let proxies = [
            Listening::start(&mut sidecar, address),
            Listening::peer(
                "nginx",
                &["-e", "stderr", "-c"],
                &NGINX.replace("RULE", &rule(Format::Nginx)),
                app,
                folder.path(),
            ),
            Listening::peer(
                "haproxy",
                &["-db", "-f"],
                &HAPROXY.replace("RULE", &rule(Format::HaProxy)),
                app,
                folder.path(),
            ),
        ];
        for request in denied.iter().chain(served) {
            let seen = proxies.each_ref().map(|proxy| is_denied(proxy.address, request));
            assert_eq!(seen, [denied.contains(request); 3], "{conditions}: {request}");
        }
    }
}

#[test]
fn what_an_attacker_wrote_stays_text_in_the_terminal_and_in_chromium() {
    let value = |value: &str| {
        signature(json!([{"kind": "HeaderValue", "name": "user-agent", "value": value}]))
    };
    let mut incident = Incident {
        number: 3,
        signatures: vec![value(HOSTILE), value("\x1b[2J\u{202e}")],
        ..Incident::default()
    };
    incident.timeline.push(weir_incident::Point {
        seconds: 1.0,
        refused: 900.0,
        ..Default::default()
    });
    let admin = serve(move |head| {
        let body = if head[0].contains("incidents") {
            json!([incident])
        } else {
            json!({"policy": "<i>shop"})
        };
        format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.to_string().len()
        )
    });
    let report = |more: &[&str]| {
        output(weir("weir").args(["report", "--admin", &admin.to_string()]).args(more), "").unwrap()
    };
    let text = report(&[]);
    assert!(text.contains("<script>") && !text.contains(['\x1b', '\u{202e}']), "{text}");

    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html").display().to_string();
    report(&["--html", &page]);

    let shown = output(
        headless(std::iter::empty(), &folder).args(["--dump-dom", &format!("file://{page}")]),
        "",
    )
    .unwrap();
    assert!(
        shown.contains("<title>Incident 3 of the policy &lt;i&gt;shop</title>")
            && shown.contains("<rect class=\"refused\""),
        "{shown}"
    );
    assert!(
        shown.contains("&lt;script&gt;")
            && !["<script", "<i>", "src=", "href="].iter().any(|it| shown.contains(it)),
        "{shown}"
    );
}
