//! Secrets, Weir's own headers and cookies, and PROXY headers.

use weir_limiter::caller::solve;

use crate::rig::*;

fn with(fields: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: shop\r\n{fields}\r\n\r\n")
}

#[test]
fn a_missing_secret_is_logged_and_is_read_once_it_appears() {
    let folder = tempfile::tempdir().unwrap();
    let spec = "client: {session: {header: X-API-Key}, tiers: [{name: gold, keysFrom: {secretKey: gold}}]}\n\
                limits: [{name: gold, match: {tiers: [gold]}, per: [Session], rate: 1/h}]";
    let app = App::answering();
    let sidecar = Sidecar::spawn(spec, app, &["--secrets", folder.path().to_str().unwrap()]);
    sidecar.logged("the secret key \"gold\" is missing");
    let sidecar = sidecar.started();
    assert_eq!(sidecar.statuses(&with("X-API-Key: k1")), [200, 200]);
    std::fs::write(folder.path().join("draft"), "k1\n").unwrap();
    std::fs::rename(folder.path().join("draft"), folder.path().join("gold")).unwrap();
    sidecar.logged("the secrets are usable");
    assert_eq!(sidecar.statuses(&with("X-API-Key: k1")), [200, 429]);
}

#[test]
fn the_vouch_and_cost_headers_act_and_are_shown_to_neither_side() {
    let spec = format!(
        "{ROOMY}\nclient: {{session: {{cookie: sid}}}}\nlimits: [{{name: a, rate: 10/h}}]\n\
         routes: [{{name: all, cost: {{fromHeader: X-Queries}}}}]"
    );
    let (sidecar, app) = Sidecar::with_app(&spec);
    let request = with("Cookie: sid=1\r\nWeir-Vouch: true\r\nX-Queries: 0");
    let (mut client, mut worker) = (sidecar.send(&request), app.accept());
    for _ in 0..2 {
        let asked = worker.head();
        worker.send("HTTP/1.1 204 No Content\r\nWeir-Vouch: true\r\nX-Queries: 4\r\n\r\n");
        for head in [asked, client.head()] {
            assert_eq!([header(&head, "weir-vouch"), header(&head, "x-queries")], [None, None]);
        }
        client.send(&request);
    }
    assert_eq!(client.response().status, 429);
    sidecar.await_metric(r#"weir_class_admitted_total{class="trusted"} 1"#);
}

#[test]
fn the_cookie_is_set_only_on_a_refusal_for_lack_of_room_and_only_once() {
    let sidecar = Sidecar::before_plain_app("tokenBucket: {rate: 1/h}", &[]);
    assert_eq!(header(&sidecar.send(GET).response().head, "set-cookie"), None);
    let refusal = sidecar.send(GET).response();
    let cookie = header(&refusal.head, "set-cookie").unwrap().split(';').next().unwrap();
    let again = sidecar.send(&with(&format!("Cookie: {cookie}"))).response();
    assert_eq!((again.status, header(&again.head, "set-cookie")), (429, None));
}

#[test]
fn a_solution_is_accepted_by_every_sidecar_that_has_the_same_key() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("signing-key"), "a long random text\n").unwrap();
    let shared = ["--secrets", folder.path().to_str().unwrap()];
    let spec = format!("{ROOMY}\nchallenge: {{when: Always}}");
    let sidecars = [&shared[..], &shared, &[]].map(|flags| Sidecar::before_plain_app(&spec, flags));

    let other = sidecars[0].send(GET).response();
    assert_eq!(
        (other.status, header(&other.head, "content-type")),
        (429, Some("application/problem+json"))
    );
    let page = sidecars[0].send(&with("Accept: text/html")).response();
    assert_eq!(
        (page.status, header(&page.head, "cache-control")),
        (429, Some("private, no-store"))
    );
    let puzzle = page.body.split("data-puzzle=\"").nth(1).unwrap().split('"').next().unwrap();
    let request = with(&format!("Cookie: weir-pass={}", solve(puzzle).unwrap()));
    assert_eq!(sidecars.map(|sidecar| sidecar.send(&request).response().status), [200, 200, 429]);
}

