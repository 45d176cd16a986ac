//! tungstenite on both sides.

use std::net::{TcpListener, TcpStream};

use tungstenite::Message;
use tungstenite::protocol::CloseFrame;

use crate::is_transparent;

#[test]
fn messages_pings_and_the_closing_handshake_pass() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let app = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut server = tungstenite::accept(socket.unwrap()).unwrap();
            server.send("the server speaks first".into()).unwrap();
            while let Ok(message) = server.read() {
                if message.is_text() || message.is_binary() {
                    server.send(message).unwrap();
                }
            }
        }
    });
    is_transparent(app, "Pong", |address| {
        let (mut client, _) = tungstenite::client(
            format!("ws://{address}/chat"),
            TcpStream::connect(address).unwrap(),
        )
        .unwrap();
        let mut heard = vec![client.read().unwrap()];
        let goodbye = CloseFrame { code: 4000.into(), reason: "done".into() };
        for message in [
            "héllo".into(),
            Message::Ping("p".into()),
            vec![7; 3 << 20].into(),
            Message::Close(Some(goodbye)),
        ] {
            client.send(message).unwrap();
            heard.push(client.read().unwrap());
        }
        format!("{heard:?}")
    });
}
