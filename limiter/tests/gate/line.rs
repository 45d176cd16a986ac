//! The line: who has a place in it, and what a place is good for.

use weir_limiter::caller::{Page, solve};
use weir_limiter::plan::{Challenge, When};
use weir_limiter::{Moment, PlaceInLine, Plan};

use crate::rig::{START, head, seconds};
use crate::site::*;

/// Pages a second: that the app can serve, and that the crowd asks for.
const Q: f64 = 10.0;
const ARRIVALS: f64 = 25.0;

/// One with no script, which wants one page.
#[derive(Clone)]
struct Browser {
    client: u32,
    cookie: String,
    target: String,
    came: Moment,
    /// `None` once it has stopped.
    due: Option<Moment>,
    asking: Option<usize>,
    got_in: Option<Moment>,
    shown: Vec<(Moment, Page, Option<PlaceInLine>)>,
}

impl Browser {
    fn place(&self) -> Option<PlaceInLine> {
        self.shown.last()?.2
    }

    fn step(&mut self, site: &mut Site) {
        if self.due.take_if(|due| *due <= site.now).is_some() {
            self.asking = Some(site.send(page(&self.target, &self.cookie), self.client));
        }
        let Some(index) = self.asking.take_if(|index| site.got[*index].is_some()) else { return };
        let got = site.got[index].clone().unwrap();
        self.cookie = got.cookie().unwrap_or(self.cookie.clone());
        let path = self.target.split('?').next().unwrap().to_string();
        match got.page() {
            Some(ref page @ Page::Waiting { seconds: wait, ref url, ref stylesheet, .. }) => {
                let style = head(&format!("/{stylesheet}"), &[("cookie", &self.cookie)]);
                self.cookie = site.get(style, self.client).cookie().unwrap_or(self.cookie.clone());
                self.shown.push((site.now, page.clone(), site.places.get(&index).copied()));
                (self.target, self.due) =
                    (format!("{path}{url}"), Some(site.now + seconds(wait.into())));
            }
            Some(Page::Redirect { .. }) => (self.target, self.due) = (path, Some(site.now)),
            _ => self.got_in = got.is_served().then_some(site.now),
        }
    }
}

struct Crowd {
    site: Site,
    browsers: Vec<Browser>,
}

impl Crowd {
    /// It has been coming for 20 s.
    fn new(when: Option<When>, pod: u8) -> Self {
        Self::after(10.0, when, pod)
    }

    fn after(calm: f64, when: Option<When>, pod: u8) -> Self {
        let plan = Plan { challenge: Challenge { when, ..Challenge::default() }, ..capacity(Q) };
        let mut crowd = Self { site: Site::new(plan, 2, 2.0 / Q, pod), browsers: Vec::new() };
        for client in 1..40 {
            crowd.site.get(page("/", ""), 1 << 18 | client);
        }
        crowd.site.wait_until(START + seconds(calm));
        crowd.play(20.0);
        crowd
    }

    /// Returns its index.
    fn join(&mut self, cookie: &str, target: &str) -> usize {
        let (now, client) = (self.site.now, self.browsers.len() as u32 + 1);
        let (cookie, target) = (cookie.into(), target.into());
        let (asking, got_in, shown) = Default::default();
        let due = Some(now);
        self.browsers.push(Browser {
            client,
            cookie,
            target,
            came: now,
            due,
            asking,
            got_in,
            shown,
        });
        self.browsers.len() - 1
    }

    fn play(&mut self, duration: f64) {
        for _ in 0..(duration * ARRIVALS) as usize {
            self.join("", "/");
            let is_waiting = |it: &&mut Browser| it.due.is_some() || it.asking.is_some();
            self.browsers.iter_mut().filter(is_waiting).for_each(|it| it.step(&mut self.site));
            self.site.wait(1.0 / ARRIVALS);
        }
    }

    /// One who has come now, and has been told of their place.
    fn join_line(&mut self) -> usize {
        let index = self.join("", "/");
        self.play(2.5);
        assert!(self.browsers[index].place().is_some_and(|place| place.number > 100));
        index
    }

    /// It has left, with its cookie and the URL that it would have asked for.
    fn take_out(&mut self, index: usize) -> (String, String) {
        let browser = &mut self.browsers[index];
        browser.due = None;
        (browser.cookie.clone(), browser.target.clone())
    }

    /// What a browser is told that comes with these.
    fn place_of(&mut self, cookie: &str, target: &str) -> u32 {
        let index = self.join(cookie, target);
        self.play(2.5);
        self.browsers[index].place().map_or(0, |place| place.number)
    }
}

#[test]
fn a_wait_of_minutes_goes_on_by_itself_reloads_slowly_and_ends_about_when_it_was_said_to() {
    let mut crowd = Crowd::new(None, 1);
    crowd.play(120.0);
    let index = crowd.join_line();
    crowd.play(280.0);
    let Browser { came, got_in, shown, .. } = &crowd.browsers[index];
    let wait = got_in.unwrap().seconds_since(*came);
    assert!(wait > 120.0 && (10..30).contains(&shown.len()), "{} in {wait} s", shown.len());
    let places = Vec::from_iter(shown.iter().filter_map(|(at, _, place)| Some((*at, (*place)?))));
    assert!(places.is_sorted_by(|a, b| a.1.number + 20 >= b.1.number), "{places:?}");
    for (at, place) in places.iter().filter(|(_, place)| place.seconds > 20) {
        let left = got_in.unwrap().seconds_since(*at);
        assert!(
            (f64::from(place.seconds) - left).abs() < left / 3.0,
            "{place:?} with {left} s left"
        );
    }
    let is_passed = |it: &Browser| it.got_in.is_some_and(|at| at < got_in.unwrap());
    assert!(!crowd.browsers.iter().any(|it| it.came > *came + seconds(5.0) && is_passed(it)));
}

