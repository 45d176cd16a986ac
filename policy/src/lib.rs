//! Weir's kinds of object: their types, schemas, and compilation to a [`Plan`].
//!
//! [`Plan`]: weir_limiter::Plan

mod compile;
mod crd;
mod error;
mod file;
pub mod lists;
pub mod packed;
mod reference;
mod selector;
pub mod spec;
mod stages;
pub mod status;
mod values;
mod yaml;

pub use compile::{Compiled, amend, compile, compile_json, read_override};
pub use crd::{chart_template, crd_yaml, incident_crd_yaml, list_crd_yaml, override_crd_yaml};
pub use error::{FieldError, FileError};
pub use file::{Contents, PolicyFile, read_contents, read_file};
pub use reference::reference;
pub use selector::Selector;
pub use spec::{
    AddressList, AddressListSpec, RateLimitIncident, RateLimitIncidentSpec, RateLimitOverride,
    RateLimitOverrideSpec, RateLimitPolicy, RateLimitPolicySpec,
};
pub use values::{ByteRate, Network, Percent, Rate, Source, Span, Statuses};
