//! What a site has Weir say in its own answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Wording {
    /// For whatever the visitor's language has no words of its own.
    #[serde(flatten)]
    pub words: SiteWords,
    #[serde(skip_serializing_if = "is_default")]
    pub languages: BTreeMap<String, SiteWords>,
    /// A data URL and a colour, with nothing in them that CSS must escape.
    #[serde(skip_serializing_if = "is_default")]
    pub logo: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub color: Option<String>,
}

/// They are plain text, and are escaped where they are shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SiteWords {
    pub title: Option<String>,
    pub message: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub denied_message: Option<String>,
    pub help_url: Option<String>,
}
