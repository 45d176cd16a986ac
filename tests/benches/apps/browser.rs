//! A person's browser, made of curl: it keeps cookies, and does what Weir's pages ask of it.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderName, StatusCode};
use weir_drill::Jar;
use weir_drill::pages::{Reply, resolve};
use weir_limiter::caller::{PASS_NAME, solve};
use weir_tests::cluster::output;

/// For one page or form.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
const AGENT: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0";

pub(crate) struct Browser<'a> {
    site: SocketAddr,
    address: Ipv4Addr,
    jar: Jar,
    /// They are loaded with its first page.
    assets: &'a [String],
    /// The target of the page that it shows.
    shown: Option<String>,
}

impl<'a> Browser<'a> {
    pub(crate) fn new(site: SocketAddr, address: Ipv4Addr, assets: &'a [String]) -> Self {
        Self { site, address, jar: Jar::default(), assets, shown: None }
    }

    /// With the body. `None` if there was no answer in time.
    fn ask(&mut self, target: &str, mode: &str, form: &[(&str, &str)]) -> Option<(Reply, String)> {
        let mut curl = Command::new("curl");
        curl.args(["-sgi", "-m", &PATIENCE.as_secs().to_string(), "-A", AGENT]);
        let origin = if self.shown.is_some() { "same-origin" } else { "none" };
        for field in [
            format!("Accept: {}", if mode == "navigate" { "text/html" } else { "*/*" }),
            format!("Sec-Fetch-Mode: {mode}"),
            format!("Sec-Fetch-Site: {origin}"),
            format!("X-Forwarded-For: {}", self.address),
            format!("Cookie: {}", self.jar.line().unwrap_or_default()),
        ] {
            curl.args(["-H", &field]);
        }
        for (name, value) in form {
            curl.args(["--data-urlencode", &format!("{name}={value}")]);
        }
        let answer = output(curl.arg(format!("http://{}{target}", self.site)), "").ok()?;
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or((&answer, ""));
        let fields = head.lines().filter_map(|line| line.split_once(": "));
        let headers =
            HeaderMap::from_iter(fields.map(|(name, value)| {
                (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
            }));
        let reply = Reply::parse(head[9..12].parse().unwrap(), &headers, body);
        reply.cookies.iter().for_each(|line| self.jar.keep(line));
        Some((reply, body.into()))
    }

    /// The app's page, after any waits and redirects.
    pub(crate) fn open(&mut self, target: &str) -> Option<String> {
        let (began, mut target) = (Instant::now(), target.to_string());
        while began.elapsed() < PATIENCE {
            let (reply, body) = self.ask(&target, "navigate", &[])?;
            if let Some(location) = &reply.location {
                target = resolve(&target, location);
                continue;
            }
            self.shown = Some(target.clone());
            if reply.status == StatusCode::OK {
                for asset in std::mem::take(&mut self.assets) {
                    self.ask(asset, "no-cors", &[]).filter(|(it, _)| it.status.is_success())?;
                }
                return Some(body);
            }
            let refresh = reply.refresh?;
            for link in &reply.links {
                self.ask(&resolve(&target, link), "no-cors", &[]);
            }
            match reply.puzzle {
                Some(puzzle) => self.jar.keep(&format!("{PASS_NAME}={}", solve(&puzzle)?)),
                None => std::thread::sleep(refresh.delay),
            }
            target = resolve(&target, &refresh.url);
        }
        None
    }

    /// Once. Gives where the app sends it on to, which it does with a form that it has taken.
    pub(crate) fn send(&mut self, target: &str, form: &[(&str, &str)]) -> Option<String> {
        Some(resolve(target, &self.ask(target, "navigate", form)?.0.location?))
    }
}