#[test]
fn a_copied_place_admits_at_most_one_visitor_on_each_pod() {
    // Many copies use up the visit's allowance before its first page.
    for (count, admitted) in [(3, 1), (50, 0)] {
        let mut pods = [1, 2].map(|pod| Crowd::new(None, pod));
        let index = pods[0].join_line();
        pods[1].play(2.5);
        let (cookie, target) = pods[0].take_out(index);
        for crowd in &mut pods {
            let copies = Vec::from_iter((0..count).map(|_| crowd.join(&cookie, &target)));
            crowd.play(100.0);
            let got_in = copies.iter().filter(|copy| crowd.browsers[**copy].got_in.is_some());
            assert_eq!(got_in.count(), admitted, "of {count}");
        }
    }
}

#[test]
fn a_place_cannot_be_forged_and_lapses_when_its_page_stops_reloading() {
    let mut crowd = Crowd::new(None, 1);
    crowd.play(60.0);
    let [kept, lapsed] = [(); 2].map(|()| crowd.join_line()).map(|index| crowd.take_out(index));
    crowd.play(60.0);
    let last = crowd.place_of("", "/");
    // Its time of arrival is in these characters.
    let mut forged = kept.0.clone().into_bytes();
    forged[29] = if forged[29] == b'A' { b'B' } else { b'A' };
    assert!(crowd.place_of(str::from_utf8(&forged).unwrap(), &kept.1) >= last);
    assert!((1..last / 2).contains(&crowd.place_of(&kept.0, &kept.1)));
    crowd.play(60.0);
    assert!(crowd.place_of(&lapsed.0, &lapsed.1) >= last);
}

#[test]
fn a_visit_passes_the_line_on_any_pod_for_30_minutes_after_its_last_page() {
    let mut crowd = Crowd::new(None, 1);
    let index = crowd.join_line();
    crowd.play(60.0);
    let Browser { cookie, got_in, .. } = &crowd.browsers[index];
    for (minutes, is_served) in [(29.0, true), (31.0, false)] {
        let calm = got_in.unwrap().seconds_since(START) + 60.0 * minutes - 20.0;
        let mut later = Crowd::after(calm, None, 2);
        let got = later.site.get(page("/", cookie), 1 << 17);
        assert_eq!(got.is_served(), is_served, "after {minutes} minutes: {got:?}");
    }
}

#[test]
fn a_quiet_page_gets_past_a_line_of_browsers_only_if_those_never_ask_for_a_second() {
    for (are_people, is_served) in [(false, true), (true, false)] {
        let mut crowd = Crowd::new(None, 1);
        let mut index = 0;
        for round in 0..12 {
            if round == 10 {
                index = crowd.join("", "/about");
            }
            let since = crowd.site.now;
            crowd.play(2.0);
            let inside = crowd.browsers.iter().filter(|it| it.got_in > Some(since) && are_people);
            for Browser { cookie, client, .. } in inside {
                crowd.site.send(page("/next", cookie), *client);
            }
        }
        assert_eq!(crowd.browsers[index].got_in.is_some(), is_served);
    }
}

#[test]
fn bots_that_keep_no_cookie_take_no_place() {
    let [alone, beside] = [0.0, 500.0].map(|flood| {
        let mut crowd = Crowd::new(None, 1);
        crowd.site.flood = flood;
        crowd.play(30.0);
        f64::from(crowd.place_of("", "/"))
    });
    assert!((0.9..1.1).contains(&(beside / alone)), "{beside} against {alone}");
}

#[test]
fn a_full_line_offers_the_puzzle_unless_the_policy_forbids_it_and_a_solution_goes_first() {
    let offer = |when| {
        let mut crowd = Crowd::new(when, 1);
        let index = crowd.join_line();
        let Some((_, Page::Waiting { puzzle, .. }, _)) =
            crowd.browsers[index].shown.last().cloned()
        else {
            panic!()
        };
        (crowd.take_out(index), puzzle, crowd)
    };
    assert_eq!(offer(Some(When::Never)).1, None);
    let ((cookie, target), puzzle, mut crowd) = offer(None);
    let cookie = format!("{cookie}; weir-pass={}", solve(&puzzle.unwrap().text).unwrap());
    let got = crowd.site.get(page(&target, &cookie), 1 << 17).page();
    assert!(matches!(got, Some(Page::Redirect { .. })), "{got:?}");
}

#[test]
fn a_scripts_call_is_told_its_place_too_and_gets_the_cookie_that_keeps_it() {
    let mut crowd = Crowd::new(None, 1);
    let call = |cookie: &str| head("/", &[("sec-fetch-mode", "cors"), ("cookie", cookie)]);
    // So many make a flood of their kind.
    let mut last = 0;
    for client in 0..200 {
        last = crowd.site.send(call(""), 1 << 17 | client);
        crowd.play(1.0 / ARRIVALS);
    }
    crowd.play(1.0);
    assert!(crowd.site.places[&last].number > 100);
    assert!(crowd.site.got[last].as_ref().unwrap().cookie().is_some());
}

#[test]
fn the_line_goes_when_the_crowd_has() {
    let mut crowd = Crowd::new(None, 1);
    assert!(crowd.site.gate.is_under_pressure(crowd.site.now));
    crowd.site.wait(45.0);
    crowd.site.get(page("/", ""), 1 << 17);
    crowd.site.wait(10.0);
    assert!(crowd.site.get(page("/", ""), 1 << 17 | 1).is_served());
    assert!(!crowd.site.gate.is_under_pressure(crowd.site.now));
}
