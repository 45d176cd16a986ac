//! The calls that a pod forwards first, while its app has answered nothing.
//!
//! Such an app has only long polls, or a queue from before the policy came. Some callers leave a
//! poll, but all leave a queue that is longer than their patience.

const CALLS: u32 = 8;

#[derive(Debug, Default)]
pub(super) struct FirstCalls {
    begun: u32,
    given_up: u32,
}

impl FirstCalls {
    /// Whether this call is one of them.
    pub(super) fn begin(&mut self) -> bool {
        self.begun = self.begun.saturating_add(1);
        self.begun <= CALLS
    }

    /// One's caller has left before its response began.
    pub(super) fn give_up(&mut self) {
        self.given_up += 1;
    }

    pub(super) fn were_all_given_up(&self) -> bool {
        self.given_up == CALLS
    }
}
