//! One real app: how it is started, what its pages load, and what they cost.

use std::fmt::Write;
use std::net::SocketAddr;
use std::process::Command;

use regex::Regex;
use rustix::process::Signal;
use weir_drill::pages::{Flood, Log, Model};
use weir_tests::cluster::output;
use weir_tests::programs::{Listening, free_address};

use crate::errands::Errand;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/apps/app");
/// Requests that warm a path up, and as many again that time it.
const TIMED: u32 = 30;
/// A made-up log has so many visitors of so many pages, who click every so many seconds.
const VISITORS: u32 = 60;
const VISIT_PAGES: u32 = 4;
const PAUSE: u32 = 10;
/// The crawler asks for so many times what the app can answer.
const CRAWL: f64 = 8.0;
/// The same for one that loads stylesheets.
const RENDER: f64 = 3.0;

#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub(crate) name: &'static str,
    app: &'static str,
    page: fn(u32) -> String,
    /// With a number after it, a costly page.
    pub(crate) costly: &'static str,
    pub(crate) flood: Flood,
    pub(crate) errand: Option<Errand>,
}

const NEXT: Site = Site {
    name: "next",
    app: "next",
    page: |n| format!("/product/{n}"),
    costly: "/search?q=",
    flood: Flood::Crawler,
    errand: None,
};
const WIKI: Site = Site {
    name: "mediawiki",
    app: "mediawiki",
    page: |n| format!("/index.php/Page_{}", n % 50 + 1),
    costly: "/index.php?title=Special:RecentChanges&limit=250&enhanced=0&n=",
    errand: Some(Errand::Edit),
    ..NEXT
};

pub(crate) const SITES: [Site; 5] = [
    NEXT,
    WIKI,
    // An old revision costs what an ordinary page does.
    Site {
        name: "mediawiki-renderer",
        costly: "/index.php?oldid=2&n=",
        flood: Flood::Scraper,
        ..WIKI
    },
    Site {
        name: "cgit",
        app: "cgit",
        page: |n| {
            ["/weir/", "/weir/log/", "/weir/tree/", "/weir/tree/README.md"][n as usize % 4].into()
        },
        costly: "/weir/blame/README.md?n=",
        ..NEXT
    },
    Site {
        name: "gitea",
        app: "gitea",
        page: |n| {
            let paths = ["", "/src/branch/main/docs", "/src/branch/main/README.md", "/issues"];
            format!("/weir/weir{}", paths[n as usize % 4])
        },
        costly: "/weir/weir/blame/branch/main/README.md?n=",
        errand: Some(Errand::Clone),
        ..NEXT
    },
];

/// The app, on a core of its own.
pub(crate) struct Server(pub(crate) Listening);

impl Drop for Server {
    fn drop(&mut self) {
        // A kill would leave its workers behind.
        self.0.stop(Signal::TERM);
    }
}

fn curl(app: SocketAddr, path: &str, flags: &[&str]) -> String {
    output(Command::new("curl").arg("-sSfg").args(flags).arg(format!("http://{app}{path}")), "")
        .unwrap()
}

/// The mean, in seconds.
fn time(app: SocketAddr, path: impl Fn(u32) -> String) -> f64 {
    let flags = ["-o", "/dev/null", "-w", "%{time_total}"];
    let times = (0..2 * TIMED).map(|n| curl(app, &path(n), &flags).parse::<f64>().unwrap());
    Vec::from_iter(times)[TIMED as usize..].iter().sum::<f64>() / f64::from(TIMED)
}

impl Site {
    pub(crate) fn serve(&self) -> Server {
        assert!(Command::new(SCRIPT).args(["set-up", self.app]).status().unwrap().success());
        let (mut command, address) = (Command::new("taskset"), free_address());
        command.args(["-c", "1", SCRIPT, "serve", self.app, &address.to_string()]);
        Server(Listening::start(&mut command, address))
    }

    pub(crate) fn assets(&self, app: SocketAddr) -> Vec<String> {
        let link = r#"(?:\bsrc=|rel=.stylesheet.[^>]*href=)["'](/[^"']+)"#;
        let page = curl(app, &(self.page)(0), &[]);
        let links = Regex::new(link).unwrap();
        links.captures_iter(&page).map(|link| link[1].replace("&amp;", "&")).collect()
    }

    /// People who load the assets with their first page, and times as the idle app has them.
    pub(crate) fn survey(&self, app: SocketAddr) -> (Log, Model) {
        let assets = self.assets(app);
        let costly_time = time(app, |n| format!("{}{n}", self.costly));
        let model = Model {
            workers: 1,
            page_time: time(app, self.page),
            asset_time: time(app, |n| assets[n as usize % assets.len()].clone()),
            costly_time,
            crawler_rate: if self.flood == Flood::Scraper { RENDER } else { CRAWL } / costly_time,
            api_clients: 0,
            ..Model::default()
        };
        (Log::parse(self.log(&assets).as_bytes()).unwrap(), model)
    }

    fn log(&self, assets: &[String]) -> String {
        let mut log = String::new();
        for (visitor, click) in (0..VISITORS).flat_map(|it| (0..VISIT_PAGES).map(move |n| (it, n)))
        {
            let (page, at) = ((self.page)(visitor + 7 * click), (visitor + click) * PAUSE);
            let referer = format!("http://site.example{page}");
            let assets = assets.iter().filter(|_| click == 0).map(|path| (path, &*referer));
            for (path, referer) in [(&page, "-")].into_iter().chain(assets) {
                let time = format!("01/Jan/2026:00:{:02}:{:02} +0000", at / 60, at % 60);
                let request = format!(r#""GET {path} HTTP/1.1" 200 1 "{referer}" "Mozilla/5.0""#);
                writeln!(log, "192.0.2.{visitor} - - [{time}] {request}").unwrap();
            }
        }
        log
    }
}
