//! What the release of each format version stored.

use std::path::{Path, PathBuf};

use serde_json::Value;

pub const FORMATS: [u8; 2] = [1, 2];

pub fn folder(format: u8) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{format}"))
}

pub fn text(format: u8, file: &str) -> String {
    std::fs::read_to_string(folder(format).join(file)).unwrap()
}

pub fn object(format: u8, file: &str) -> Value {
    serde_json::from_str(&text(format, file)).unwrap()
}
