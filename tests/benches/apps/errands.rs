//! What newcomers come to do in the flood: edit the wiki, or clone from the forge.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use regex::Regex;
use weir_tests::cluster::output;

use crate::browser::{Browser, PATIENCE};

/// Seconds between two newcomers, from so long after the flood has begun.
const GAP: u32 = 4;
const FIRST: u32 = 5;

#[derive(Clone, Copy)]
pub(crate) enum Errand {
    Edit,
    Clone,
}

/// Of all that came: those that finished, and the forms that were sent and that the app took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) came: u32,
    pub(crate) finished: u32,
    pub(crate) sent: u32,
    pub(crate) taken: u32,
}

struct Newcomer<'a> {
    site: SocketAddr,
    number: u32,
    assets: &'a [String],
    typing: Duration,
    tally: Tally,
}

/// The form's hidden fields, and then `own`.
fn fields<'a>(page: &'a str, own: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let hidden = Regex::new(r#"<input[^>]*type=.hidden[^>]*>"#).unwrap();
    let [name, value] =
        ["name", "value"].map(|it| Regex::new(&format!(r#" {it}=["']([^"']*)"#)).unwrap());
    let part = |regex: &Regex, tag: &'a str| Some(regex.captures(tag)?.get(1)?.as_str());
    let found = hidden
        .find_iter(page)
        .filter_map(|tag| Some((part(&name, tag.as_str())?, part(&value, tag.as_str())?)));
    // The search box has a title of its own.
    found.filter(|(name, _)| *name != "title").chain(own.iter().copied()).collect()
}

impl Newcomer<'_> {
    fn address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(0xc612_0001 + self.number)
    }

    fn send(
        &mut self,
        browser: &mut Browser,
        target: &str,
        form: &[(&str, &str)],
    ) -> Option<String> {
        self.tally.sent += 1;
        let next = browser.send(target, form)?;
        self.tally.taken += 1;
        browser.open(&next)
    }

    fn edit(&mut self) -> Option<()> {
        let browser = &mut Browser::new(self.site, self.address(), self.assets);
        let login = "/index.php?title=Special:UserLogin";
        let page = browser.open(login)?;
        std::thread::sleep(Duration::from_secs(5));
        let password = std::fs::read_to_string("/var/cache/weir-apps/mediawiki/password").unwrap();
        self.send(
            browser,
            login,
            &fields(&page, &[("wpName", "Admin"), ("wpPassword", password.trim())]),
        )?;
        std::thread::sleep(Duration::from_secs(3));
        let (title, words) = (
            format!("/index.php?title=Note_{}", self.number),
            format!("Words {:x}", rand::random::<u64>()),
        );
        let page = browser.open(&format!("{title}&action=edit"))?;
        std::thread::sleep(self.typing);
        let saved = self.send(
            browser,
            &format!("{title}&action=submit"),
            &fields(&page, &[("wpTextbox1", &words), ("wpSave", "1")]),
        )?;
        saved.contains(&words).then_some(())
    }

    fn clone_repository(&self) -> Option<()> {
        let (folder, mut git) = (tempfile::tempdir().unwrap(), Command::new("timeout"));
        git.args([&PATIENCE.as_secs().to_string(), "git", "-c"]).env("no_proxy", "*");
        git.arg(format!("http.extraHeader=X-Forwarded-For: {}", self.address()));
        git.args([
            "clone",
            "-q",
            "--bare",
            "--depth=1",
            &format!("http://{}/weir/weir.git", self.site),
        ]);
        output(git.arg(folder.path()), "").ok().map(drop)
    }
}

impl Errand {
    /// Call it as a flood of so many seconds begins. Each editor types for as long as that leaves time for.
    pub(crate) fn run(self, site: SocketAddr, assets: &[String], seconds: u32) -> Tally {
        let last = match self {
            Self::Edit => seconds / 2,
            Self::Clone => seconds,
        };
        let come = |at: u32| {
            std::thread::sleep(Duration::from_secs(at.into()));
            let typing =
                Duration::from_secs(rand::random_range(5..(seconds - at).max(26) - 20).into());
            let mut it = Newcomer { site, number: at, assets, typing, tally: Tally::default() };
            let finished = match self {
                Self::Edit => it.edit(),
                Self::Clone => it.clone_repository(),
            };
            Tally { came: 1, finished: finished.is_some().into(), ..it.tally }
        };
        std::thread::scope(|scope| {
            let all = Vec::from_iter(
                (FIRST..last).step_by(GAP as usize).map(|at| scope.spawn(move || come(at))),
            );
            all.into_iter().map(|it| it.join().unwrap()).fold(Tally::default(), |sum, it| Tally {
                came: sum.came + it.came,
                finished: sum.finished + it.finished,
                sent: sum.sent + it.sent,
                taken: sum.taken + it.taken,
            })
        })
    }
}

impl Tally {
    pub(crate) fn is_enough(&self) -> bool {
        100 * self.taken >= 99 * self.sent && 100 * self.finished >= 95 * self.came
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} of {} finished", self.finished, self.came)?;
        if self.sent > 0 { write!(f, ", {} of {} forms", self.taken, self.sent) } else { Ok(()) }
    }
}
