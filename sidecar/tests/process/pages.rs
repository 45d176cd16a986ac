//! What a browser is told, on each path through the proxy.

use crate::rig::*;

const FULL: &str = "tokenBucket: {rate: 1/h}\nclient: {trustedProxies: [127.0.0.1]}\n\
                    deny: [198.51.100.0/24]";
/// The second keeps a request off the short way.
const PATHS: [&str; 2] = ["", "Connection: x-hop\r\nTE: trailers\r\n"];

fn full() -> Sidecar {
    let sidecar = Sidecar::before_plain_app(FULL, &[]);
    assert_eq!(sidecar.statuses(GET), [200]);
    sidecar
}

fn navigate(line: &str, fields: &str) -> String {
    format!(
        "{line} HTTP/1.1\r\nHost: shop\r\nAccept: text/html\r\nSec-Fetch-Site: none\r\n{fields}\r\n"
    )
}

fn cookie(head: &str) -> String {
    format!("Cookie: {}\r\n", header(head, "set-cookie").unwrap().split(';').next().unwrap())
}

#[test]
fn the_waiting_page_reloads_with_no_script_and_its_query_stays_text() {
    let sidecar = full();
    for path in PATHS {
        let page = sidecar.send(&navigate("GET /find?q='&lt;", path)).response();
        assert_eq!(
            (page.status, header(&page.head, "cache-control")),
            (429, Some("private, no-store"))
        );
        assert_eq!(header(&page.head, "content-type"), Some("text/html; charset=utf-8"));
        let refresh = r#"http-equiv="refresh" content="1; url=?q='&amp;lt;&amp;_weir=1""#;
        assert!(page.body.contains(refresh) && !page.body.contains("<script>"), "{}", page.body);
        assert!(page.body.len() < 1024);

        let style = sidecar.send(&navigate("GET /find?_weir=css", &cookie(&page.head))).response();
        assert_eq!((style.status, header(&style.head, "content-type")), (200, Some("text/css")));
        assert_ne!(cookie(&style.head), cookie(&page.head));
    }
    sidecar.await_metric(r#"weir_requests_total{outcome="refused"} 2"#);
}

#[test]
fn every_other_refusal_of_a_navigation_is_a_still_page_that_gives_its_reason() {
    let sidecar = full();
    for (line, fields, status, text) in [
        ("POST /cart", "Content-Length: 0\r\n", 429, "Your form was not sent"),
        ("GET /", "X-Forwarded-For: 198.51.100.7\r\n", 403, "Access denied"),
        ("GET /?_weir=1", "", 429, "Allow cookies"),
        ("GET /?_weir=99", "Cookie: weir=junk\r\n", 429, "try again: 60 minutes"),
    ] {
        for path in PATHS {
            let page = sidecar.send(&navigate(line, &format!("{fields}{path}"))).response();
            assert_eq!(page.status, status);
            assert!(
                page.body.contains(text) && !page.body.contains("<meta http-equiv"),
                "{}",
                page.body
            );
        }
    }
}

#[test]
fn a_form_whose_body_fails_gets_a_page_too() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    let form = navigate("POST /", "Transfer-Encoding: chunked\r\n") + "junk\r\n";
    let page = sidecar.send(&form).response();
    assert!(page.status == 400 && page.body.contains("<h1>Your form was not sent"), "{page:?}");
}

#[test]
fn a_frames_cookie_is_partitioned() {
    let sidecar = full();
    for (place, end) in [("document", "SameSite=Lax"), ("iframe", "None; Secure; Partitioned")] {
        let page = sidecar.send(&navigate("GET /", &format!("Sec-Fetch-Dest: {place}\r\n"))).head();
        assert!(header(&page, "set-cookie").unwrap().ends_with(end), "{page}");
    }
}

#[test]
fn a_reload_that_finds_room_is_sent_on_to_its_own_url() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    for path in PATHS {
        let Response { status, head, .. } =
            sidecar.send(&navigate("GET /a/b?c&_weir=2", path)).response();
        assert_eq!((status, header(&head, "location")), (307, Some("?c")));
        assert_eq!(header(&head, "retry-after"), None);
    }
    sidecar.await_metric(r#"weir_requests_total{outcome="forwarded"} 0"#);
}

