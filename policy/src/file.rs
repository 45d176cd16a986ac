//! Policies from a file as people save it: YAML or JSON, in any Unicode form, among other objects.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use kube::Resource;
use serde_json::Value;
use weir_plan::NetworkList;

use crate::lists::{self, Origin, read_list};
use crate::yaml::{self, Document};
use crate::{Compiled, FieldError, FileError, RateLimitOverrideSpec, RateLimitPolicy};
use crate::{amend, compile_json, read_override};

const MAX_FILE_BYTES: u64 = 4 << 20;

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

/// Weir's objects in a file.
#[derive(Debug, Default)]
pub struct Contents {
    /// Each with the overrides of it and the lists that the file has too.
    pub policies: Vec<Compiled>,
    /// With their names.
    pub overrides: Vec<(String, RateLimitOverrideSpec)>,
    /// By name. One that is fetched has networks only if the file has its status too.
    pub lists: BTreeMap<String, Option<NetworkList>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Policy,
    Override,
    List,
}

const NO_POLICY: &str = "holds no object with kind: RateLimitPolicy";

/// Every policy in the file, compiled. It is an error if there is none.
fn read_policies(file: &PolicyFile) -> Result<Vec<Compiled>, FileError> {
    Some(read_contents(file)?.policies)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| file.error(None, NO_POLICY))
}

/// It is an error if there is nothing of Weir's.
pub fn read_contents(file: &PolicyFile) -> Result<Contents, FileError> {
    let documents =
        yaml::parse(&file.text()?).map_err(|(line, message)| file.error(line, message))?;
    let mut contents = Contents::default();
    // An override may come before its policy.
    for kind in [Kind::List, Kind::Policy, Kind::Override] {
        for document in &documents {
            for (path, object) in objects(document) {
                let located = |error: FieldError| {
                    file.error(
                        document.line_of(&format!("{path}{}", error.field)),
                        error.to_string(),
                    )
                };
                if kind_of(object).map_err(located)? == Some(kind) {
                    contents.add(object, kind).map_err(located)?;
                }
            }
        }
    }
    for policy in &mut contents.policies {
        lists::attach(&mut policy.plan, |name| contents.lists.get(name)?.as_ref());
    }
    match contents.policies.is_empty() && contents.overrides.is_empty() && contents.lists.is_empty()
    {
        true => Err(file.error(None, NO_POLICY)),
        false => Ok(contents),
    }
}

impl Contents {
    fn add(&mut self, object: &Value, kind: Kind) -> Result<(), FieldError> {
        let name = object["metadata"]["name"].as_str().unwrap_or("unnamed");
        let spec = object.get("spec").ok_or_else(|| FieldError::new("spec", "is missing"))?;
        match kind {
            Kind::Policy => self.policies.push(compile_json(name, spec)?),
            Kind::Override => {
                let spec = read_override(spec)?;
                let mut amended =
                    self.policies.iter_mut().filter(|one| one.plan.policy == spec.policy_ref.name);
                amended.try_for_each(|policy| amend(&mut policy.plan, &spec))?;
                self.overrides.push((name.into(), spec));
            }
            Kind::List => {
                let networks = match read_list(spec)? {
                    Origin::Written(networks) => Some(networks),
                    Origin::Fetched(_) => {
                        object["status"]["data"].as_str().and_then(lists::restore)
                    }
                };
                self.lists.insert(name.into(), networks);
            }
        }
        Ok(())
    }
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
fn kind_of(object: &Value) -> Result<Option<Kind>, FieldError> {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    let (found, kind) = match text("kind").to_lowercase() {
        written if written.contains("over") => (Kind::Override, "RateLimitOverride"),
        written if written.contains("addr") => (Kind::List, "AddressList"),
        _ => (Kind::Policy, "RateLimitPolicy"),
    };
    let version = RateLimitPolicy::api_version(&());
    let is_ours = text("apiVersion").starts_with("weir.dev");
    // Other projects have a RateLimitPolicy too, each in a group with a dot.
    let is_foreign = !is_ours && text("apiVersion").contains('.');
    if is_foreign || !is_ours && text("kind") != kind {
        return Ok(None);
    }
    for (field, wanted) in [("apiVersion", &*version), ("kind", kind)] {
        if text(field) != wanted {
            return Err(FieldError::new(field, format!("must be {wanted}")));
        }
    }
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    let mut fields = object.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(stray) = fields.find(|field| !known.contains(&field.as_str())) {
        return Err(FieldError::new(stray, "unknown field; does it belong under spec?"));
    }
    Ok(Some(found))
}
