//! Stage 1: buckets and windows, and the tables that hold one for each key.

pub(crate) mod bucket;
pub(crate) mod fleet_part;
pub(crate) mod keyed_buckets;
pub(crate) mod keyed_windows;
pub(crate) mod limit;
pub(crate) mod meter;
pub(crate) mod pod_bucket;
pub(crate) mod refusal;
pub(crate) mod reserves;
pub(crate) mod route;
pub(crate) mod shares;
pub(crate) mod store;
pub(crate) mod tally;
pub(crate) mod well_known;
pub(crate) mod window;
