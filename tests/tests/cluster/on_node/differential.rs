//! The same calls, to a pod with a sidecar and to one without. The app and its caller must see the same.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};
use weir_tests::cluster::Shop;
use weir_tests::programs::Listening;
use weir_tests::{check, eventually};

use super::meshes::{MESHES, Mesh, PASS};
use super::witness::{HELLO, Witness};
use super::{OUTSIDE, connect, empty_pod};
use crate::{busybox, cheap};

/// What a caller may claim of itself.
const CLAIMS: [(&str, &str); 6] = [
    ("X-Forwarded-For", "10.1.1.1"),
    ("X-Forwarded-For", "10.2.2.2, 10.3.3.3"),
    ("X-Real-IP", "10.1.1.1"),
    ("Forwarded", "for=10.1.1.1;proto=https"),
    ("X-Forwarded-Proto", "https"),
    ("Cookie", "a=1; b=2"),
];

/// One way to one pod's app.
#[derive(Clone)]
struct Way<'a> {
    app: &'a Witness,
    from: IpAddr,
    to: SocketAddr,
    /// What a connection begins with.
    opening: &'static str,
    /// For an ingress.
    route: String,
}

/// Up to the empty line.
fn head_of(input: &mut impl BufRead) -> Vec<String> {
    input.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
}

fn rest_of(mut input: impl Read) -> String {
    let mut text = String::new();
    _ = input.read_to_string(&mut text);
    text
}

impl<'a> Way<'a> {
    fn direct(app: &'a Witness, family: usize, opening: &'static str) -> Self {
        let (from, to) = (OUTSIDE[family].parse().unwrap(), app.addresses[family]);
        Self { app, from, to, opening, route: "none".into() }
    }

    fn open(&self, text: &str) -> TcpStream {
        let mut socket = connect(self.from, self.to).unwrap();
        write!(socket, "{}{text}", self.opening).unwrap();
        socket
    }

    fn request(&self, line: &str, fields: &str) -> String {
        format!("{line} HTTP/1.1\r\nHost: shop.test\r\nX-Route: {}\r\n{fields}\r\n", self.route)
    }

    /// A browser's visit, on one connection: it sends back whatever cookies it is given.
    fn visit(&self) -> String {
        let (mut input, mut jar, mut seen) =
            (BufReader::new(self.open("")), Vec::new(), String::new());
        let claims = String::from_iter(CLAIMS.map(|(name, value)| format!("{name}: {value}\r\n")));
        let page = "Accept: text/html\r\nSec-Fetch-Site: cross-site\r\n";
        for (line, fields, body) in [
            ("GET /a%2Fb?q=1", page, ""),
            ("POST /cart", "Content-Length: 4\r\n", "item"),
            ("GET /admin", &claims, ""),
        ] {
            let cookies = (!jar.is_empty()).then(|| format!("Cookie: {}\r\n", jar.join("; ")));
            let request = self.request(line, &(cookies.unwrap_or_default() + fields));
            input.get_mut().write_all((request + body).as_bytes()).unwrap();
            let mut head = head_of(&mut input);
            let values = |name| {
                head.iter().filter_map(move |line| {
                    Some(line.to_lowercase().strip_prefix(name)?.to_string())
                })
            };
            jar.extend(values("set-cookie: ").map(|it| it.split(';').next().unwrap().to_string()));
            let length = values("content-length: ").next().unwrap().parse().unwrap();
            // A page brings Weir's cookie, which keeps the visitor's place in a flood, and so is private.
            head.retain(|line| {
                let line = line.to_lowercase();
                !line.starts_with("set-cookie: weir=") && line != "cache-control: private"
            });
            seen += &format!("{}\n{}\n", head.join("\n"), rest_of(input.by_ref().take(length)));
        }
        seen
    }

    fn hang_up(&self) -> String {
        let socket = self.open(&self.request("GET /wait", ""));
        let asked = self.app.next_event();
        drop(socket);
        format!("{asked} {}", self.app.next_event())
    }

    /// The app answers only once it has read the end of the stream.
    fn half_close(&self) -> String {
        let socket = self.open(&self.request("GET /wait", ""));
        let asked = self.app.next_event();
        socket.shutdown(Shutdown::Write).unwrap();
        format!("{asked} {} {}", self.app.next_event(), rest_of(socket))
    }

