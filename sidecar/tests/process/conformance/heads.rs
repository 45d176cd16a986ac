//! What a head keeps, loses and gains, and which heads are refused.

use super::{End, Path, on, on_every_path};
use crate::rig::ROOMY;

#[test]
fn a_request_arrives_as_sent() {
    on_every_path(|way| {
        let fields =
            "x-b 2|x-a é\t1|x-b 1|x-empty |X-Forwarded-For 192.0.2.1|x-forwarded-for 192.0.2.2";
        for line in ["PUT /a%2Fb//./c?q=%20&q", "PROPFIND /a;b|c?{d}[e]^", "GET /?", "OPTIONS *"] {
            let (_client, head) = (way.ask(line, fields), way.accept().head());
            assert_eq!((&*head.line, head.all("host")), (line, vec!["shop"]));
            assert_eq!(
                ["x-b", "x-a", "x-empty"].map(|it| head.all(it)),
                [&["2", "1"][..], &["é\t1"], &[""]]
            );
            assert_eq!(head.all("x-forwarded-for"), ["192.0.2.1", "192.0.2.2"]);
        }
    });
}

#[test]
fn weirs_own_cookies_are_kept_from_the_app() {
    on_every_path(|way| {
        for (sent, seen) in [
            ("a=1;weir=x;b=2", &["a=1;b=2"][..]),
            ("weir=x;weir-pass=y;weirs=1", &["weirs=1"]),
            ("a=weir=x;weir-pass=y", &["a=weir=x"]),
            ("weir=x|cookie b=2", &["b=2"]),
            ("weir=x", &[]),
        ] {
            let (_client, head) =
                (way.ask("GET /", &format!("cookie {sent}")), way.accept().head());
            assert_eq!(head.all("cookie"), seen);
        }
    });
}

#[test]
fn weirs_cookies_pass_on_to_an_app_that_has_another_sidecar_behind_it() {
    for (status, fields) in [("200", "set-cookie weir=x"), ("429", "x-a 1")] {
        on_every_path(|way| {
            let (mut client, mut app) = way.open("GET /", "");
            app.say(
                status,
                &format!(
                    "{fields}{}",
                    if way.path == Path::Http2 { "" } else { "|connection close" }
                ),
                "ok",
            );
            client.answer();
            drop((client, app));
            let (_client, head) =
                (way.ask("GET /", "cookie weir=x;weir-pass=y"), way.accept().head());
            assert_eq!(head.all("cookie"), ["weir=x;weir-pass=y"]);
        });
    }
}

#[test]
fn a_response_arrives_as_sent_with_the_allowance() {
    on(&Path::ALL, "limits: [{name: each, per: [IP], rate: 5/h}]", |way| {
        let (mut client, mut app) = way.open("GET /", "");
        app.say("299", "Set-Cookie a=1|ratelimit \"own\";r=1|Set-Cookie b=2", "ok");
        let head = client.head();
        assert_eq!((&*head.line, head.all("set-cookie")), ("299", vec!["a=1", "b=2"]));
        assert!(
            head.all("ratelimit")[1].starts_with("\"each\";r=4") && head.all("date").is_empty()
        );
        assert_eq!((head.get("content-length"), client.body()), (Some("2"), Some("ok".into())));
    });
}

#[test]
fn private_fields_pass_in_no_head_and_no_trailers() {
    let spec = "limits: [{name: a, rate: 9/s}]\nroutes: [{name: all, cost: {fromHeader: x-cost}}]";
    on(&Path::STREAMING, spec, |way| {
        let (fields, private) = ("weir-vouch true|x-cost 1|x-sum 7", ["weir-vouch", "x-cost"]);
        let trailers = format!("{fields}|x-forwarded-for 192.0.2.1|host admin");
        let (mut client, mut app) = (way.begin("POST /", fields), way.accept());
        client.finish(&trailers);
        let request = app.head();
        app.send_head("103", fields, false);
        app.send_head("200", fields, false);
        app.finish(&trailers);
        for head in [request, client.head(), client.head()] {
            assert!(head.get("x-sum").is_some() && !head.has_any(&private), "{head:?}");
        }
        for mut end in [app, client] {
            end.body().unwrap();
            assert_eq!(end.trailers.fields, [("x-sum".into(), "7".into())]);
        }
    });
}

/// h2 refuses them, as RFC 9113 says.
#[test]
fn fields_for_one_hop_are_dropped_but_none_can_name_away_a_vital_one() {
    on(&Path::HTTP_1, ROOMY, |way| {
        let hop = "Connection X-Hop, content-length,, Host, x-forwarded-for|x-hop 1|Keep-Alive 5|\
                   Proxy-Connection close|Upgrade h2c|x-forwarded-for 192.0.2.1";
        let mut client = End::client(way.sidecar.address, way.path);
        client.say("POST /", hop, "body");
        let mut app = way.accept();
        let mut heads = vec![app.head()];
        assert_eq!(heads[0].get("x-forwarded-for"), Some("192.0.2.1"));
        assert_eq!((heads[0].get("host"), app.body()), (Some("shop"), Some("body".into())));
        if way.path != Path::Old {
            app.send_head("103", hop, false);
            heads.push(client.head());
        }
        app.say("200", hop, "ok");
        heads.push(client.head());
        assert_eq!(client.body().unwrap(), "ok");
        for head in heads {
            assert!(
                !head.has_any(&["x-hop", "keep-alive", "proxy-connection", "upgrade"]),
                "{head:?}"
            );
            assert!(!head.all("connection").concat().contains("Hop"), "{head:?}");
        }
    });
}

