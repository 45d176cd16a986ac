//! What passes, and what is judged.

use rustix::process::{Pid, Signal, kill_process};

use crate::frames::*;
use crate::rig::{ROOMY, Sidecar};

#[test]
fn heads_pass_with_private_fields_removed_however_the_bytes_are_split() {
    let (sidecar, app) = Sidecar::with_app("limits: [{name: each, per: [IP], rate: 5/h}]");
    let fields =
        format!("{GET}a?b#c|x-forwarded-for 192.0.2.1|weir-vouch true|x-forwarded-for 192.0.2.2");
    let secret = b"\x1f\x08\x06hidden";
    let padded = [&[2, 0, 0, 0, 0, 9][..], &block(&fields), secret, &[0, 0]].concat();
    let mut client = Peer::on(sidecar.connect());
    let opening = [
        PREFACE,
        &frame(SETTINGS, 0, 0, &[]),
        &frame(0xee, 0, 7, b"unknown"),
        &frame(HEADERS, END | END_HEADERS | 0x28, 1, &padded),
    ];
    opening.concat().into_iter().for_each(|byte| client.send([byte]));

    let mut app = Peer::app(&app, &[]);
    let request = app.expect(HEADERS, 1);
    assert!(
        request.holds("/a?b")
            && request.holds("hidden")
            && request.holds("192.0.2.2")
            && !request.holds("127.0.0.1"),
        "{request:?}"
    );
    assert!(!request.holds("weir-vouch") && request.flags & END != 0);

    app.send(
        [head(1, 0, ":status 103|link </a.css>"), head(1, 0, ":status 200|weir-vouch true")]
            .concat(),
    );
    app.send([frame(DATA, 8, 1, b"\x03ok\0\0\0"), head(1, END, "checksum 7")].concat());
    assert_eq!(client.expect(HEADERS, 1).status(), 103);
    let response = client.expect(HEADERS, 1);
    assert!(response.holds("\"each\";r=4") && !response.holds(" GMT"), "{response:?}");
    assert!(!response.holds("weir-vouch"));
    assert_eq!(client.expect(DATA, 1).payload, b"ok");
    assert!(client.expect(HEADERS, 1).holds("checksum"));
}

