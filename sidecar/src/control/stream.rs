//! A sidecar in a pod: plans come down the control stream, and reports go up.
//!
//! Losing the operator costs nothing but retunes. The plan stays, and is cached for a restart.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use tracing::{error, info, warn};
use weir_limiter::fleet::Shares;
use weir_limiter::{Plan, Tuning};
use weir_protocol::{FromSidecar, Hello, Push, SigningKey, ToSidecar, VERSION, decode_plan, wire};

use super::peers::Peers;
use super::{Connector, cache};
use crate::OperatorLink;
use crate::admission::Admission;
use crate::load::Sampler;
use crate::server::Server;

const ATTACH_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// With nobody to lift it, a cut would outlive its cause.
const TUNING_LIFETIME: Duration = Duration::from_secs(60);
/// Messages that can wait for a slow operator before the stream is given up.
const OUTBOX: usize = 256;
/// Clients in a briefing, whatever the operator asks for. With its sessions, that fits the outbox.
const MAX_BRIEFING: u32 = 1 << 15;

pub(super) struct StreamControl {
    link: OperatorLink,
    connector: Connector,
    admission: Arc<Admission>,
    sampler: Sampler,
    server: Arc<Server>,
}

type Outbox = mpsc::Sender<wire::FromSidecar>;

fn send(outbox: &Outbox, message: FromSidecar) -> Result<()> {
    outbox.try_send(message.into_wire()).map_err(|_| anyhow!("the operator is not reading"))
}

fn brief(status: tonic::Status) -> anyhow::Error {
    anyhow!("{:?}: {}", status.code(), status.message())
}

/// Between half and all of `delay`, so that a fleet does not return all at once.
fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 2.0)
}

/// It trusts the CA that the pod was created with, and the latest that the operator has sent.
fn connector(link: &OperatorLink, later_ca: &str) -> Result<Connector> {
    let mut operator = link.operator.clone();
    operator.ca = format!("{}\n{later_ca}", operator.ca);
    Connector::new(&operator)
}

impl StreamControl {
    pub(super) fn new(
        link: OperatorLink,
        admission: Arc<Admission>,
        sampler: Sampler,
        server: Arc<Server>,
    ) -> Result<Self> {
        let later_ca = std::fs::read_to_string(link.cache_file.with_extension("ca"));
        let connector =
            connector(&link, &later_ca.unwrap_or_default()).or_else(|_| connector(&link, ""))?;
        let control = Self { link, connector, admission, sampler, server };
        if let Ok(key) = std::fs::read_to_string(control.link.cache_file.with_extension("key")) {
            control.admission.set_signing_key(SigningKey(key));
        }
        let cached = std::fs::read_to_string(&control.link.cache_file).ok();
        match cached.map(|plan| control.install(Some(&plan), Tuning::NONE)) {
            Some(Ok(())) => return Ok(control),
            Some(Err(error)) => warn!(%error, "ignoring the cached plan"),
            None => {}
        }
        control
            .admission
            .install(control.in_this_pod(control.link.starting_plan.clone()), Tuning::NONE)?;
        Ok(control)
    }

    pub(super) async fn run(mut self) {
        let mut leader = None;
        let mut retry = FIRST_RETRY;
        let mut last_attached = Instant::now();
        let mut last_complaint = String::new();
        loop {
            let was_redirected = leader.is_some();
            let address = leader.take().unwrap_or_else(|| self.link.operator.address.clone());
            let ended = self.attend(&address).await;
            if self.sampler.stats.is_attached.swap(false, Relaxed) {
                (retry, last_attached) = (FIRST_RETRY, Instant::now());
                last_complaint.clear();
                *self.sampler.stats.app_cpu.lock() = None;
            }
            match ended.map_err(|error| format!("{error:#}")) {
                Ok(address) if !was_redirected => leader = Some(address),
                Err(complaint) if complaint != last_complaint => {
                    warn!(address, error = complaint, "no operator; the plan stays in force");
                    last_complaint = complaint;
                }
                _ => {}
            }
            self.keep_to_shares(last_attached.elapsed() > TUNING_LIFETIME);
            if last_attached.elapsed() > TUNING_LIFETIME
                && self.admission.in_force().1 != Tuning::NONE
                && self.install(None, Tuning::NONE).is_ok()
            {
                info!("the operator stayed away; back to the configured rate and burst");
            }
            if leader.is_none() {
                sleep(jittered(retry)).await;
                retry = (retry * 2).min(SLOWEST_RETRY);
            }
        }
    }

    /// With nobody adding up the fleet's spends, only its shares keep it within its budgets.
    fn keep_to_shares(&self, has_stayed_away: bool) {
        let in_force = self.admission.gate.shares();
        let shares = Shares { is_stale: true, ..Shares::clone(&in_force) };
        let shares = if has_stayed_away { shares.loosened() } else { shares };
        if shares != *in_force {
            self.admission.set_shares(shares);
        }
    }

