//! The sidecar's resident memory: with idle connections, with the worst that clients can do at the
//! default cap, and through a long mixed flood.
//!
//! Arguments narrow it to `idle`, `worst` or `flood`. The flood takes ten minutes.
#![allow(clippy::unwrap_used)]

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::time::Duration;

use weir_tests::cluster::Process;
use weir_tests::programs::{Listening, act_as_asked, program};

const CONNECTIONS: usize = 10_000;
/// Where each also takes one to the app, so that 20,000 file descriptors will do.
const THROUGH_CONNECTIONS: usize = 9_900;
const ROOMY: &str = "capacity: {perPod: 100000/s}, client: {trustedProxies: [127.0.0.1]}";
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\n";

/// Opens the connections, and says `request` on each, whatever comes of it.
fn hold(sidecar: &Listening, count: usize, request: &[u8], reads: bool) -> Vec<TcpStream> {
    let open = |_| {
        let mut socket = TcpStream::connect(sidecar.address).unwrap();
        socket.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        _ = socket.write_all(request);
        if reads {
            _ = socket.read(&mut [0; 1024]);
        }
        socket
    };
    let sockets = (0..count).map(open).collect();
    std::thread::sleep(Duration::from_secs(2));
    sockets
}

/// An app that begins an endless response, and sends `chunk` for as long as the kernel takes it.
fn endless_app(chunk: &'static [u8]) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            std::thread::spawn(move || {
                _ = socket.read(&mut [0; 1024]);
                _ = socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n");
                while !chunk.is_empty() && socket.write_all(chunk).is_ok() {}
                _ = socket.read(&mut [0]);
            });
        }
    });
    address
}

fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &id.to_be_bytes(), payload]
        .concat()
}

/// An HTTP/2 app that fills the window of each stream.
fn filling_app() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = |mut socket: TcpStream| -> std::io::Result<()> {
        socket.read_exact(&mut [0; 24])?;
        socket.write_all(&frame(4, 0, 0, &[]))?;
        loop {
            let mut head = [0; 9];
            socket.read_exact(&mut head)?;
            socket.read_exact(&mut vec![0; head[2].into()])?;
            if let [_, _, _, 1, _, id @ ..] = head {
                let id = u32::from_be_bytes(id);
                socket.write_all(
                    &[frame(1, 4, id, &[0x88]), frame(0, 0, id, &[0; 16 << 10]).repeat(8)].concat(),
                )?;
            }
        }
    };
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|socket| _ = std::thread::spawn(move || serve(socket)))
    });
    address
}

/// A client that asks on so many streams, and gives each a window of nothing.
fn deaf_streams(count: u32) -> Vec<u8> {
    let requests =
        (0..count).flat_map(|number| frame(1, 5, 2 * number + 1, b"\x82\x86\x84\x01\x01a"));
    PREFACE.iter().copied().chain(frame(4, 0, 0, &[0, 4, 0, 0, 0, 0])).chain(requests).collect()
}

fn connections(title: &str, app: SocketAddr, count: usize, request: impl AsRef<[u8]>, reads: bool) {
    let folder = tempfile::tempdir().unwrap();
    let sidecar = Listening::sidecar(ROOMY, app, folder.path());
    let _held = hold(&sidecar, count, request.as_ref(), reads);
    println!("| {count} {title} | {:.0} MiB |", sidecar.mebibytes("VmHWM"));
}

/// Plays six attacks at once, and samples the memory each minute.
fn flood(minutes: u32) -> Vec<f64> {
    let folder = tempfile::tempdir().unwrap();
    let app = Listening::sample_app(&["--workers", "10", "--latency", "10ms"]);
    let policy = "capacity: {perPod: 1000/s}, client: {trustedProxies: [127.0.0.1]}, \
                  limits: [{name: each, per: [IP], rate: 10/s, burst: 20}]";
    let sidecar = Listening::sidecar(policy, app.address, folder.path());
    let attacks =
        [("slow", 4), ("botnet", 4), ("mimic", 4), ("heavy", 8), ("pulse", 8), ("rotate", 30)];
    let _drills = attacks.map(|(attack, intensity)| {
        let line = format!(
            "drill http://{}/ --capacity 160/s --heavy-path /heavy --calm 1 --seconds {} \
             --abort-below 0 --attack {attack} --intensity {intensity} -o json",
            sidecar.address,
            minutes * 60,
        );
        Process::spawn(program("weir").args(line.split(' ')))
    });
    let sample = |_| {
        std::thread::sleep(Duration::from_secs(60));
        sidecar.mebibytes("VmRSS")
    };
    (0..minutes).map(sample).collect()
}

fn main() -> ExitCode {
    if let Some(code) = act_as_asked() {
        return code;
    }
    weir_sidecar::raise_open_file_limit();
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |part: &str| named.is_empty() || named.iter().any(|word| word == part);
    let app = Listening::sample_app(&[]);
    println!("| Clients | Resident memory |\n|---|---|");
    if wants("idle") {
        connections(
            "idle, after one request each",
            app.address,
            CONNECTIONS,
            format!("{GET}\r\n"),
            true,
        );
    }
    if wants("worst") {
        connections("stalled in a small head", app.address, CONNECTIONS, GET, false);
        connections(
            "each on a quiet stream from the app",
            endless_app(&[]),
            THROUGH_CONNECTIONS,
            format!("{GET}\r\n"),
            true,
        );
        let padding = "a".repeat(60_000);
        let head = format!("{GET}X-A: {padding}\r\nX-B: {padding}");
        connections(
            "idle, after a head of 120 kB",
            app.address,
            CONNECTIONS,
            format!("{head}\r\n\r\n"),
            true,
        );
        connections("stalled in a head of 120 kB", app.address, CONNECTIONS, &head, false);
        let post =
            format!("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 65000\r\n\r\n{padding}");
        connections("stalled 60 kB into a body", app.address, CONNECTIONS, &post, false);
        connections(
            "that do not read a huge response",
            endless_app(&[0; 1 << 16]),
            THROUGH_CONNECTIONS,
            format!("{GET}\r\n"),
            false,
        );
        connections("idle on HTTP/2", app.address, CONNECTIONS, deaf_streams(0), true);
        connections(
            "each with an unread HTTP/2 stream",
            filling_app(),
            THROUGH_CONNECTIONS,
            deaf_streams(1),
            true,
        );
        connections(
            "each with 256 unread HTTP/2 streams",
            filling_app(),
            40,
            deaf_streams(256),
            true,
        );
    }
    if wants("flood") {
        println!("| a mixed flood, at each minute | {:.1?} MiB |", flood(10));
    }
    ExitCode::SUCCESS
}