    fn upgrade(&self) -> String {
        let request = self.request("GET /chat", "Connection: Upgrade\r\nUpgrade: echo\r\n");
        let mut input = BufReader::new(self.open(&request));
        let status = head_of(&mut input).swap_remove(0);
        input.get_mut().write_all(b"hello\n").unwrap();
        format!("{status}\n{}", rest_of(input))
    }

    fn tls(&self) -> String {
        let socket = self.open(HELLO);
        socket.shutdown(Shutdown::Write).unwrap();
        rest_of(socket)
    }

    /// A call, and another that is cancelled.
    #[tokio::main(flavor = "multi_thread", worker_threads = 1)]
    async fn h2c(&self) -> String {
        let socket = self.open("");
        socket.set_nonblocking(true).unwrap();
        let socket = tokio::net::TcpStream::from_std(socket).unwrap();
        let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let mut send = |path: &str| {
            let request = http::Request::get(format!("http://shop.test{path}"));
            let request = CLAIMS.iter().fold(request, |it, (name, value)| it.header(*name, *value));
            let request = request.header("x-route", format!("{}-h2c", self.route));
            sender.send_request(request.body(()).unwrap(), true).unwrap()
        };
        let (head, mut body) = send("/a?b").0.await.unwrap().into_parts();
        let mut fields = Vec::from_iter(head.headers.iter().map(|it| format!("{it:?}")));
        fields.sort();
        let mut seen = format!("{} {fields:?}\n", head.status);
        while let Some(data) = body.data().await {
            seen += str::from_utf8(&data.unwrap()).unwrap();
        }
        let (_response, mut waiting) = send("/wait");
        let asked = self.app.next_event();
        waiting.send_reset(h2::Reason::CANCEL);
        format!("{seen}{asked} {}", self.app.next_event())
    }
}

/// A call, and words that show that it did what it is for.
type Call<'a> = (fn(&Way<'a>) -> String, &'static str);

fn http_calls<'a>() -> Vec<Call<'a>> {
    vec![
        (Way::visit, "GET /admin HTTP/1.1"),
        (Way::hang_up, "asked left"),
        (Way::upgrade, "hello"),
        (Way::h2c, "asked left"),
    ]
}

/// Traefik takes a half-close for a hang-up, and ends TLS itself. TLS comes first, since a guessed
/// port that has served HTTP takes nothing else.
fn all_calls<'a>() -> Vec<Call<'a>> {
    let own: [Call; 2] = [(Way::tls, HELLO), (Way::half_close, "asked left HTTP/1.1 200")];
    [&own[..], &http_calls()].concat()
}

/// `peer` is whom the app must have seen.
fn compare<'a>(ways: &[Way<'a>; 2], calls: Vec<Call<'a>>, peer: &str) {
    for (call, proof) in calls {
        let [bare, protected] = ways.each_ref().map(call);
        assert!(bare.contains(proof), "no {proof:?} in:\n{bare}");
        assert!(bare == "asked left" || bare.contains(&format!("from {peer} to")), "{bare}");
        assert!(bare == protected, "with no sidecar:\n{bare}\nwith one:\n{protected}");
    }
}

/// The first has no sidecar. Each has a second container, which in a mesh is named as its proxy.
fn twins(shop: &Shop, mesh: Option<Mesh>) -> [Value; 2] {
    let sleeps = |seconds| json!(["/bin/busybox", "sleep", seconds]);
    let (name, user) = mesh.and_then(|it| Some((it.proxy?, it.user))).unwrap_or(("helper", 0));
    let other = json!({"name": name, "image": busybox(), "command": sleeps("2222"), "securityContext": {"runAsUser": user}});
    ["disabled", "enabled"].map(|inject| {
        let labels = json!({"weir.dev/inject": inject, "twin": inject});
        let more = json!({"metadata": {"labels": labels}, "spec": {"containers": [other], "terminationGracePeriodSeconds": 1}});
        let name = format!("{}-{inject}", mesh.map_or("plain", |mesh| mesh.name));
        empty_pod(shop, &name, &json!({"command": sleeps("1111")}), &more)
    })
}