    async fn attach(&self, address: &str) -> Result<(Outbox, Streaming<wire::ToSidecar>)> {
        let token = std::fs::read_to_string(&self.link.token_file).context("reading the token")?;
        let (outbox, messages) = mpsc::channel(OUTBOX);
        let hello = Hello {
            version: VERSION.into(),
            tuning: self.admission.in_force().1,
            shares: self.admission.gate.shares().of.clone(),
            has_regulars: self.admission.gate.demand().1,
        };
        send(&outbox, FromSidecar::Hello(hello))?;
        let mut request = tonic::Request::new(ReceiverStream::new(messages));
        request.metadata_mut().insert("authorization", format!("Bearer {}", token.trim()).parse()?);
        let mut client = self.connector.connect(address).await?;
        Ok((outbox, client.attach(request).await.map_err(brief)?.into_inner()))
    }

    /// Serves one stream. It ends well only with the address of the leader.
    async fn attend(&mut self, address: &str) -> Result<String> {
        let (outbox, mut inbox) =
            timeout(ATTACH_TIMEOUT, self.attach(address)).await.context("attaching")??;
        let (mut epoch, admission) = (0, self.admission.clone());
        let mut peers = Peers::new(&admission);
        let tell = |news| send(&outbox, FromSidecar::News(news));
        self.sampler.stats.streams_opened.add(1);
        self.sampler.restart();
        loop {
            let message = tokio::select! {
                message = inbox.message() => message.map_err(brief)?,
                report = self.sampler.next_report() => {
                    // With no stream left to take it, the inbox is about to say why.
                    if !outbox.is_closed() {
                        send(&outbox, FromSidecar::Report { epoch, report })?;
                        peers.take_news().map_or(Ok(()), tell)?;
                    }
                    continue;
                }
                () = peers.urgent_news(), if !outbox.is_closed() => {
                    peers.take_news().map_or(Ok(()), tell)?;
                    continue;
                }
            };
            let Some(message) = message else { bail!("the operator closed the stream") };
            match ToSidecar::from_wire(message)? {
                Some(ToSidecar::Leader(address)) => return Ok(address),
                Some(ToSidecar::Push(push)) => {
                    self.sampler.stats.is_attached.store(true, Relaxed);
                    let error = self.apply(&push).err().map(|error| error.to_string());
                    if error.is_none() {
                        epoch = push.epoch;
                    }
                    send(&outbox, FromSidecar::Ack { epoch: push.epoch, error })?;
                }
                Some(ToSidecar::Shares { serial, shares }) => {
                    peers.accept(shares).into_iter().try_for_each(tell)?;
                    send(&outbox, FromSidecar::SharesAck(serial))?;
                }
                Some(ToSidecar::News(news)) => admission.gate.hear(&news, admission.now()),
                Some(ToSidecar::Brief(most)) => {
                    let most = most.min(MAX_BRIEFING) as usize;
                    admission.gate.brief(most, admission.now()).into_iter().try_for_each(tell)?;
                }
                Some(ToSidecar::Authority(ca)) => {
                    _ = self
                        .trust(&ca)
                        .inspect_err(|error| warn!(%error, "cannot keep the operator's CA"));
                }
                Some(ToSidecar::AppCpu(cores)) => {
                    self.sampler.told_cpu = Some((Instant::now(), cores))
                }
                None => {}
            }
        }
    }

    fn trust(&mut self, ca: &str) -> Result<()> {
        self.connector = connector(&self.link, ca)?;
        Ok(cache(&self.link.cache_file.with_extension("ca"), ca)?)
    }

    fn apply(&mut self, push: &Push) -> Result<()> {
        if push.is_terminating {
            self.server.retire();
        }
        self.install(push.plan.as_deref(), push.tuning).inspect_err(|error| {
            self.sampler.stats.rejected_plans.add(1);
            error!(%error, "rejected a push; the last good plan stays in force");
        })?;
        self.sampler.restart();
        let plan_file = &self.link.cache_file;
        let mut cached = push.plan.as_ref().map_or(Ok(()), |plan| cache(plan_file, plan));
        if let Some(key) = &push.signing_key {
            self.admission.set_signing_key(key.clone());
            cached = cached.and(cache(&plan_file.with_extension("key"), &key.0));
        }
        if let Err(error) = cached {
            warn!(%error, "cannot cache the plan");
        }
        Ok(())
    }

    fn in_this_pod(&self, plan: Plan) -> Arc<Plan> {
        Arc::new(Plan { mesh: self.link.pod.mesh.clone(), ..plan })
    }

    fn install(&self, document: Option<&str>, tuning: Tuning) -> Result<()> {
        let Some(document) = document else {
            return Ok(self.admission.retune(tuning)?);
        };
        let plan = self.in_this_pod(decode_plan(document)?);
        self.admission.install(plan.clone(), tuning)?;
        info!(policy = ?plan.policy, mode = ?plan.mode, "plan in force");
        Ok(())
    }
}