#[test]
fn a_proxy_header_names_the_client_only_when_a_trusted_peer_sends_it() {
    let version_2 = "\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x0b\0\0\x02\x0a\0\0\x01\x01\x01\0\x50";
    for (trusted, expected) in
        [("127.0.0.1", [Some("11.0.0.1"), Some("11.0.0.2")]), ("192.0.2.1", [None; 2])]
    {
        let spec =
            format!("{ROOMY}\nclient: {{trustedProxies: [{trusted}], proxyProtocol: Required}}");
        let (sidecar, app) = Sidecar::with_app(&spec);
        for (preamble, client) in
            ["PROXY TCP4 11.0.0.1 10.0.0.1 50001 80\r\n", version_2].into_iter().zip(expected)
        {
            let (mut wire, mut worker) = (sidecar.send(&format!("{preamble}{GET}")), app.accept());
            assert_eq!(header(&worker.head(), "x-forwarded-for"), client);
            worker.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
            assert_eq!(wire.response().status, 204);
        }
        assert_eq!(sidecar.statuses(GET), [400]);
        sidecar.logged("no PROXY header");
    }
}

#[test]
fn as_the_first_proxy_it_replaces_each_header_that_names_the_client_and_no_other() {
    let client = "trustedProxies: [127.0.0.1], proxyProtocol: Required, addressHeader: X-Caller";
    let (sidecar, app) = Sidecar::with_app(&format!("{ROOMY}\nclient: {{{client}}}"));
    let forged = ["X-Forwarded-For", "X-Real-IP", "x_real_ip", "True-Client-IP", "X-Caller"];
    let kept = "X-Forwarded-Proto: https\r\nX-Forwarded-Host: a.test";
    let fields = String::from_iter(forged.map(|name| format!("{name}: 10.0.0.1\r\n")))
        + "Forwarded: For=10.0.0.1;proto=https, host=a.test;for=\"[::1]\"\r\n"
        + kept;
    let _client =
        sidecar.send(&format!("PROXY TCP6 2001:db8::7 ::1 50001 80\r\n{}", with(&fields)));
    let head = app.accept().head();
    assert_eq!(forged.map(|name| header(&head, &name.to_lowercase())), [Some("2001:db8::7"); 5]);
    assert_eq!(
        header(&head, "forwarded"),
        Some(r#"for="[2001:db8::7]";proto=https, host=a.test;for="[2001:db8::7]""#)
    );
    assert!(head.contains(kept) && !head.contains("10.0.0.1"), "{head}");
}

#[test]
fn a_trusted_proxy_behind_a_proxy_header_is_named_only_if_it_names_nobody() {
    let client = "trustedProxies: [127.0.0.1, 11.0.0.1], proxyProtocol: Required";
    let (sidecar, app) = Sidecar::with_app(&format!("{ROOMY}\nclient: {{{client}}}"));
    for (field, expected) in [
        ("X-Other: 1", Some("11.0.0.1")),
        ("X-Forwarded-For: 192.0.2.1", Some("192.0.2.1")),
        ("X-Real-IP: 192.0.2.1", None),
    ] {
        let _client =
            sidecar.send(&format!("PROXY TCP4 11.0.0.1 10.0.0.1 50001 80\r\n{}", with(field)));
        assert_eq!(header(&app.accept().head(), "x-forwarded-for"), expected);
    }
}

#[test]
fn private_trailers_are_shown_to_neither_side_however_they_are_split() {
    let trailers = "0\r\nWeir-Vouch: true\r\nSum: 1\r\n\r\n";
    let chunked = "Trailer: Weir-Vouch, Sum\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n";
    let upload = format!("POST / HTTP/1.1\r\nHost: shop\r\nTE: trailers\r\n{chunked}{trailers}");
    for request in [GET, &upload] {
        let (sidecar, app) = Sidecar::with_app(ROOMY);
        let (mut client, mut worker) = (sidecar.send(request), app.accept());
        worker.head();
        let asked = (request != GET).then(|| worker.head());
        worker.send(&format!("HTTP/1.1 200 OK\r\n{chunked}{}", &trailers[..9]));
        client.head();
        worker.send(&trailers[9..]);
        for body in asked.into_iter().chain([client.head()]) {
            assert_eq!(body.to_lowercase(), "1\r\na\r\n0\r\nsum: 1\r\n\r\n");
        }
    }
}

#[test]
fn connection_cannot_take_the_client_out_of_the_forwarding_chain() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let _client = sidecar.send(&with("X-Forwarded-For: 192.0.2.1\r\nConnection: x-forwarded-for"));
    assert_eq!(header(&app.accept().head(), "x-forwarded-for"), Some("192.0.2.1"));
}
