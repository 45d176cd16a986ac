//! Where plans and tunings come from: a file, or the operator.

pub(crate) mod capacity;
mod connect;
mod file;
mod peers;
mod stream;

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

pub use self::connect::Connector;
use self::file::FileControl;
use self::stream::StreamControl;
use crate::Source;
use crate::admission::Admission;
use crate::load::Sampler;
use crate::server::Server;

/// Installs the first plan, and returns the task that keeps it current.
pub(crate) fn start(
    source: Source,
    admission: Arc<Admission>,
    sampler: Sampler,
    server: Arc<Server>,
) -> Result<BoxFuture<'static, ()>> {
    Ok(match source {
        Source::File { path, cpu_limit } => {
            FileControl::new(path, cpu_limit, admission, sampler)?.run().boxed()
        }
        Source::Operator(link) => {
            StreamControl::new(*link, admission, sampler, server)?.run().boxed()
        }
    })
}

/// By a rename, so that a crash cannot leave half a file.
fn cache(path: &Path, text: &str) -> std::io::Result<()> {
    let draft = path.with_extension("new");
    let mut options = OpenOptions::new();
    options
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)?
        .write_all(text.as_bytes())?;
    std::fs::rename(draft, path)
}
