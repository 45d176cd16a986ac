//! What a site has Weir say in its own answers.

use serde::{Deserialize, Serialize};

/// It is plain text, and is escaped where it is shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Wording {
    pub title: Option<String>,
    pub message: Option<String>,
    pub help_url: Option<String>,
}