fn protect(shop: &Shop, client: Value) {
    let selector = json!({"matchLabels": {"twin": "enabled"}});
    shop.apply(
        &weir_tests::cluster::policy(
            json!({"selector": selector, "capacity": {"perPod": "1000/s"}, "client": client}),
        )
        .to_string(),
    )
    .unwrap();
    // The call in TLS shows in status as a bypass.
    shop.await_status("the plan", |status| {
        matches!(status["conditions"][1]["reason"].as_str(), Some("Enforced" | "TrafficBypass"))
    });
}

/// On both families. `X-Route` names a pod, a family and a protocol.
fn traefik(apps: &[Witness; 2], folder: &std::path::Path) -> Listening {
    let mut routes = json!({});
    for (pod, family) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        for (end, scheme) in [("", "http"), ("-h2c", "h2c")] {
            let (name, url) = (
                format!("{pod}-{family}{end}"),
                format!("{scheme}://{}", apps[pod].addresses[family]),
            );
            routes["http"]["routers"][&name] =
                json!({"rule": format!("Header(`X-Route`, `{name}`)"), "service": name});
            routes["http"]["services"][&name] =
                json!({"loadBalancer": {"servers": [{"url": url}]}});
        }
    }
    let file = folder.join("routes.yaml");
    std::fs::write(&file, routes.to_string()).unwrap();
    let port = TcpListener::bind("[::]:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new("traefik");
    command.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
    command.arg(format!("--entrypoints.web.address=:{port}"));
    command.arg(format!("--providers.file.filename={}", file.display()));
    Listening::start(&mut command, ([127, 0, 0, 1], port).into())
}

#[test]
fn the_app_sees_the_same_directly_and_behind_traefik_on_both_families() {
    let shop = Shop::open("same", &[], cheap);
    let pods = twins(&shop, None);
    let apps = pods.each_ref().map(Witness::start);
    let (folder, gateways) = (tempfile::tempdir().unwrap(), ["10.214.0.1", "fd00:214::1"]);
    let ingress = traefik(&apps, folder.path());
    for client in [json!({}), json!({"trustedProxies": gateways})] {
        protect(&shop, client);
        for family in [0, 1] {
            let direct = apps.each_ref().map(|app| Way::direct(app, family, ""));
            compare(&direct, all_calls(), OUTSIDE[family]);
            let to = SocketAddr::new(gateways[family].parse().unwrap(), ingress.address.port());
            let behind = [0, 1].map(|pod| Way {
                to,
                route: format!("{pod}-{family}"),
                ..direct[pod].clone()
            });
            eventually("Traefik's routes", || {
                let status =
                    head_of(&mut BufReader::new(behind[0].open(&behind[0].request("GET /", ""))));
                check(status[0].contains("200"), status)
            });
            compare(&behind, http_calls(), gateways[family]);
        }
    }

    let [bare, protected] = pods.each_ref().map(|pod| {
        let name = pod["metadata"]["name"].as_str().unwrap();
        shop.run(&["exec", name, "-c", "app", "--", "/bin/busybox", "ps", "-o", "ppid,user,args"])
    });
    assert!(bare.contains("sleep 1111") && !bare.contains("sleep 2222"), "{bare}");
    assert_eq!(bare, protected);
    assert_eq!(pods[1]["spec"]["initContainers"][1]["name"], "weir-sidecar");
}

#[test]
fn the_app_sees_the_same_behind_each_mesh() {
    let shop = Shop::open("meshed", &[], cheap);
    let pods = std::thread::scope(|scope| {
        let shop = &shop;
        MESHES.map(|mesh| scope.spawn(move || twins(shop, Some(mesh)))).map(|it| it.join().unwrap())
    });
    protect(&shop, json!({"trustedProxies": ["10.214.0.1"]}));
    let peers = ["127.0.0.6", "the pod's IPv4", OUTSIDE[0]];
    for ((mesh, pods), peer) in MESHES.into_iter().zip(&pods).zip(peers) {
        pods.iter().for_each(|pod| mesh.install(pod));
        let apps = pods.each_ref().map(Witness::start);
        compare(&apps.each_ref().map(|app| Way::direct(app, 0, PASS)), all_calls(), peer);

        // The mesh's rules for the app's port say nothing of the sidecar's.
        let mut around = Way::direct(&apps[1], 0, PASS);
        around.to.set_port(14700);
        assert_eq!(rest_of(around.open(&around.request("GET /", ""))), "", "{}", mesh.name);
    }
}
