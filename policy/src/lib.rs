//! The `RateLimitPolicy` resource: its types, its schema, and its compilation to a [`Plan`].
//!
//! [`Plan`]: weir_limiter::Plan

mod compile;
mod crd;
mod error;
mod file;
mod selector;
pub mod spec;
mod stages;
pub mod status;
mod values;
mod yaml;

pub use compile::{Compiled, compile, compile_json};
pub use crd::{chart_template, crd_yaml};
pub use error::{FieldError, FileError};
pub use file::{MAX_FILE_BYTES, PolicyFile, read_file, read_policies};
pub use selector::Selector;
pub use spec::{RateLimitPolicy, RateLimitPolicySpec};
pub use values::{ByteRate, Network, Percent, Rate, Span};