#[test]
fn a_browser_with_no_sandbox_and_no_frames_is_led_on_too() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    let asked = "GET /a?b=&lt;&_weir=go HTTP/1.1\r\nHost: shop\r\nAccept: text/html\r\n\
                 Referer: http://shop/a\r\n\r\n";
    let page = sidecar.send(asked).response().body;
    let (_, frame) = page.split_once("<iframe").unwrap();
    assert!(
        frame.contains(r#"<meta http-equiv="refresh" content="0; url=?b=&amp;lt;">"#),
        "{page}"
    );
}

/// Its one place is free again, and the pressure lasts.
pub(crate) fn under_pressure() -> (Sidecar, App) {
    let spec = "capacity: {perPod: 100/s, concurrency: 1}\nleakyBucket: {pacing: None}\n\
                behavior: {action: Disabled}";
    let (sidecar, app) = Sidecar::with_app(spec);
    let (mut first, mut worker) = (sidecar.send(GET), app.accept());
    worker.head();
    sidecar.await_page("pressure", |page| {
        assert_eq!(sidecar.statuses(GET), [429; 8]);
        page.contains("\nweir_pressure 1").then_some(())
    });
    worker.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
    assert_eq!(first.response().status, 204);
    (sidecar, app)
}

#[test]
fn a_page_that_is_let_in_under_pressure_gets_the_cookie_and_is_kept_from_shared_caches() {
    for path in PATHS {
        let (sidecar, app) = under_pressure();
        let (mut client, mut worker) = (sidecar.send(&navigate("GET /", path)), app.accept());
        worker.head();
        worker.send(OK);
        let head = client.response().head;
        assert!(cookie(&head).starts_with("Cookie: weir="), "{head}");
        assert_eq!(header(&head, "cache-control"), Some("private"));
    }
}