#[test]
fn a_wish_for_trailers_passes() {
    on_every_path(|way| {
        let _client = way.ask("GET /", "te trailers");
        assert_eq!(way.accept().head().all("te"), ["trailers"]);
    });
}

#[test]
fn limits_see_the_same_caller_and_a_refusal_is_the_same() {
    let spec =
        "limits: [{name: a, match: {hosts: [shop], path: /login}, perCookies: [sid], rate: 1/h}]";
    on(&Path::ALL, spec, |way| {
        let _first = way.open("GET /login", "cookie a=1; sid=7");
        for line in ["GET /login?a", "GET //login", "POST /a/../%6cogin", "HEAD /login"] {
            let mut client = way.ask(line, "cookie b=2|Cookie sid=7");
            let (head, body) = (client.head(), client.body().unwrap());
            assert_eq!(
                (&*head.line, head.get("content-type")),
                ("429", Some("application/problem+json"))
            );
            assert!(head.get("retry-after").is_some() && head.get("content-length") != Some("0"));
            assert_eq!(body.contains(r#""limit":"a""#), !line.starts_with("HEAD"), "{body}");
        }
        way.sidecar.logged(r#"refused limit="a""#);
        way.sidecar.await_metric(r#"weir_requests_total{outcome="refused"} 4"#);
        let _other = way.open("GET /login", "cookie sid=8");
    });
}

#[test]
fn a_head_that_a_limit_and_the_app_could_read_apart_is_refused_with_its_reason() {
    let many = String::from_iter((0..600).map(|number| format!("x-{number} a|")));
    for (line, fields, status, reason) in [
        ("GET /", "host admin.x:80:80", 400, "host is not a name"),
        ("GET /", "host me@shop", 400, "host is not a name"),
        ("GET /", "host shop|host blog", 400, "more than one Host"),
        ("GET *", "", 400, "does not begin with a slash"),
        ("GET /", &many, 431, "too large"),
    ] {
        on_every_path(|way| {
            let (answer, body) = way.ask(line, fields).answer();
            assert!(answer == status && body.contains(reason), "{answer} {body}");
            assert!(way.sidecar.logged("malformed request").contains(reason));
            way.sidecar.await_metric("weir_malformed_requests_total 1");
            way.sidecar.await_metric(r#"weir_requests_total{outcome="forwarded"} 0"#);
        });
    }
}

/// h2 resets these streams by itself, and tells nobody why.
#[test]
fn a_head_that_cannot_be_parsed_is_refused_and_logged() {
    let long = format!("GET /{}", "a".repeat(70_000));
    for (line, fields, status, reason) in [
        ("POST login", "", 400, "does not begin with a slash"),
        ("GET /a b", "", 400, "first line"),
        ("POST /", "content-length +0", 400, "not one number"),
        ("POST /", "content-length 0|content-length 1", 400, "not one number"),
        ("GET /", "x a\rb", 400, "carriage return"),
        ("GET /", "x a\0b", 400, "null byte"),
        ("GET /", "x\x01y a", 400, "name is malformed"),
        (&long, "", 414, "too long"),
    ] {
        on_every_path(|way| {
            let mut client = way.ask(line, fields);
            if way.path == Path::Http2 {
                assert_eq!(client.try_head(), None, "{fields}");
            } else {
                let (answer, body) = client.answer();
                assert!(answer == status && body.contains(reason), "{answer} {body}");
            }
            way.sidecar.logged("malformed request");
            way.sidecar.await_metric(r#"weir_requests_total{outcome="forwarded"} 0"#);
        });
    }
}

/// HTTP/2 clients encode these, and the http crate refuses those that do not.
#[test]
fn a_target_with_odd_bytes_passes_in_either_mode() {
    for mode in ["Enforce", "Bypass"] {
        on(&Path::HTTP_1, &format!("{ROOMY}\nmode: {mode}"), |way| {
            for line in [r#"GET /g?vars={"id":7}"#, "GET /f<g>?where=price>5", r"GET /é\`?é"] {
                let _client = way.ask(line, "");
                assert_eq!(way.accept().head().line, line);
            }
        });
    }
}

#[test]
fn heads_as_large_as_users_bring_pass_both_ways() {
    let many = String::from_iter((0..200).map(|number| format!("x-{number} a|")));
    let fields = format!("{many}token {}", "t".repeat(100_000));
    on_every_path(|way| {
        let (mut client, mut app) = (way.ask("GET /", &fields), way.accept());
        let request = app.head();
        app.send_head("204", &fields, true);
        for head in [request, client.head()] {
            assert_eq!(
                (head.get("x-199"), head.get("token").map(str::len)),
                (Some("a"), Some(100_000))
            );
        }
        let larger = format!("token {}", "t".repeat(132_000));
        assert_eq!(way.ask("GET /", &larger).head().line, "431");
    });
}

#[test]
fn interim_responses_pass_as_they_come_and_never_to_an_old_client() {
    on(&Path::STREAMING, ROOMY, |way| {
        let (mut client, mut app) = way.open("GET /", "");
        for status in ["103", "102", "103"] {
            app.send_head(status, "link </a.css>", false);
            let head = client.head();
            assert_eq!(
                (&*head.line, head.get("link"), head.get("date")),
                (status, Some("</a.css>"), None)
            );
        }
        app.say("200", "", "ok");
        assert_eq!(client.answer(), (200, "ok".into()));
    });
    on(&[Path::Old], ROOMY, |way| {
        let (mut client, mut app) = way.open("GET /", "");
        app.send_head("103", "", false);
        app.say("200", "", "ok");
        assert_eq!(client.answer().0, 200);
    });
}
