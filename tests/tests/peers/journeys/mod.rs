//! Forms, Back, service workers and the line: Chromium and Firefox, over HTTPS, through Traefik to two pods.

mod crowd;
mod site;

use weir_tests::{check, eventually};

use self::crowd::Crowd;
use self::site::Site;
use crate::ROOMY;
use crate::browser::FULL;
use crate::tab::{Browser, Tab};

/// The browsers ask for German.
const WAITING: &str = "Diese Seite versucht es von selbst erneut";

struct Stage {
    tab: Tab,
    site: Site,
}

impl Stage {
    fn open(&mut self, host: &str, path: &str, text: &str) -> String {
        self.tab.visit(&self.site.url(host, path));
        self.tab.shows(text)
    }

    fn send_form(&mut self, action: &str) {
        self.tab.run(&format!(
            "(document.forms[0].text.value = 'my-words', document.forms[0].action = '{action}', document.forms[0].submit())"
        ));
    }

    fn a_refused_form_is_sent_again_by_a_reload(&mut self) {
        self.open("shop", "/edit", "Form");
        self.site.apply(FULL);
        self.send_form("/save");
        let page = self.tab.shows("Ihr Formular wurde nicht gesendet");
        assert!(page.contains("Laden Sie sie neu") && !page.contains("my-words"), "{page}");
        self.site.apply(ROOMY);
        self.tab.reload();
        self.tab.shows("The app got POST /save text=my-words");
    }

    fn back_leaves_the_waiting_page(&mut self, fragment: &str) {
        self.open("bank", "/before", "The app got GET /before");
        self.site.apply(FULL);
        self.tab.run(&format!(
            "location.assign('{}')",
            self.site.url("shop", &format!("/slow{fragment}"))
        ));
        // Two reloads have then each come after more than a second.
        eventually("the seventh waiting page", || {
            let refresh = self.tab.run("document.querySelector('meta[http-equiv]').content");
            check(refresh.starts_with("8;"), refresh)
        });
        assert_eq!(self.tab.run("location.hash"), fragment);
        self.tab.run("history.back()");
        let page = self.tab.shows("The app got");
        assert!(page.contains("GET /before"), "{page}");
        self.site.apply(ROOMY);
    }

    fn a_service_worker_gets_the_waiting_page(&mut self) {
        self.open("shop", "/app/", "The app got");
        self.tab.run("navigator.serviceWorker.register('worker.js').then(() => navigator.serviceWorker.ready)");
        self.site.apply(FULL);
        self.open("shop", "/app/orders", WAITING);
        self.site.apply(ROOMY);
        self.tab.shows("The app got GET /app/orders");
        assert_eq!(self.tab.run("navigator.serviceWorker.controller !== null"), "true");
    }

    fn a_solution_serves_the_whole_site(&mut self) {
        let always =
            "challenge: {when: Always, validFor: 10s}, response: {cookieDomain: forge.localhost}";
        self.site.apply(&format!("{ROOMY}, {always}"));
        self.open("forge", "/first", "The app got GET /first");
        let status = |url: &str, options: &str| {
            format!("fetch('{url}', {{{options}}}).then((it) => it.status)")
        };
        assert_eq!(self.tab.run(&status("/site.webmanifest", "credentials: 'omit'")), "200");
        assert_eq!(self.tab.run(&status("/data", "credentials: 'omit'")), "429");
        // It is used for longer than it was valid for.
        let calls = "(async () => { for (const end = Date.now() + 11000; Date.now() < end;) { \
            if (!(await fetch('/data')).ok) return false; await new Promise((go) => setTimeout(go, 500)) } return true })()";
        assert_eq!(self.tab.run(calls), "true");

        self.site.apply(&format!("{ROOMY}, {}", always.replace("10s", "1h")));
        self.open("forge", "/second", "The app got GET /second");
        self.open("bank", "/edit", "Form");
        self.send_form(&self.site.url("static.forge", "/back"));
        self.tab.shows("The app got POST /back text=my-words");
    }

    fn a_crowd_has_a_line(&mut self) {
        const EACH_POD: usize = 60;
        self.site.apply("leakyBucket: {rate: 30/min, maxWait: 1s}");
        let crowd = Crowd::gather(EACH_POD, &self.site.sidecars.each_ref().map(|it| it.address));
        // A browser that came with the crowd's first could be let in with no line.
        self.site.await_line();
        self.tab.visit(&self.site.url("sale", "/tickets#row-7"));
        let number = eventually("a place", || {
            let script =
                "document.cookie.includes('weir-pass') && document.querySelector('dd').innerText";
            self.tab
                .run(script)
                .parse::<usize>()
                .map_err(|_| self.tab.run("document.body.innerText"))
        });
        // A pod with no operator knows of its own visitors only.
        assert!((EACH_POD / 4..=2 * EACH_POD).contains(&number), "{number}");
        let page = self.tab.shows("Sie sind in der Warteschlange");
        assert!(page.contains("Geschätzte Wartezeit"), "{page}");
        drop(crowd);
        self.site.apply(ROOMY);
        let page = self.tab.shows("The app got GET /tickets");
        assert!(page.contains("/tickets#row-7"), "{page}");
    }
}

fn finishes_what_it_came_for(browser: Browser) {
    let profile = tempfile::tempdir().unwrap();
    let _process = browser.open("about:blank", true, &profile);
    let mut stage = Stage { site: Site::start(), tab: browser.tab(&profile) };
    stage.a_refused_form_is_sent_again_by_a_reload();
    ["", "#part"].into_iter().for_each(|fragment| stage.back_leaves_the_waiting_page(fragment));
    stage.a_service_worker_gets_the_waiting_page();
    stage.a_solution_serves_the_whole_site();
    stage.a_crowd_has_a_line();
}

/// They wait more than they work, so they run side by side.
#[test]
fn chromium_and_firefox_finish_what_they_came_for() {
    std::thread::scope(|scope| {
        for browser in [Browser::Chromium, Browser::Firefox] {
            let thread = std::thread::Builder::new().name(format!("{browser:?}"));
            thread.spawn_scoped(scope, move || finishes_what_it_came_for(browser)).unwrap();
        }
    });
}
