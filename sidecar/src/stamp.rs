//! Tells cheaply whether a file has changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Inode, size and time of last change. `None` while the file is missing.
pub(crate) type Stamp = Option<(u64, u64, i64, i64)>;

pub(crate) fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
