//! A client and an app that allocate nothing for a request, so that what is counted is the proxy's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

pub const ROOMY: &str = "capacity: {perPod: 1000000/s}, limits: [{name: each, per: [IP], rate: 1000000/s}, {name: all, rate: 1000000/s}]";
pub const REFUSING: &str =
    "capacity: {perPod: 1000000/s}, limits: [{name: each, per: [IP], rate: 1/h}]";
/// The pod's own stage refuses, and each refusal carries a cookie.
pub const FULL: &str = "tokenBucket: {rate: 1/h}";

const REQUEST: &[u8] =
    b"GET / HTTP/1.1\r\nHost: shop\r\nUser-Agent: Mozilla/5.0\r\nAccept: */*\r\n\
    Sec-Fetch-Mode: cors\r\nX-Forwarded-For: 203.0.113.7\r\nCookie: sid=1\r\n";

/// With empty settings, and a wide window.
const PREFACE: &[u8] =
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x04\x08\0\0\0\0\0\x10\0\0\0";
/// `GET http://www.example.com/`, with a user agent and a cookie that each go into the table.
const BLOCK: &[u8] = b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff\x7a\x0bMozilla/5.0\x60\x05sid=1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    KeepAlive,
    NewConnection,
    Http2,
}

/// Its frames are short.
fn serve_http2(mut socket: BufReader<TcpStream>) -> std::io::Result<()> {
    let mut room = [0; 1024];
    socket.read_exact(&mut room[..24])?;
    socket.get_mut().write_all(&PREFACE[24..33])?;
    loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head)?;
        socket.read_exact(&mut room[..head[2].into()])?;
        if let [_, _, _, 1, _, a, b, c, d] = head {
            socket.get_mut().write_all(&[
                0, 0, 1, 1, 4, a, b, c, d, 0x88, 0, 0, 3, 0, 1, a, b, c, d, b'{', b'}', b'\n',
            ])?;
        }
    }
}

pub fn app() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten().map(BufReader::new) {
            if socket.fill_buf().is_ok_and(|first| first.starts_with(b"PRI")) {
                _ = serve_http2(socket);
                continue;
            }
            while socket.read(&mut [0; 1024]).is_ok_and(|count| count > 0) {
                _ = socket
                    .get_mut()
                    .write_all(b"HTTP/1.1 200 OK\r\nServer: app\r\nContent-Length: 3\r\n\r\n{}\n");
            }
        }
    });
    address
}

pub struct Client {
    way: Way,
    address: SocketAddr,
    socket: Option<TcpStream>,
    next_stream: u32,
}

impl Client {
    pub fn new(way: Way, address: SocketAddr) -> Self {
        Self { way, address, socket: None, next_stream: 1 }
    }

    /// Says whether it was served.
    pub fn ask(&mut self) -> bool {
        let (mut room, mut count) = ([0; 1024], 0);
        let (mut rest, id) = (&mut room[..], self.next_stream.to_be_bytes());
        match self.way {
            Way::KeepAlive => [REQUEST, b"\r\n", b"", b""],
            Way::NewConnection => [REQUEST, b"Connection: close\r\n\r\n", b"", b""],
            Way::Http2 => [
                if self.next_stream == 1 { PREFACE } else { b"" },
                &const { [0, 0, BLOCK.len() as u8, 1, 5] },
                &id,
                BLOCK,
            ],
        }
        .iter()
        .for_each(|piece| count += rest.write(piece).unwrap());
        let mut socket =
            self.socket.take().unwrap_or_else(|| TcpStream::connect(self.address).unwrap());
        socket.write_all(&room[..std::mem::take(&mut count)]).unwrap();
        while !room[..count].ends_with(b"}\n") {
            count +=
                Some(socket.read(&mut room[count..]).unwrap()).filter(|read| *read > 0).unwrap();
        }
        self.next_stream += 2;
        self.socket = Some(socket).filter(|_| self.way != Way::NewConnection);
        room[..count].ends_with(b"{}\n")
    }
}
