//! What is wrong with a policy, and where.

use std::fmt;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct FieldError {
    /// As `kubectl` writes it: `spec.limits[0].rate`.
    pub field: String,
    pub message: String,
}

impl FieldError {
    pub(crate) fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }

    /// The same error, named from the object that holds this field at `parent`.
    pub(crate) fn within(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }

    pub(crate) fn from_serde(error: &serde_path_to_error::Error<serde_json::Error>) -> Self {
        let field = error.path().to_string();
        let message = error.inner().to_string();
        Self::new(field.trim_matches('.'), suggest_spelling(&message).unwrap_or(message))
    }
}

/// Shortens serde's "unknown field `a`, expected one of `b`, `c`" to the likeliest name.
fn suggest_spelling(message: &str) -> Option<String> {
    let kind = match message.split(" `").next()? {
        "unknown field" => "field",
        "unknown variant" => "value",
        _ => return None,
    };
    let mut names = message.split('`').skip(1).step_by(2);
    let written = names.next()?;
    let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase(), &written.to_lowercase());
    let best = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(best) > 0.85).then(|| format!("unknown {kind} {written:?}; did you mean {best:?}?"))
}

/// Prints as `policy.yaml:7: spec.capacity.perPod: ...`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct FileError {
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}
