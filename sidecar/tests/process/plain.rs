//! What the short way for plain requests must get right by itself, with no hyper behind it.

use crate::rig::{GET, OK, ROOMY, Sidecar, header};

#[test]
fn plain_and_other_requests_in_one_write_are_answered_in_order_on_one_connection_to_the_app() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let chunked =
        "POST /b HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nb\r\n0\r\n\r\n";
    let posted =
        "POST /a HTTP/1.1\r\nHost: shop\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n";
    let mut client = sidecar.send(&[posted, chunked].concat());
    let mut plain = app.accept();
    assert!(plain.head().starts_with("POST /a") && plain.head() == "GET / HTTP/1.1\r\n\r\n");
    plain.send(&OK.replace("200", "201"));
    assert!(plain.through("0\r\n\r\n").starts_with("POST /b"));
    plain.send(&OK.replace("200", "202"));
    assert_eq!([client.response().status, client.response().status], [201, 202]);

    client.send(GET);
    assert!(plain.head().starts_with("GET / "));
    plain.send(OK);
    assert_eq!(client.response().status, 200);
}

#[test]
fn a_response_with_no_body_keeps_its_length_and_both_connections() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = sidecar.send(&GET.replace("GET", "HEAD"));
    let mut worker = app.accept();
    for status in ["200 OK", "304 Not Modified"] {
        worker.head();
        worker.send(&format!("HTTP/1.1 {status}\r\nContent-Length: 9\r\nConnection: X-Hop\r\nx-hop: 1\r\nWeir-Vouch: 1\r\n\r\n"));
        let head = client.head();
        assert!(
            head.starts_with(&format!("HTTP/1.1 {status}\r\nContent-Length: 9\r\ndate: ")),
            "{head}"
        );
        assert_eq!(head.lines().count(), 4, "{head}");
        client.send(GET);
    }
    assert!(worker.head().starts_with("GET"));
}

#[test]
fn a_body_that_ends_with_the_apps_connection_does_not_end_the_clients() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = sidecar.connect();
    for _ in 0..2 {
        client.send(GET);
        let mut worker = app.accept();
        worker.head();
        worker.send("HTTP/1.0 200 OK\r\n\r\nall of it");
        drop(worker);
        assert_eq!(header(&client.head(), "transfer-encoding"), Some("chunked"));
        assert_eq!(client.head(), "9\r\nall of it\r\n0\r\n\r\n");
    }
}

#[test]
fn what_an_app_sends_beyond_its_response_reaches_no_other_client() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut workers = Vec::new();
    for _ in 0..2 {
        let (mut client, mut worker) = (sidecar.send(GET), app.accept());
        worker.head();
        worker.send(&[OK, &OK.replace("200", "418")].concat());
        assert_eq!(client.response().status, 200);
        workers.push(worker);
    }
}

#[test]
fn a_response_that_could_be_read_in_two_ways_is_a_502_and_one_cut_short_closes() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let exchange = |response: &str| {
        let (client, mut worker) = (sidecar.send(GET), app.accept());
        worker.head();
        worker.send(response);
        client
    };
    for fields in
        ["Content-Length: 2\r\nContent-Length: 3", "Content-Length: +2", "A: b\r\n folded", "A : b"]
    {
        assert_eq!(
            exchange(&format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\nok")).response().status,
            502,
            "{fields}"
        );
    }
    assert_eq!(exchange("HTTP/1.1 101 Switching Protocols\r\n\r\n").response().status, 502);
    assert!(
        exchange("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok").rest().ends_with("\r\n\r\nok")
    );
    let both =
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n";
    let cut = exchange(both).rest();
    assert!(cut.ends_with("2\r\nok\r\n") && header(&cut, "content-length").is_none(), "{cut}");
}

#[test]
fn a_refused_head_request_gets_no_body_and_both_ways_count_a_caller_as_one() {
    let spec = "limits: [{name: looks, per: [Fingerprint], perCookies: [sid], rate: 1/h}]";
    let sidecar = Sidecar::before_plain_app(spec, &[]);
    let request = "GET /TARGET HTTP/1.1\r\nHost: shop\r\nX-A: 1\r\nx-a: 2\r\nCookie: a=b\r\nCOOKIE: sid=7\r\n\r\n";
    // A brace is left to hyper.
    assert_eq!(sidecar.statuses(&request.replace("TARGET", "{")), [200]);
    let mut client = sidecar.send(&[&request.replace("GET /", "HEAD /"), request].concat());
    assert!(client.head().starts_with("HTTP/1.1 429"));
    assert_eq!(client.response().status, 429);
}
