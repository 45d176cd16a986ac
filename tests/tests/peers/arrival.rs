//! How a navigation reaches the app after the waiting page or the challenge, in Chromium and Firefox.

use std::sync::mpsc::channel;
use std::time::Duration;

use weir_tests::programs::{policy_file, sidecar_in_process};

use crate::ROOMY;
use crate::browser::{FULL, HARDENED, ask, html, serve};
use crate::tab::Browser;

const HOSTS: [&str; 2] = ["shop.localhost", "news.localhost"];
const PAGE: &str = "/app/?tab=2";
const FRAGMENT: &str = "#/orders/42";
const PATIENCE: Duration = Duration::from_secs(120);
const CHALLENGE: &str = "capacity: {perPod: 10000/s}, challenge: {when: Always}";
/// An ingress that adds one of these removes Weir's own policy.
const REPLACING: [&str; 2] = [
    "Content-Security-Policy: frame-ancestors 'none'\r\nX-Frame-Options: DENY\r\n",
    "Content-Security-Policy: default-src 'self'; frame-src 'none'\r\n",
];
/// The script of the app's page.
const REPORT: &str = "addEventListener('load', () => requestAnimationFrame(() => \
    fetch('/seen?' + encodeURIComponent(location.hash) + '&scrolled=' + (scrollY > 0))))";

impl Browser {
    /// Signs in at the shop, and follows a link to it from `from`. Tells what the app and its page saw.
    fn arrive(
        self,
        (spec, added): (&str, &'static str),
        from: &'static str,
        has_script: bool,
    ) -> String {
        let (folder, (told, seen)) = (tempfile::tempdir().unwrap(), channel());
        let app = told.clone();
        let app = serve(move |head| {
            _ = app.send(head);
            html(&format!(
                "<script src=/report.js></script><noscript><img src=/seen?no-script></noscript>\
                 {}<p id={}>Order",
                "<br>".repeat(300),
                &FRAGMENT[1..]
            ))
        });
        let sidecar = sidecar_in_process(spec, app, folder.path());
        let inside = sidecar.addresses()[0];
        ask(inside, vec!["GET /first HTTP/1.1".into(), "Host: shop".into()]);
        let (framed, is_framed) = channel();
        let ingress = serve(move |head| {
            let host = head.iter().find_map(|line| line.strip_prefix("Host: ")).unwrap();
            let (port, target) =
                (host.split(':').nth(1).unwrap(), head[0].split(' ').nth(1).unwrap());
            let lead_to = |url| html(&format!("<meta http-equiv=refresh content='0; url={url}'>"));
            match target {
                "/sign-in" => lead_to(format!("//{from}:{port}/link")).replacen(
                    "\r\n",
                    "\r\nSet-Cookie: strict=1; SameSite=Strict\r\n",
                    1,
                ),
                "/link" => lead_to(format!("//{}:{port}{PAGE}{FRAGMENT}", HOSTS[0])),
                "/report.js" => html(REPORT).replace("text/html", "text/javascript"),
                _ if target.starts_with("/app/") => {
                    // Over plain HTTP, a referrer is taken to mean that there was no sandbox.
                    let has = |start| head.iter().any(|line| line.starts_with(start));
                    if target.ends_with("_weir=go") {
                        assert_eq!(has("Referer:"), REPLACING.contains(&added), "{head:?}");
                    }
                    if target.contains("_weir=2") {
                        _ = told.send(head.clone());
                    }
                    let mut answer = ask(inside, head);
                    if answer.contains("<iframe") {
                        _ = framed.send(());
                    }
                    if REPLACING.contains(&added) {
                        answer = answer.replace("content-security-policy:", "x-removed:");
                    }
                    answer.replacen("\r\n", &format!("\r\n{added}"), 1)
                }
                _ => {
                    _ = told.send(head);
                    html("")
                }
            }
        });
        let url = format!("http://{}:{}/sign-in", HOSTS[0], ingress.port());
        let profile = tempfile::tempdir().unwrap();
        let _browser = self.open(&url, has_script, &profile);
        let within = |time, start: &str| loop {
            let head = seen.recv_timeout(time).ok()?;
            if head[0].starts_with(&format!("GET {start}")) {
                return Some(head.join("\n"));
            }
        };
        let next = |start: &str| {
            within(PATIENCE, start).unwrap_or_else(|| panic!("{self:?} never asked for {start}"))
        };
        if spec == FULL {
            next(&format!("{PAGE}&_weir=2"));
            policy_file(ROOMY, folder.path());
        }
        let page = if has_script || !REPLACING.contains(&added) {
            next(&format!("{PAGE} "))
        } else {
            is_framed.recv_timeout(PATIENCE).unwrap();
            // A click does nothing until the frame's link is drawn.
            let mut tab = self.tab(&profile);
            let page = (0..PATIENCE.as_secs()).find_map(|_| {
                tab.click(40, 34);
                within(Duration::from_secs(1), &format!("{PAGE} "))
            });
            page.unwrap_or_else(|| panic!("no click took {self:?} to the app"))
        };
        let report = next("/seen?");
        assert!(report.contains("strict=1") && !page.contains("weir"), "{page}\n{report}");
        let site = page.lines().find_map(|line| line.strip_prefix("Sec-Fetch-Site: ")).unwrap();
        format!(
            "{site}, cookie {}, {}",
            page.contains("strict=1"),
            report.split(' ').nth(1).unwrap()
        )
    }

    fn arrives_as_with_no_wait(self) {
        let [own, other] = HOSTS;
        let whole = "/seen?%23%2Forders%2F42&scrolled=true";
        let foreign = format!("cross-site, cookie false, {whole}");
        let no_script = String::from("cross-site, cookie false, /seen?no-script");
        for (way, from, has_script, expected) in [
            ((ROOMY, ""), other, true, foreign.clone()),
            ((FULL, ""), other, true, foreign.clone()),
            ((FULL, HARDENED), other, true, foreign.clone()),
            ((FULL, REPLACING[0]), other, true, foreign.clone()),
            ((CHALLENGE, REPLACING[1]), other, true, foreign.clone()),
            ((CHALLENGE, ""), other, true, foreign),
            ((FULL, ""), own, true, format!("same-origin, cookie true, {whole}")),
            ((FULL, ""), other, false, no_script.clone()),
            ((FULL, REPLACING[0]), other, false, no_script),
        ] {
            assert_eq!(self.arrive(way, from, has_script), expected, "{way:?} from {from}");
        }
    }
}

#[test]
fn chromium_keeps_the_fragment_and_gains_no_trust() {
    Browser::Chromium.arrives_as_with_no_wait();
}

#[test]
fn firefox_keeps_the_fragment_and_gains_no_trust() {
    Browser::Firefox.arrives_as_with_no_wait();
}
