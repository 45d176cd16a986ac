//! One script, in simulated time.

use std::net::{IpAddr, Ipv4Addr};

use http::Request;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::connections::{Connection, Pools};
use super::{Case, Fate, Planned, Played, Script};
use crate::services::Service;
use crate::sim::{Agenda, Call, End, Ended, PolicyError, World};
use crate::table::Comparison;

/// An HPA's default period in seconds, and the most pods that this one may ask for.
const SCALE_EVERY: f64 = 15.0;
const MOST_PODS: usize = 12;

#[derive(Clone, Copy)]
struct Try {
    call: usize,
    retries: u8,
}

enum Step {
    /// The script's next call.
    Call(usize),
    Retry(Try),
    Stall,
    Grow(usize),
    Scale(f64),
}

struct Run<'a> {
    script: &'a Script,
    world: World<(Try, Connection)>,
    agenda: Agenda<Step>,
    pools: Pools,
    random: SmallRng,
    open: u64,
    played: Played,
}

/// With no Weir, there is no HPA either.
pub fn play(script: &Script, has_weir: bool) -> Result<Played, PolicyError> {
    let service = &script.service;
    let random = |stream: u64| SmallRng::seed_from_u64(service.seed << 2 | stream);
    let spec = has_weir.then_some(&script.spec);
    let mut run = Run {
        script,
        world: World::new(service.app, service.pods, spec, service.seed)?,
        agenda: Agenda::default(),
        pools: Pools::new(script.connections, random(1)),
        random: random(2),
        open: 0,
        played: Played { fates: vec![Fate::default(); script.calls.len()], ..Played::default() },
    };
    run.plan_call(0);
    run.agenda.add(script.begins, Step::Stall);
    if let Some(pods) = script.grows_to {
        run.agenda.add(script.settled, Step::Grow(pods));
    }
    if let Some(target) = script.target {
        run.agenda.add(SCALE_EVERY, Step::Scale(target));
    }
    run.play()
}

pub fn compare(service: &Service, case: Case) -> Result<Comparison, PolicyError> {
    let script = case.script(service);
    let direct = script.figures(&play(&script, false)?);
    let weir = script.figures(&play(&script, true)?);
    Ok(Comparison { case: case.name(), seed: service.seed, direct, weir })
}

impl Run<'_> {
    fn plan_call(&mut self, index: usize) {
        if let Some(call) = self.script.calls.get(index) {
            self.agenda.add(call.at, Step::Call(index));
        }
    }

    fn play(mut self) -> Result<Played, PolicyError> {
        while self.open > 0 || self.agenda.len() > 0 {
            let due = self.agenda.next_due();
            if let Some(ended) = self.world.next_end(due.min(self.world.now() + 1.0)) {
                self.hear(ended);
            } else if self.world.now() >= due
                && let Some(step) = self.agenda.pop()
            {
                self.take(step)?;
            }
        }
        let now = self.world.moment();
        let pod = self.world.pods.values().next();
        self.played.workers = pod.and_then(|pod| pod.gate.counts(now).learned_concurrency);
        self.world.pods.values().for_each(|pod| self.played.harm += pod.gate.harm().total());
        Ok(self.played)
    }

    fn take(&mut self, step: Step) -> Result<(), PolicyError> {
        match step {
            Step::Call(call) => {
                self.send(Try { call, retries: 0 });
                self.plan_call(call + 1);
            }
            Step::Retry(again) => self.send(again),
            Step::Stall => self.world.pause(self.script.stall),
            Step::Grow(pods) => self.world.scale_to(pods)?,
            Step::Scale(target) => {
                let pods = self.world.pods.len();
                let wanted = (self.world.operator.demand_pods().unwrap_or(0.0) / target).ceil();
                // An HPA's default step.
                let most = (2 * pods).max(pods + 4).min(MOST_PODS);
                self.world.scale_to((wanted as usize).clamp(pods, most))?;
                if self.world.now() < self.script.ends {
                    self.agenda.add(self.world.now() + SCALE_EVERY, step);
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, this: Try) {
        let planned = &self.script.calls[this.call];
        let mut request = Request::get(planned.path).header("user-agent", "client");
        for (name, value) in planned.headers() {
            request = request.header(name, value);
        }
        let head = request.body(()).unwrap_or_default().into_parts().0;
        let peer = IpAddr::from(Ipv4Addr::from_bits(0x0a01_0001 + planned.caller));
        let connection = self.pools.take(planned.caller, &self.world);
        let call = Call::new(head, peer, planned.job, (this, connection));
        self.open += 1;
        self.world.send_to(connection.pod, Call { timeout: Some(planned.timeout), ..call });
    }

    fn hear(&mut self, ended: Ended<(Try, Connection)>) {
        let Ended { tag: (this, connection), sent, forwarded, end, .. } = ended;
        let now = self.world.now();
        let planned = &self.script.calls[this.call];
        let fate = &mut self.played.fates[this.call];
        self.open -= 1;
        fate.answered_at = end.is_served().then_some(now);
        fate.is_refused = matches!(end, End::Refused(..));
        fate.waited = forwarded.map(|at| at - sent);
        if let Some(at) = forwarded {
            let is_cancelled = self.script.service.app.cancels && !end.is_served();
            let work = if is_cancelled { planned.job.work.min(now - at) } else { planned.job.work };
            fate.work += work;
            fate.held += now - at;
            fate.late_work += if end.is_served() { 0.0 } else { work };
        }
        if !matches!(end, End::TimedOut) {
            let is_closed = self.pools.give_back(planned.caller, connection, &self.world);
            self.played.closed += u64::from(is_closed && now >= self.script.settled);
        }
        if !end.is_served() && this.retries < planned.retries {
            let wait = Planned::backoff(this.retries, self.random.random());
            self.agenda.add(now + wait, Step::Retry(Try { retries: this.retries + 1, ..this }));
        }
    }
}
