//! Clients that break the protocol, flood it with frames, or are slow.

use std::io::Write;
use std::net::Shutdown;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::bulk::start_echo;
use super::frames::*;
use crate::rig::{App, ROOMY, Sidecar};

fn with_connections(connections: &str) -> (Sidecar, App) {
    Sidecar::with_app(&format!("{ROOMY}\nconnections: {connections}"))
}

#[test]
fn a_breach_of_the_protocol_ends_the_connection_with_its_code() {
    let (sidecar, _app) = Sidecar::with_app(ROOMY);
    let (flow_control, frame_size, compression) = (3, 6, 9);
    let begun = frame(HEADERS, 0, 1, &[]);
    for (bytes, code) in [
        (frame(DATA, 0, 1, b"a"), PROTOCOL_ERROR),
        (frame(DATA, 0, 0, b"a"), PROTOCOL_ERROR),
        (frame(RST_STREAM, 0, 1, &[0; 4]), PROTOCOL_ERROR),
        (head(2, END, GET), PROTOCOL_ERROR),
        ([head(3, END, GET), head(1, END, GET)].concat(), PROTOCOL_ERROR),
        (frame(HEADERS, 8 | END_HEADERS, 1, &[9, 0]), PROTOCOL_ERROR),
        (frame(CONTINUATION, END_HEADERS, 1, &[]), PROTOCOL_ERROR),
        ([begun.clone(), frame(PING, 0, 0, &[0; 8])].concat(), PROTOCOL_ERROR),
        ([begun.clone(), frame(CONTINUATION, 0, 3, &[])].concat(), PROTOCOL_ERROR),
        (frame(5, END_HEADERS, 1, &[0, 0, 0, 2]), PROTOCOL_ERROR),
        (frame(WINDOW_UPDATE, 0, 0, &[0; 4]), PROTOCOL_ERROR),
        (frame(SETTINGS, 0, 0, &setting(5, 100)), PROTOCOL_ERROR),
        (frame(WINDOW_UPDATE, 0, 0, &i32::MAX.to_be_bytes()), flow_control),
        (frame(SETTINGS, 0, 0, &setting(4, 1 << 31)), flow_control),
        (frame(SETTINGS, 0, 0, &[0; 5]), frame_size),
        (frame(PING, 0, 0, &[0; 7]), frame_size),
        (frame(HEADERS, 0, 1, &[0; 16_385]), frame_size),
        (frame(HEADERS, END_HEADERS, 1, &[0xff]), compression),
    ] {
        let mut client = Peer::client(&sidecar, &[]);
        client.send(&bytes);
        assert_eq!(client.expect(GOAWAY, 0).code(), code, "{}", bytes.escape_ascii());
        assert!(client.0.is_cut());
    }
}

