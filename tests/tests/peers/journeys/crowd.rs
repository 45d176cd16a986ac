//! Light browsers that wait in line, and come back as its page tells them to.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use weir_drill::Jar;
use weir_drill::pages::Reply;
use weir_limiter::caller::{PASS_NAME, seal};

use super::site::SIGNING_KEY;
use crate::browser::ask;

const AGENT: &str = "Mozilla/5.0";

pub(super) struct Crowd(Arc<AtomicBool>);

impl Drop for Crowd {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn wait_in_line(number: usize, pod: SocketAddr, is_over: &AtomicBool) {
    let (mut jar, mut query) = (Jar::default(), String::new());
    let get = |query: &str, jar: &mut Jar| {
        let fields = [
            format!(
                "GET /sale{query} HTTP/1.1\r\nHost: shop\r\nAccept: text/html\r\nUser-Agent: {AGENT}"
            ),
            format!("Sec-Fetch-Site: none\r\nX-Forwarded-For: 198.51.100.{number}"),
            format!("Cookie: {}", jar.line().unwrap_or_default()),
        ];
        let answer = ask(pod, fields.into());
        answer
            .lines()
            .filter_map(|line| line.strip_prefix("set-cookie: "))
            .for_each(|it| jar.keep(it));
        Reply::parse(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), &answer)
    };
    while !is_over.load(Relaxed) {
        let Reply { refresh: Some(refresh), links, puzzle, .. } = get(&query, &mut jar) else {
            return;
        };
        get(&links[0], &mut jar);
        match puzzle.and_then(|it| seal(SIGNING_KEY.as_bytes(), &it, AGENT.as_bytes())) {
            Some(pass) => jar.keep(&format!("{PASS_NAME}={pass}")),
            None => std::thread::sleep(refresh.delay.max(Duration::from_secs(1))),
        }
        query = refresh.url;
    }
}

impl Crowd {
    /// So many for each pod. They leave on drop, or once they are let in.
    pub(super) fn gather(count: usize, pods: &[SocketAddr]) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        for (number, &pod) in pods.iter().cycle().take(count * pods.len()).enumerate() {
            let is_over = is_over.clone();
            std::thread::spawn(move || wait_in_line(number + 1, pod, &is_over));
        }
        Self(is_over)
    }
}
