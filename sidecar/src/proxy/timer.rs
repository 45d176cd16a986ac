//! One timer for all the requests of a connection.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};
use weir_limiter::Moment;

use crate::admission::Admission;

/// It may still be set for an earlier request, so that most never touch it.
pub(super) struct Timer<'a> {
    sleep: Pin<&'a mut Sleep>,
    due: Option<Moment>,
}

impl<'a> Timer<'a> {
    pub(super) fn sleep() -> Sleep {
        sleep(Duration::ZERO)
    }

    pub(super) fn new(sleep: Pin<&'a mut Sleep>) -> Self {
        Self { sleep, due: None }
    }

    pub(super) fn poll_until(
        &mut self,
        deadline: Moment,
        admission: &Admission,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            if self.due.is_none_or(|due| deadline < due) {
                self.sleep.as_mut().reset(admission.instant(deadline));
                self.due = Some(deadline);
            }
            ready!(self.sleep.as_mut().poll(context));
            if self.due.take() == Some(deadline) {
                return Poll::Ready(());
            }
        }
    }
}