#[test]
fn a_flood_of_frames_that_no_limit_would_see_ends_the_connection() {
    let (sidecar, _app) = Sidecar::with_app(ROOMY);
    let resets = (1..100)
        .step_by(2)
        .flat_map(|id| [head(id, END, GET), frame(RST_STREAM, 0, id, &[0; 4])].concat());
    let provoked = (1..100)
        .step_by(2)
        .flat_map(|id| [head(id, END, GET), frame(WINDOW_UPDATE, 0, id, &[0; 4])].concat());
    let endless_head =
        [frame(HEADERS, 0, 1, &[]), frame(CONTINUATION, 0, 1, &[0x82; 16 << 10]).repeat(17)]
            .concat();
    let empty = frame(0xee, 0, 0, &[]).repeat(200_000);
    for flood in [resets.collect(), provoked.collect(), endless_head, empty] {
        let mut client = Peer::client(&sidecar, &[]);
        _ = client.0.0.get_mut().write_all(&flood);
        assert_eq!(client.skip_to(GOAWAY).code(), ENHANCE_YOUR_CALM);
    }
    sidecar.await_metric(r#"weir_connection_cuts_total{reason="frameFlood"} 4"#);
    sidecar.await_metric(r#"weir_requests_total{outcome="forwarded"} 0"#);
}

#[test]
fn a_trusted_proxy_keeps_its_connection_when_many_of_its_users_leave_at_once() {
    let (sidecar, _app) =
        Sidecar::with_app(&format!("{ROOMY}\nclient: {{trustedProxies: [127.0.0.1]}}"));
    let mut ingress = Peer::client(&sidecar, &[]);
    ingress.send(Vec::from_iter(
        (1..200)
            .step_by(2)
            .flat_map(|id| [head(id, END, GET), frame(RST_STREAM, 0, id, &[0; 4])].concat()),
    ));
    ingress.ping();
}

#[test]
fn streams_are_bounded_on_a_connection_and_in_all() {
    let (sidecar, _app) = with_connections("{max: 2}");
    let mut first = Peer::client(&sidecar, &[]);
    assert!(first.expect(SETTINGS, 0).holds(setting(3, 256)));
    first.send(Vec::from_iter((1..=513).step_by(2).flat_map(|id| head(id, END, GET))));
    assert_eq!(first.expect(RST_STREAM, 513).code(), REFUSED_STREAM);
    let mut second = Peer::client(&sidecar, &[]);
    second.send([1, 3, 5].map(|id| head(id, END, GET)).concat());
    assert_eq!(second.response(5).0, 503);
}

#[test]
fn an_idle_client_is_sent_away() {
    let (sidecar, app) = with_connections("{idleTimeout: 1s}");
    let mut client = Peer::asking(&sidecar, END, GET);
    Peer::app(&app, &[]).serve(1);
    assert_eq!(client.response(1).0, 204);
    assert_eq!(client.expect(GOAWAY, 0).code(), 0);
}

#[test]
fn a_head_or_a_body_that_stalls_is_given_up_on() {
    let (sidecar, _app) = with_connections("{headerTimeout: 500ms}");
    let mut client = Peer::asking(&sidecar, 0, &format!("{POST}|content-length 9"));
    assert_eq!(client.response(1).0, 408);
    assert_eq!(client.expect(RST_STREAM, 1).code(), 0);

    let mut client = Peer::asking(&sidecar, END, GET);
    client.send(frame(HEADERS, 0, 3, &block(GET)));
    sidecar.await_metric(r#"weir_connection_cuts_total{reason="slowHead"} 1"#);
}

#[test]
fn a_body_that_stalls_in_the_app_gets_408() {
    let (sidecar, app) = with_connections("{headerTimeout: 500ms}");
    let mut client = Peer::asking(&sidecar, 0, POST);
    client.send(frame(DATA, 0, 1, b"a"));
    let mut app = Peer::app(&app, &[]);
    assert_eq!(app.skip_to(RST_STREAM).code(), CANCEL);
    assert_eq!(client.response(1).0, 408);
    sidecar.await_metric("weir_app_failures_total 0");
}

#[test]
fn a_stream_that_is_left_unread_is_cut_alone_unless_it_is_grpc() {
    let (sidecar, app) = with_connections("{headerTimeout: 500ms}");
    let mut client = Peer::client(&sidecar, &setting(4, 0));
    client.send(
        [head(1, END, &format!("{POST}|content-type application/grpc")), head(3, END, GET)]
            .concat(),
    );
    let mut app = Peer::app(&app, &[]);
    for id in [1, 3] {
        app.expect(HEADERS, id);
        app.send([head(id, 0, ":status 200"), frame(DATA, 0, id, b"unread")].concat());
        client.expect(HEADERS, id);
    }
    assert_eq!(client.expect(RST_STREAM, 3).code(), ENHANCE_YOUR_CALM);
    assert_eq!(app.expect(RST_STREAM, 3).code(), CANCEL);
    sidecar.await_metric(r#"weir_connection_cuts_total{reason="slowReader"} 1"#);
    client.send(frame(WINDOW_UPDATE, 0, 1, &100u32.to_be_bytes()));
    assert_eq!(client.expect(DATA, 1).payload, b"unread");
}

#[test]
fn a_stream_that_waits_for_its_connections_window_has_the_time_that_others_have_bought() {
    let (sidecar, app) = with_connections("{headerTimeout: 500ms}");
    let mut client = Peer::asking(&sidecar, END, GET);
    let mut app = Peer::app(&app, &[]);
    app.expect(HEADERS, 1);
    app.send([head(1, 0, ":status 200"), frame(DATA, 0, 1, &[0; 13_107]).repeat(5)].concat());
    client.send(head(3, END, GET));
    app.expect(HEADERS, 3);
    app.send([head(3, 0, ":status 200"), frame(DATA, END, 3, b"late")].concat());
    while client.skip_to(HEADERS).id != 3 {}
    // By the time that this gets its 408, `headerTimeout` has passed for the other.
    for id in [5, 7] {
        client.send(head(id, 0, &format!("{POST}|content-length 1")));
        assert_eq!(client.response(id).0, 408);
        client.expect(RST_STREAM, id);
    }
    client.send(frame(WINDOW_UPDATE, 0, 0, &100u32.to_be_bytes()));
    assert_eq!(client.expect(DATA, 3).payload, b"late");
}

#[test]
fn unread_streams_of_all_clients_together_are_held_to_a_bound_on_memory() {
    let (sidecar, app) = Sidecar::with_app(&format!("{ROOMY}\nmode: Bypass"));
    let ids = || (1..512).step_by(2);
    let _open = [(); 5].map(|()| {
        let mut client = Peer::client(&sidecar, &setting(4, 0));
        client.send(Vec::from_iter(ids().flat_map(|id| head(id, END, GET))));
        let mut app = Peer::app(&app, &[]);
        ids().for_each(|id| _ = app.expect(HEADERS, id));
        ids().for_each(|id| {
            app.send(
                [head(id, 0, ":status 200"), frame(DATA, 0, id, &[0; 16 << 10]).repeat(8)].concat(),
            )
        });
        (client, app)
    });
    let cuts = |page: &str| {
        page.split(r#"{reason="memory"} "#).nth(1)?.lines().next()?.parse::<u32>().ok()
    };
    // Of 1,280 streams with 128 KiB each, 128 MiB is room for 1,024.
    assert!(sidecar.await_page("memory", |page| cuts(page).filter(|cuts| *cuts >= 256)) < 270);
}

fn random_frame(random: &mut SmallRng, last_id: &mut u32) -> Vec<u8> {
    let id = (*last_id).saturating_sub(2 * random.random_range(0..3)).max(1);
    let (end, number) =
        (random.random_range(0..2), *[0u32, 1, 7, 70_000, 1 << 30].choose(random).unwrap());
    let extra =
        *["a b", "content-length 7", "content-type application/grpc", "expect 100-continue"]
            .choose(random)
            .unwrap();
    let mut bytes = match random.random_range(0..12) {
        choice if choice < 3 || *last_id == 0 => {
            *last_id = (*last_id + 1) | 1;
            head(*last_id, end, &format!("{POST}|{extra}"))
        }
        ..7 => frame(DATA, end, id, &vec![0; number.min(16 << 10) as usize]),
        7 => head(id, end, extra),
        8 => frame(RST_STREAM, 0, id, &number.to_be_bytes()),
        9 => frame(SETTINGS, 0, 0, &setting(*[1, 4].choose(random).unwrap(), number)),
        _ => frame(WINDOW_UPDATE, 0, id, &number.to_be_bytes()),
    };
    if random.random_ratio(1, 50) {
        let at = random.random_range(3..bytes.len());
        bytes[at] = random.random();
    }
    bytes
}

#[test]
fn random_frames_cause_no_panic_and_leave_nothing_behind() {
    let (sidecar, app) = Sidecar::with_app("capacity: {perPod: 2000/s, concurrency: 4}");
    let _app = start_echo(app, 1000, 20);
    let mut random = SmallRng::seed_from_u64(9);
    for _ in 0..400 {
        let (mut client, mut last_id) = (Peer::client(&sidecar, &[]), 0);
        let mut reading = client.0.0.get_ref().try_clone().unwrap();
        let reader = std::thread::spawn(move || std::io::copy(&mut reading, &mut std::io::sink()));
        for _ in 0..80 {
            _ = client.0.0.get_mut().write_all(&random_frame(&mut random, &mut last_id));
        }
        _ = client.0.0.get_mut().shutdown(Shutdown::Write);
        _ = reader.join().unwrap();
    }
    for gauge in ["in_flight", "bodies_trickling", "connections"] {
        sidecar.await_metric(&format!("weir_{gauge} 0.0"));
    }
    let log = sidecar.last_words();
    assert!(!log.contains("panicked"), "{log}");
}
