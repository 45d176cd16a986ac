//! Policies from a file as people save it: YAML or JSON, in any Unicode form, among other objects.

use std::io::Read;
use std::path::Path;

use kube::Resource;
use serde_json::Value;

use crate::yaml::{self, Document};
use crate::{Compiled, FieldError, FileError, RateLimitPolicy, compile_json};

pub const MAX_FILE_BYTES: u64 = 4 << 20;

/// A file's name, for errors, and its content.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyFile {
    name: String,
    bytes: Vec<u8>,
}

/// `-` is standard input.
pub fn read_file(path: &Path) -> Result<PolicyFile, FileError> {
    let read = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let (name, bytes) = if path == "-" {
        ("<stdin>".into(), read(&mut std::io::stdin()))
    } else {
        (path.display().to_string(), std::fs::File::open(path).and_then(|mut file| read(&mut file)))
    };
    match bytes {
        Ok(bytes) => Ok(PolicyFile::new(name, bytes)),
        Err(error) => Err(FileError { file: name, line: None, message: error.to_string() }),
    }
}

/// Every policy in the file, compiled. It is an error if there is none.
pub fn read_policies(file: &PolicyFile) -> Result<Vec<Compiled>, FileError> {
    let documents =
        yaml::parse(&file.text()?).map_err(|(line, message)| file.error(line, message))?;
    let mut policies = Vec::new();
    for document in &documents {
        for (path, object) in objects(document) {
            let located = |error: FieldError| {
                file.error(document.line_of(&format!("{path}{}", error.field)), error.to_string())
            };
            policies.extend(compile_object(object).map_err(located)?);
        }
    }
    if policies.is_empty() {
        return Err(file.error(None, "holds no object with kind: RateLimitPolicy"));
    }
    Ok(policies)
}

impl PolicyFile {
    pub fn new(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), bytes: bytes.into() }
    }

    /// For a reader that can enforce only one.
    pub fn only_policy(&self) -> Result<Compiled, FileError> {
        <[Compiled; 1]>::try_from(read_policies(self)?).map(|[policy]| policy).map_err(|all| {
            let names: Vec<_> = all.iter().map(|policy| policy.plan.policy.as_str()).collect();
            self.error(None, format!("holds several policies, {names:?}; one is needed"))
        })
    }

    fn error(&self, line: Option<u64>, message: impl Into<String>) -> FileError {
        FileError { file: self.name.clone(), line, message: message.into() }
    }

    fn text(&self) -> Result<String, FileError> {
        if self.bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(self.error(None, format!("is larger than {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16(&units).map_err(|_| self.error(None, "is not valid UTF-16"))
        };
        let text = match self.bytes.as_slice() {
            bytes @ ([0xff, 0xfe, ..] | [1..=255, 0, ..]) => utf16(bytes, u16::from_le_bytes)?,
            bytes @ ([0xfe, 0xff, ..] | [0, 1..=255, ..]) => utf16(bytes, u16::from_be_bytes)?,
            bytes => String::from_utf8(bytes.to_vec()).map_err(|error| {
                let good = &bytes[..error.utf8_error().valid_up_to()];
                let line = good.split(|byte| *byte == b'\n').count() as u64;
                self.error(Some(line), "is not UTF-8 text; save the file as UTF-8")
            })?,
        };
        // Joined files keep a byte-order mark at each seam.
        Ok(text.replace('\u{feff}', ""))
    }
}

/// The objects in a document, each with the path that leads to it. `kubectl get` writes lists.
fn objects(document: &Document) -> Vec<(String, &Value)> {
    match document.value["items"].as_array() {
        Some(items) => {
            items.iter().enumerate().map(|(n, item)| (format!("items[{n}]."), item)).collect()
        }
        None => vec![(String::new(), &document.value)],
    }
}

/// `None` for an object that belongs to something else.
fn compile_object(object: &Value) -> Result<Option<Compiled>, FieldError> {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    let (kind, version) = (RateLimitPolicy::kind(&()), RateLimitPolicy::api_version(&()));
    let is_ours = text("apiVersion").starts_with("weir.dev");
    // Other projects have a RateLimitPolicy too, each in a group with a dot.
    let is_foreign = !is_ours && text("apiVersion").contains('.');
    if is_foreign || !is_ours && text("kind") != kind {
        return Ok(None);
    }
    for (field, wanted) in [("apiVersion", &version), ("kind", &kind)] {
        if text(field) != wanted {
            return Err(FieldError::new(field, format!("must be {wanted}")));
        }
    }
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    let mut fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(stray) = fields.find(|field| !known.contains(&field.as_str())) {
        return Err(FieldError::new(stray, "unknown field; does it belong under spec?"));
    }
    let spec = object.get("spec").ok_or_else(|| FieldError::new("spec", "is missing"))?;
    compile_json(object["metadata"]["name"].as_str().unwrap_or("unnamed"), spec).map(Some)
}