#[test]
fn a_sites_own_words_stay_text_and_a_denial_takes_only_its_link() {
    let words =
        "response: {page: {title: '<b>Soon', message: 'Q&A <script>', helpUrl: '/help?\"><i>'}}";
    let routes = "routes: [{name: shut, match: {path: /shut}, action: Deny}, {name: hard, match: {path: /hard}, challenge: Always}]";
    let sidecar = Sidecar::before_plain_app(&format!("{FULL}\n{words}\n{routes}"), &[]);
    assert_eq!(sidecar.statuses(GET), [200]);
    for (line, asks_patience) in
        [("GET /", true), ("GET /hard", true), ("GET /?_weir=1", true), ("GET /shut", false)]
    {
        let page = sidecar.send(&navigate(line, "")).response().body;
        assert!(page.contains(r#"<a href="/help?&quot;&gt;&lt;i&gt;">Help</a>"#), "{page}");
        let has =
            [">&lt;b&gt;Soon</h1>", ">Q&amp;A &lt;script&gt;</p>"].map(|text| page.contains(text));
        assert_eq!(has, [asks_patience; 2], "{page}");
    }
    let denial = sidecar.send("GET /shut HTTP/1.1\r\nHost: shop\r\n\r\n").response();
    assert!(
        denial.status == 403 && denial.body.ends_with("\"limit\":\"deny\",\"route\":\"shut\"}\n"),
        "{denial:?}"
    );
}

#[test]
fn a_page_speaks_the_visitors_language_with_the_sites_own_words_in_it() {
    let words = "response: {page: {title: Soon, message: Thanks, deniedMessage: Closed, \
                 languages: {de: {title: Gleich}, it: {deniedMessage: Chiuso}}}}";
    let sidecar = Sidecar::before_plain_app(&format!("{FULL}\n{words}"), &[]);
    assert_eq!(sidecar.statuses(GET), [200]);
    let page = |language: &str, fields: &str| {
        let request = navigate("GET /", &format!("Accept-Language: {language}\r\n{fields}"));
        sidecar.send(&request).response().body
    };
    let mut pages = Vec::new();
    for tag in ["en", "zh", "es", "hi", "ar", "pt", "ru", "ja", "de", "fr"] {
        let (page, direction) = (page(tag, ""), if tag == "ar" { "rtl" } else { "ltr" });
        assert!(page.contains(&format!(r#"<html lang="{tag}" dir="{direction}">"#)), "{page}");
        assert!(page.contains(if tag == "de" { ">Gleich</h1>" } else { ">Soon</h1>" }), "{page}");
        assert!(page.contains(">Thanks</p>") && page.len() < 1400, "{page}");
        pages.push(page.split_once("role=\"status\">").unwrap().1[..].to_string());
    }
    assert!(pages.iter().all(|page| pages.iter().filter(|it| *it == page).count() == 1));
    for (language, message) in [("it", r#"lang="it">Chiuso</p>"#), ("de", ">Closed</p>")] {
        let page = page(language, "X-Forwarded-For: 198.51.100.7\r\n");
        assert!(page.contains(message) && !page.contains("Thanks"), "{page}");
    }
}

#[test]
fn the_logo_and_the_colour_come_apart_from_the_page_that_a_flood_gets() {
    let logo = format!("data:image/png;base64,{}", "AAAA".repeat(2000));
    let brand = format!("response: {{page: {{logo: '{logo}', color: '#c04'}}}}");
    let sidecar = Sidecar::before_plain_app(&format!("{FULL}\n{brand}"), &[]);
    assert_eq!(sidecar.statuses(GET), [200]);
    let page = sidecar.send(&navigate("GET /", "")).response().body;
    assert!(page.contains(r#"href="?_weir=brand.css""#) && page.len() < 1024, "{page}");
    let Response { status, head, body } =
        sidecar.send(&navigate("GET /?_weir=brand.css", "")).response();
    assert_eq!((status, header(&head, "cache-control")), (200, Some("private, max-age=600")));
    assert!(body.contains(&logo) && body.contains("#c04"), "{body}");
}

#[test]
fn a_page_says_only_what_is_true_of_its_visitor() {
    let spec = format!(
        "{ROOMY}\nlimits: [{{name: all, rate: 1/month, algorithm: FixedWindow}}]\n\
         routes: [{{name: shut, match: {{path: /shut}}, action: Deny}}, \
         {{name: hard, match: {{path: /hard}}, challenge: Always}}]"
    );
    let sidecar = Sidecar::before_plain_app(&spec, &[]);
    assert_eq!(sidecar.statuses(GET), [200]);
    for (line, true_words, false_words) in [
        ("POST /shut", "does not accept this request", "send the form again"),
        ("GET /hard", "needs JavaScript", "more requests than it can answer"),
        ("GET /", "One of this site's limits", "You have"),
        ("POST /", "Reload it to send the form again", "typed-words"),
    ] {
        let request = navigate(line, "Content-Length: 11\r\n") + "typed-words";
        let page = sidecar.send(&request).response().body;
        assert!(page.contains(true_words) && !page.contains(false_words), "{page}");
    }
}

#[test]
fn a_browser_gets_a_page_where_the_app_fails_and_is_warned_that_its_form_may_have_arrived() {
    let (sidecar, app) = Sidecar::with_app(ROOMY);
    let mut client = sidecar.send(&navigate("POST /", "Content-Length: 0\r\n"));
    app.accept().head();
    let page = client.response();
    assert!(page.status == 502 && page.body.contains("may have been received"), "{page:?}");
}

#[test]
fn the_cookie_comes_with_another_sites_form_over_https_and_can_be_for_a_whole_domain() {
    let spec = format!("{FULL}\nresponse: {{cookieDomain: .Shop.example}}");
    let sidecar = Sidecar::before_plain_app(&spec, &[]);
    assert_eq!(sidecar.statuses(GET), [200]);
    for (host, scheme, has_domain, end) in [
        ("www.shop.example", "https", true, "SameSite=None; Secure"),
        ("shop.example:8080", "http", true, "SameSite=Lax"),
        ("workshop.example", "http", false, "SameSite=Lax"),
    ] {
        let request = navigate("GET /", &format!("X-Forwarded-Proto: {scheme}\r\n"));
        let head = sidecar.send(&request.replace("Host: shop", &format!("Host: {host}"))).head();
        let cookie = header(&head, "set-cookie").unwrap();
        assert_eq!(cookie.contains("; Domain=shop.example"), has_domain, "{cookie}");
        assert!(cookie.ends_with(end), "{cookie}");
    }
}