#[test]
fn limits_see_the_authority_and_each_cookie_and_a_refusal_keeps_to_the_window() {
    let (sidecar, app) = Sidecar::with_app(
        "limits: [{name: shop, match: {hosts: [shop]}, perCookies: [sid], rate: 1/h}]",
    );
    let of = |session: &str| {
        format!(
            ":method GET|:scheme http|:authority Shop:80|:path /|cookie a=1|cookie sid={session}"
        )
    };
    let mut client = Peer::client(&sidecar, &setting(4, 10));
    client.send([head(1, END, &of("a")), head(3, END, &of("b"))].concat());
    let mut app = Peer::app(&app, &[]);
    for id in [1, 3] {
        app.serve(id);
        assert_eq!(client.response(id).0, 204);
    }
    client.send(head(5, END, &of("a")));
    assert_eq!(client.expect(HEADERS, 5).status(), 429);
    assert_eq!(client.expect(DATA, 5).payload.len(), 10);
    client.send(frame(WINDOW_UPDATE, 0, 5, &1000u32.to_be_bytes()));
    assert!(client.expect(DATA, 5).holds(r#""limit":"shop"}"#));
    client.send(head(9, END, &of("a").replace("GET", "HEAD")));
    assert_eq!(client.response(9), (429, String::new()));
}

#[test]
fn the_app_is_shown_the_host_that_limits_saw() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let with_host_alone = ":method GET|:scheme http|:path /|host shop";
    let with_both = ":method GET|:scheme http|:authority blog|:path /|host shop";
    let mut client = Peer::asking(&sidecar, END, with_host_alone);
    let mut app = Peer::app(&app, &[]);
    assert!(app.expect(HEADERS, 1).holds("shop"));
    client.send(head(3, END, with_both));
    let request = app.expect(HEADERS, 3);
    assert!(request.holds("blog") && !request.holds("shop"), "{request:?}");
}

#[test]
fn a_stream_waits_in_the_queue_and_a_reset_frees_its_place_there_and_in_the_app() {
    let (sidecar, app) = Sidecar::with_app(
        "capacity: {perPod: 1000/s, concurrency: 1}\nleakyBucket: {maxWait: 60s}",
    );
    let mut client = Peer::asking(&sidecar, END, GET);
    let mut app = Peer::app(&app, &[]);
    app.expect(HEADERS, 1);
    client.send(
        [head(3, END, &format!("{GET}second")), head(5, END, &format!("{GET}third"))].concat(),
    );
    client.ping();
    client.send([3, 1].map(|id| frame(RST_STREAM, 0, id, &CANCEL.to_be_bytes())).concat());
    assert_eq!(app.expect(RST_STREAM, 1).code(), CANCEL);
    assert!(app.expect(HEADERS, 3).holds("/third"));
    app.send(head(3, END, ":status 204"));
    assert_eq!(client.response(5).0, 204);
    sidecar.await_metric("weir_in_flight 0.0");
}

#[test]
fn uploads_that_wait_in_the_queue_leave_the_connections_window_to_the_others() {
    let (sidecar, _app) = Sidecar::with_app(
        "capacity: {perPod: 1000/s, concurrency: 1}\nleakyBucket: {maxWait: 60s}",
    );
    let mut client = Peer::asking(&sidecar, END, GET);
    for id in (3..60).step_by(2) {
        client.send([head(id, 0, POST), frame(DATA, 0, id, &[0; 16 << 10]).repeat(16)].concat());
    }
    client.ping();
}

#[test]
fn a_cost_that_the_app_states_is_hidden_and_charged_though_the_request_goes_on() {
    let spec = "limits: [{name: each, per: [IP], rate: 10/h}]\nroutes: [{name: all, cost: {fromHeader: x-cost}}]";
    let (sidecar, app) = Sidecar::with_app(spec);
    let (mut client, mut app) = (Peer::asking(&sidecar, 0, POST), Peer::app(&app, &[]));
    app.expect(HEADERS, 1);
    app.send(head(1, END, ":status 204|x-cost 20"));
    assert!(!client.expect(HEADERS, 1).holds("x-cost"));
    client.send(head(3, END, GET));
    assert_eq!(client.response(3).0, 429);
}

#[test]
fn a_malformed_request_is_reset_alone_and_never_reaches_the_app() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = Peer::client(&sidecar, &[]);
    let mut ids = (1..).step_by(2);
    let extras = [
        "connection close",
        "transfer-encoding chunked",
        "te gzip",
        ":path /again",
        ":status 200",
        "a b|:protocol websocket",
        "content-length 1",
        "content-length +0",
    ];
    let changes = [
        (":path /", ":path "),
        (":path /", ":path /a b"),
        (":path /", ":path http://b/"),
        ("|:scheme http", ""),
        (":method GET", "a b|:method GET"),
    ];
    for fields in extras
        .map(|extra| format!("{GET}|{extra}"))
        .into_iter()
        .chain(changes.map(|(old, new)| GET.replace(old, new)))
    {
        let id = ids.next().unwrap();
        client.send(head(id, END, &fields));
        assert_eq!(client.expect(RST_STREAM, id).code(), PROTOCOL_ERROR, "{fields:?}");
    }
    for body in ["a", "abc"] {
        let id = ids.next().unwrap();
        client.send(
            [
                head(id, 0, &format!("{POST}|content-length 2")),
                frame(DATA, END, id, body.as_bytes()),
            ]
            .concat(),
        );
        assert_eq!(client.expect(RST_STREAM, id).code(), PROTOCOL_ERROR);
    }
    let large = format!("{GET}|a {}", "b".repeat(130 << 10));
    for (fields, status) in [
        (":method CONNECT|:authority shop:443", 501),
        (&GET.replace("shop", "a@shop"), 400),
        (&large, 431),
    ] {
        let id = ids.next().unwrap();
        client.send(head(id, END, fields));
        assert_eq!(client.response(id).0, status);
    }
    client.send(head(ids.next().unwrap(), END, &format!("{GET}sound")));
    assert!(Peer::app(&app, &[]).expect(HEADERS, 1).holds("/sound"));
}

#[test]
fn on_sigterm_streams_that_were_on_their_way_are_served() {
    let (mut sidecar, app) = Sidecar::with_app(ROOMY);
    let (mut client, mut app) = (Peer::asking(&sidecar, END, GET), Peer::app(&app, &[]));
    app.expect(HEADERS, 1);
    kill_process(Pid::from_child(&sidecar.process), Signal::TERM).unwrap();
    assert_eq!(client.expect(GOAWAY, 0).payload[..4], i32::MAX.to_be_bytes());
    let ping = client.expect(PING, 0);
    client.send([head(3, END, GET), frame(PING, 1, 0, &ping.payload), head(5, END, GET)].concat());
    assert_eq!(client.expect(GOAWAY, 0).payload[..4], 3u32.to_be_bytes());
    app.send(head(1, END, ":status 204"));
    app.serve(3);
    assert_eq!([1, 3].map(|id| client.response(id).0), [204; 2]);
    assert!(client.0.is_cut());
    drop(client);
    assert!(sidecar.process.wait().unwrap().success());
}

#[test]
fn a_page_that_is_let_in_under_pressure_gets_the_cookie_and_the_next_the_waiting_page() {
    let (sidecar, app) = crate::pages::under_pressure();
    let navigation = format!("{GET}|accept text/html");
    let mut client = Peer::asking(&sidecar, END, &navigation);
    let mut app = Peer::app(&app, &[]);
    app.expect(HEADERS, 1);
    client.send(head(3, END, &navigation));
    let (status, page) = client.response(3);
    assert!(status == 429 && page.contains("url=?_weir=1"), "{page}");
    app.send(head(1, END, ":status 200"));
    let response = client.expect(HEADERS, 1);
    assert!(response.holds("weir=") && response.holds("private"), "{response:?}");
}
