//! A client and an app that allocate nothing for a request, so that what is counted is the proxy's.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

pub const ROOMY: &str = "capacity: {perPod: 1000000/s}, limits: [{name: each, per: [IP], rate: 1000000/s}, {name: all, rate: 1000000/s}]";
pub const REFUSING: &str =
    "capacity: {perPod: 1000000/s}, limits: [{name: each, per: [IP], rate: 1/h}]";
/// The pod's own stage refuses, and each refusal carries a cookie.
pub const FULL: &str = "tokenBucket: {rate: 1/h}";

const REQUEST: &[u8] =
    b"GET / HTTP/1.1\r\nHost: shop\r\nUser-Agent: Mozilla/5.0\r\nAccept: */*\r\n\
    Sec-Fetch-Mode: cors\r\nX-Forwarded-For: 203.0.113.7\r\nCookie: sid=1\r\n\r\n";

pub fn app() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            while socket.read(&mut [0; 1024]).is_ok_and(|count| count > 0) {
                _ = socket
                    .write_all(b"HTTP/1.1 200 OK\r\nServer: app\r\nContent-Length: 3\r\n\r\n{}\n");
            }
        }
    });
    address
}

pub struct Client {
    socket: TcpStream,
    response: [u8; 1024],
}

impl Client {
    pub fn to(address: SocketAddr) -> Self {
        Self { socket: TcpStream::connect(address).unwrap(), response: [0; 1024] }
    }

    pub fn ask(&mut self) {
        self.socket.write_all(REQUEST).unwrap();
        let count = self.socket.read(&mut self.response).unwrap();
        assert!(self.response[..count].ends_with(b"}\n"), "a response came in pieces");
    }

    pub fn status(&self) -> &str {
        str::from_utf8(&self.response[9..12]).unwrap()
    }
}
