//! An app or a client that fails, or leaves.

use super::{Path, Way, on, on_every_path};
use crate::rig::{ROOMY, Sidecar};

const KEPT_ALIVE: [Path; 5] = [Path::Plain, Path::Split, Path::Untidy, Path::Old, Path::Http2];

#[test]
fn a_dead_app_gives_502_and_the_cause_is_logged() {
    // Bound, so that no other test can take the port, but not listening.
    let dead = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    dead.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    for path in Path::ALL {
        let sidecar = Sidecar::start(ROOMY, dead.local_addr().unwrap().as_socket().unwrap(), &[]);
        let way = Way { path, sidecar, app: crate::rig::App::new() };
        assert_eq!(way.ask("GET /", "").answer().0, 502, "{path:?}");
        way.sidecar.logged("cannot connect to the app: Connection refused");
        way.sidecar.await_metric("weir_app_failures_total 1");
    }
}

#[test]
fn a_silent_app_gives_504_and_learns_that_nobody_waits() {
    on(&Path::ALL, &format!("{ROOMY}\nconnections: {{responseTimeout: 300ms}}"), |way| {
        let (mut client, mut app) = way.open("GET /", "");
        assert_eq!((client.answer().0, app.try_head()), (504, None));
        way.sidecar.logged("connections.responseTimeout");
    });
}

#[test]
fn when_the_app_closes_a_reused_connection_only_a_harmless_request_is_repeated_and_only_once() {
    for (line, is_repeated) in [("GET /a", true), ("DELETE /a|b", true), ("POST /a", false)] {
        on(&KEPT_ALIVE, ROOMY, |way| {
            let (mut client, mut app) = way.open("GET /", "");
            app.say("200", "", "ok");
            client.answer();
            client.send_head(line, "", true);
            app.head();
            drop(app);
            if is_repeated {
                assert_eq!(way.accept().head().line, line);
            }
            assert_eq!(client.answer().0, 502);
            client.send_head("GET /next", "", true);
            assert_eq!(way.accept().head().line, "GET /next");
        });
    }
}

#[test]
fn a_request_whose_answer_had_begun_is_never_sent_again() {
    on(&KEPT_ALIVE, ROOMY, |way| {
        let (mut client, mut app) = way.open("GET /", "");
        app.say("200", "", "ok");
        client.answer();
        client.send_head("DELETE /a", "", true);
        app.head();
        // Half a head, in each protocol.
        app.peer.send(if way.path == Path::Http2 {
            &b"\0\0\x09\x01\x04\0\0\0\x03\x88"[..]
        } else {
            b"HTTP/1.1 2"
        });
        drop(app);
        assert_eq!(client.answer().0, 502);
        client.send_head("GET /next", "", true);
        assert_eq!(way.accept().head().line, "GET /next");
    });
}

#[test]
fn a_response_that_is_cut_short_never_looks_whole() {
    let cut_short = |fields| {
        move |way: &Way| {
            let (mut client, mut app) = way.open("GET /", "");
            app.send_head("200", fields, false);
            app.send("half");
            client.head();
            client.expect("half");
            drop(app);
            assert_eq!(client.body(), None);
            way.sidecar.logged("GET path=\"/\"");
        }
    };
    on_every_path(cut_short("content-length 8"));
    on(&Path::STREAMING, ROOMY, cut_short(""));
}

#[test]
fn a_request_that_is_cut_short_never_looks_whole() {
    on(&Path::STREAMING, ROOMY, |way| {
        let mut client = way.begin("POST /", "");
        client.send("half");
        let mut app = way.accept();
        app.head();
        app.expect("half");
        drop(client);
        assert_eq!(app.body(), None);
    });
}

#[test]
fn a_response_that_could_be_read_in_two_ways_is_a_502_with_its_cause_logged() {
    for (status, fields) in [
        ("200", "content-length 2|content-length 3"),
        ("200", "content-length +2"),
        ("101", ""),
        ("20", ""),
    ] {
        on_every_path(|way| {
            let (mut client, mut app) = way.open("GET /", "");
            app.send_head(status, fields, false);
            app.send("ok");
            let (answer, body) = client.answer();
            assert!(
                answer == 502 && body.contains("answer is malformed"),
                "{status} {fields}: {body}"
            );
            way.sidecar.logged("the app gave no usable response");
        });
    }
}

#[test]
fn a_client_that_leaves_gives_up_its_place_in_the_queue_and_in_the_app() {
    let spec = "capacity: {perPod: 1000/s, concurrency: 1}\nleakyBucket: {maxWait: 60s}";
    on(&Path::ALL, spec, |way| {
        let (first, mut app) = way.open("GET /first", "");
        let second = way.ask("GET /second", "");
        way.sidecar.await_metric("weir_queue_length 1.0");
        drop(second);
        way.sidecar.await_metric("weir_queue_length 0.0");
        let _third = way.ask("GET /third", "");
        drop(first);
        assert_eq!(app.try_head(), None, "the app hears of it");
        drop(app);
        assert_eq!(way.accept().head().line, "GET /third");
    });
}

/// In HTTP/2 a client ends its stream, and has no reason to close its side of the connection.
#[test]
fn a_client_that_closes_its_sending_side_is_answered_however_long_the_app_takes() {
    on(&Path::HTTP_1, ROOMY, |way| {
        let (mut client, mut app) = way.open("GET /", "");
        client.peer.0.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(app.try_head(), None, "the app reads the end of the stream");
        app.say("200", "", "ok");
        assert_eq!(client.answer(), (200, "ok".into()));
    });
}

#[test]
fn an_app_that_gives_up_on_a_closed_sending_side_is_neither_asked_again_nor_blamed() {
    on(&[Path::Plain], ROOMY, |way| {
        let (mut client, mut app) = way.open("GET /", "");
        app.say("200", "", "ok");
        client.answer();
        client.send_head("GET /slow", "", true);
        app.head();
        client.peer.0.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(app.try_head(), None);
        drop(app);
        assert_eq!(client.try_head(), None);
    });
}

#[test]
fn a_half_close_reaches_the_app_behind_the_last_pipelined_request() {
    on(&[Path::Plain], ROOMY, |way| {
        let (mut client, mut app) = way.open("GET /1", "");
        client.send_head("GET /2", "", true);
        client.peer.0.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        app.say("200", "", "1");
        assert_eq!((app.head().line, app.try_head()), ("GET /2".into(), None));
        app.say("200", "", "2");
        assert_eq!([(); 2].map(|()| client.answer().1), ["1", "2"]);
    });
}

#[test]
fn a_stray_byte_behind_a_request_does_not_hide_a_hang_up() {
    on(&[Path::Plain], ROOMY, |way| {
        let (mut client, mut app) = way.open("GET /poll", "");
        client.send("x");
        drop(client);
        assert_eq!(app.try_head(), None);
    });
}

/// In HTTP/2 each client has its own connections to the app.
#[test]
fn a_connection_that_a_client_has_signed_in_is_never_shared() {
    for scheme in ["NTLM", "negotiate"] {
        on(&KEPT_ALIVE, ROOMY, |way| {
            let (mut client, mut app) = way.open("GET /", &format!("authorization {scheme} abc"));
            app.say("200", "", "ok");
            client.answer();
            let _stranger = way.ask("GET /stranger", "");
            assert_eq!(way.accept().head().line, "GET /stranger");
            client.send_head("GET /own", "", true);
            assert_eq!(app.head().line, "GET /own");
            app.say("200", "", "ok");
            client.answer();
            drop(client);
            assert_eq!(app.try_head(), None);
        });
    }
}
