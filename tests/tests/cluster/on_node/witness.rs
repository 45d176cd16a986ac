//! An app that answers each call with all that it has seen of it, in HTTP/1, h2c or a tunnel.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use serde_json::Value;
use weir_tests::node::in_pod;

/// How a caller begins that speaks TLS, as far as a proxy can tell.
pub(super) const HELLO: &str = "\x16\x03\x01\0\x01a";

pub(super) struct Witness {
    /// On IPv4 and IPv6.
    pub(super) addresses: [SocketAddr; 2],
    pub(super) connections: Arc<AtomicUsize>,
    /// What becomes of each request for `/wait`.
    events: Receiver<&'static str>,
}

impl Witness {
    pub(super) fn start(pod: &Value) -> Self {
        let own = [0, 1].map(|family| {
            pod["status"]["podIPs"][family]["ip"].as_str().unwrap().parse::<IpAddr>().unwrap()
        });
        let ((sender, events), connections) = (channel(), Arc::<AtomicUsize>::default());
        let open = connections.clone();
        super::serve(in_pod(pod, || TcpListener::bind("[::]:7000").unwrap()), move |socket| {
            open.fetch_add(1, Relaxed);
            _ = converse(socket, own, &sender);
            open.fetch_sub(1, Relaxed);
        });
        Self { addresses: own.map(|address| (address, 7000).into()), connections, events }
    }

    pub(super) fn next_event(&self) -> &'static str {
        self.events.recv_timeout(Duration::from_secs(30)).unwrap_or("nothing")
    }
}

fn converse(socket: TcpStream, own: [IpAddr; 2], events: &Sender<&'static str>) -> io::Result<()> {
    let name = |address: SocketAddr| match address.ip().to_canonical() {
        address if address == own[0] => "the pod's IPv4".into(),
        address if address == own[1] => "the pod's IPv6".into(),
        address => address.to_string(),
    };
    let ends = format!("from {} to {}\n", name(socket.peer_addr()?), name(socket.local_addr()?));
    let mut first = [0; 3];
    socket.peek(&mut first)?;
    match &first {
        b"PRI" => http2(socket, &ends, events).map_err(io::Error::other),
        [0x16, ..] => {
            write!(&socket, "\x16")?;
            tunnel(BufReader::new(&socket), &ends)
        }
        _ => http1(BufReader::new(&socket), &ends, events),
    }
}

/// It answers only once the caller has closed its side.
fn tunnel(mut input: BufReader<&TcpStream>, seen: &str) -> io::Result<()> {
    let mut rest = String::new();
    input.read_to_string(&mut rest)?;
    write!(input.get_mut(), "{seen}{rest}")
}

fn http1(
    mut input: BufReader<&TcpStream>,
    ends: &str,
    events: &Sender<&'static str>,
) -> io::Result<()> {
    loop {
        let lines =
            input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        // A proxy writes `Connection` anew, and the ingress is told by `X-Route` which pod to call.
        let is_kept = |line: &String| {
            !["connection:", "x-route:"].iter().any(|it| line.to_lowercase().starts_with(it))
        };
        let head = Vec::from_iter(lines.filter(is_kept));
        let Some(line) = head.first() else { return Ok(()) };
        let field = |name| head.iter().find_map(|line| line.strip_prefix(name));
        let mut seen = format!("{ends}{}\n", head.join("\n"));
        let length = field("Content-Length: ").map_or(0, |text| text.parse().unwrap());
        input.by_ref().take(length).read_to_string(&mut seen)?;
        if field("Upgrade: ").is_some() {
            let switch = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo";
            write!(input.get_mut(), "{switch}\r\n\r\n")?;
            input.read_line(&mut seen)?;
            return write!(input.get_mut(), "{seen}");
        }
        if line.contains("/wait") {
            _ = events.send("asked");
            _ = input.read(&mut [0]);
            _ = events.send("left");
        }
        let fields =
            "Set-Cookie: own=1\r\nContent-Type: text/plain\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT";
        let answer =
            format!("HTTP/1.1 200 OK\r\n{fields}\r\nContent-Length: {}\r\n\r\n{seen}", seen.len());
        input.get_mut().write_all(answer.as_bytes())?;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn http2(
    socket: TcpStream,
    ends: &str,
    events: &Sender<&'static str>,
) -> Result<(), h2::Error> {
    socket.set_nonblocking(true).unwrap();
    let mut connection =
        h2::server::handshake(tokio::net::TcpStream::from_std(socket).unwrap()).await?;
    while let Some((request, mut responder)) = connection.accept().await.transpose()? {
        if request.uri().path() == "/wait" {
            let events = events.clone();
            _ = events.send("asked");
            tokio::spawn(async move {
                _ = std::future::poll_fn(|context| responder.poll_reset(context)).await;
                _ = events.send("left");
            });
            continue;
        }
        let fields = request.headers().iter().filter(|(name, _)| *name != "x-route");
        let mut fields = Vec::from_iter(fields.map(|(name, value)| format!("{name}: {value:?}")));
        // Traefik writes them in no fixed order.
        fields.sort();
        let seen = format!("{ends}{} {}\n{}\n", request.method(), request.uri(), fields.join("\n"));
        let head = http::Response::builder()
            .header("content-type", "text/plain")
            .header("date", "Thu, 01 Jan 1970 00:00:00 GMT");
        responder.send_response(head.body(()).unwrap(), false)?.send_data(seen.into(), true)?;
    }
    // A stream that was waiting learns of the end.
    drop(connection);
    tokio::task::yield_now().await;
    Ok(())
}
