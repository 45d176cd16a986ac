//! Where plans and tunings come from: a file, or the operator.

mod connect;
mod file;
mod stream;

use std::sync::Arc;

use anyhow::Result;

pub use connect::Connector;

use crate::Source;
use crate::admission::Admission;
use crate::load::Sampler;

pub(crate) enum Control {
    File(file::FileControl),
    Stream(stream::StreamControl),
}

impl Control {
    /// Installs the first plan.
    pub(crate) fn new(source: Source, admission: Arc<Admission>, sampler: Sampler) -> Result<Self> {
        Ok(match source {
            Source::File { path, cpu_limit } => {
                Self::File(file::FileControl::new(path, cpu_limit, admission, sampler)?)
            }
            Source::Operator(link) => {
                Self::Stream(stream::StreamControl::new(*link, admission, sampler)?)
            }
        })
    }

    pub(crate) async fn run(self) {
        match self {
            Self::File(control) => control.run().await,
            Self::Stream(control) => control.run().await,
        }
    }
}
