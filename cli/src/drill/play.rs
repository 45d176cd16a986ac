//! Sends a scenario's requests on schedule, however slowly they are answered.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::header::SET_COOKIE;
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Empty};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};
use weir_drill::{Attack, Fate, Jar, Role, Scenario, Schedule, Score, Shot, Site, Summary};
use weir_limiter::caller::{PASS_NAME, solve};

use super::slow;
use crate::target::{self, Client};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A phone's time to solve a challenge.
const SOLVING: Duration = Duration::from_secs(1);
/// The regulars' latest requests that an abort is judged by: a second's worth, and at least this.
const FEWEST_WATCHED: usize = 20;
const MAX_PAGE_BYTES: usize = 16 << 10;
/// Seconds that the drill may lag behind its schedule before its figures are in doubt.
pub(super) const TOLERABLE_LAG: f64 = 0.25;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Result {
    pub scenario: Scenario,
    #[serde(flatten)]
    pub summary: Summary,
    /// Seconds from the start.
    pub aborted_at: Option<f64>,
    /// The furthest that sending fell behind.
    pub lag_seconds: f64,
}

impl Result {
    /// If so, the figures tell of the machine that sent the load, and not only of the target.
    pub fn fell_behind(&self) -> bool {
        self.lag_seconds > TOLERABLE_LAG
    }
}

struct Stage {
    site: Site,
    calm: f64,
    timeout: Duration,
    start: Instant,
    watched: usize,
    /// Real users have connections of their own, so that they never wait for a bot's.
    sides: [(Client, Arc<Semaphore>); 2],
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    score: Score,
    jars: HashMap<usize, Jar>,
    solving: HashSet<usize>,
    latest: VecDeque<bool>,
}

/// Checks that a page is served, before it is asked for thousands of times.
pub(super) async fn probe(page: &Uri) -> anyhow::Result<()> {
    let answer = timeout(
        PROBE_TIMEOUT,
        target::client().request(http::Request::get(page).body(Empty::new())?),
    )
    .await;
    let status = answer.context("no answer")??.status();
    ensure!(
        status.is_success() || status == StatusCode::TOO_MANY_REQUESTS,
        "the answer is {status}, and must be a 2xx"
    );
    Ok(())
}

impl Stage {
    /// The status, and the start of the body.
    async fn fetch(&self, shot: &Shot, client: &Client) -> Option<(StatusCode, Vec<u8>)> {
        let request = shot.request(&self.site, self.notes.lock().jars.get(&shot.actor));
        let (head, mut body) =
            client.request(request.map(|()| Empty::<Bytes>::new())).await.ok()?.into_parts();
        for line in head.headers.get_all(SET_COOKIE).iter().filter(|_| shot.keeps_cookies) {
            self.notes
                .lock()
                .jars
                .entry(shot.actor)
                .or_default()
                .keep(line.to_str().unwrap_or_default());
        }
        let mut page = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.ok()?;
            if shot.role != Role::Attacker && page.len() < MAX_PAGE_BYTES {
                page.extend(frame.data_ref().into_iter().flatten());
            }
        }
        Some((head.status, page))
    }

    async fn fire(&self, shot: Shot, client: &Client) {
        let answer = timeout(self.timeout, self.fetch(&shot, client)).await.ok().flatten();
        self.note(
            &shot,
            match answer.as_ref().map(|(status, _)| status.as_u16()) {
                Some(200..300) => Fate::Served(self.start.elapsed().as_secs_f64() - shot.at),
                Some(403 | 429 | 503) => Fate::Refused,
                _ => Fate::Failed,
            },
        );
        if let Some((StatusCode::TOO_MANY_REQUESTS, page)) = answer.filter(|_| shot.keeps_cookies) {
            self.take_challenge(shot.actor, &String::from_utf8_lossy(&page)).await;
        }
    }

    async fn take_challenge(&self, actor: usize, page: &str) -> Option<()> {
        let puzzle = page.split_once("data-puzzle=\"")?.1.split('"').next()?.to_string();
        self.notes.lock().solving.insert(actor).then_some(())?;
        let solved_at = Instant::now() + SOLVING;
        let pass = spawn_blocking(move || solve(&puzzle)).await.ok()??;
        sleep_until(solved_at).await;
        self.notes.lock().jars.entry(actor).or_default().keep(&format!("{PASS_NAME}={pass}"));
        Some(())
    }

    fn note(&self, shot: &Shot, fate: Fate) {
        let mut notes = self.notes.lock();
        notes.score.note(shot, self.calm, fate);
        if shot.role == Role::Regular {
            if notes.latest.len() == self.watched {
                notes.latest.pop_front();
            }
            notes.latest.push_back(fate.is_good());
        }
    }

    fn regulars_suffer(&self, least_percent: f64) -> bool {
        let latest = &self.notes.lock().latest;
        let served = latest.iter().filter(|is_good| **is_good).count();
        latest.len() == self.watched
            && (served as f64) < latest.len() as f64 * least_percent / 100.0
    }
}

/// Aborts when under `least_percent` of the regulars' latest requests were served in time.
pub async fn play(scenario: &Scenario, site: &Site, least_percent: f64) -> Result {
    weir_sidecar::raise_open_file_limit();
    let schedule = Schedule::new(scenario);
    let stage = Arc::new(Stage {
        site: site.clone(),
        calm: scenario.calm,
        timeout: Duration::from_secs_f64(scenario.timeout),
        start: Instant::now(),
        watched: ((f64::from(scenario.regulars) * scenario.user_rate) as usize).max(FEWEST_WATCHED),
        sides: [(); 2].map(|()| (target::client(), Arc::new(Semaphore::new(scenario.max_open)))),
        notes: Mutex::default(),
    });
    let at = |seconds: f64| stage.start + Duration::from_secs_f64(seconds);
    let (mut requests, mut slow_clients) = (JoinSet::new(), JoinSet::new());
    if scenario.attack == Some(Attack::Slow) {
        slow::start(&mut slow_clients, site, at(scenario.calm), at(scenario.end()));
    }
    let (mut aborted_at, mut lag_seconds) = (None, 0.0_f64);
    for shot in schedule {
        if at(shot.at) > Instant::now() {
            sleep_until(at(shot.at)).await;
        } else {
            tokio::task::consume_budget().await;
        }
        lag_seconds = lag_seconds.max(at(shot.at).elapsed().as_secs_f64());
        if shot.role == Role::Regular && stage.regulars_suffer(least_percent) {
            aborted_at = Some(shot.at);
            break;
        }
        while requests.try_join_next().is_some() {}
        let side = usize::from(shot.role == Role::Attacker);
        match stage.sides[side].1.clone().try_acquire_owned() {
            Ok(place) => {
                let stage = stage.clone();
                requests.spawn(async move {
                    stage.fire(shot, &stage.sides[side].0).await;
                    drop(place);
                });
            }
            Err(_) if shot.role == Role::Attacker => {}
            Err(_) => stage.note(&shot, Fate::Failed),
        }
    }
    drop(slow_clients);
    requests.join_all().await;
    let summary = stage.notes.lock().score.summary();
    Result { scenario: scenario.clone(), summary, aborted_at, lag_seconds }
}
