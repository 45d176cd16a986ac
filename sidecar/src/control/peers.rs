//! The part of one control stream that is about the pod's peers: shares and news.

use tokio::time::{Instant, sleep_until};
use weir_limiter::fleet::{NEWS_GAP, News, Shares};

use crate::admission::Admission;

pub(super) struct Peers<'a> {
    admission: &'a Admission,
    /// `None` until the operator has sent shares. An older one takes no news.
    next_batch: Option<Instant>,
}

impl<'a> Peers<'a> {
    pub(super) fn new(admission: &'a Admission) -> Self {
        Self { admission, next_batch: None }
    }

    /// Returns what the operator may not know of this pod's past.
    pub(super) fn accept(&mut self, shares: Shares) -> Vec<News> {
        let needs_recap = self.next_batch.is_none();
        self.next_batch.get_or_insert_with(Instant::now);
        self.admission.set_shares(shares);
        if needs_recap { self.admission.gate.recap(self.admission.now()) } else { Vec::new() }
    }

    /// Safe to cancel.
    pub(super) async fn urgent_news(&self) {
        let Some(due) = self.next_batch else { return std::future::pending().await };
        self.admission.urgent_news().await;
        sleep_until(due).await;
    }

    pub(super) fn take_news(&mut self) -> Option<News> {
        let next_batch = self.next_batch.as_mut()?;
        let news = Some(self.admission.gate.take_news()).filter(|news| !news.is_empty())?;
        *next_batch = Instant::now() + NEWS_GAP;
        Some(news)
    }
}
