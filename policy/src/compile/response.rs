//! What goes into Weir's own answers.

use http::Uri;
use weir_plan::Wording;

use super::check::{Result, at_most, require, text};
use crate::FieldError;
use crate::spec::{self, MAX_ENTRIES};

/// As a browser writes it in `Origin`: in lower case, with no slash and no default port.
fn origin(written: &str) -> Option<String> {
    let url: Uri = written.trim().to_lowercase().parse().ok()?;
    let (scheme, authority) = (url.scheme_str()?, url.authority()?.as_str());
    let default_port = match scheme {
        "https" => ":443",
        "http" => ":80",
        _ => ":",
    };
    let is_bare = url.path() == "/" && url.query().is_none() && !authority.contains(['*', '@']);
    is_bare.then(|| {
        format!("{scheme}://{}", authority.strip_suffix(default_port).unwrap_or(authority))
    })
}

pub(super) fn cors_origins(written: &[String]) -> Result<Vec<String>> {
    at_most("response.corsOrigins", written.len(), MAX_ENTRIES)?;
    let one = |(index, text): (usize, &String)| {
        let message =
            format!("{text:?} is neither one origin, such as https://app.example, nor \"*\"");
        let origin = if text == "*" { Some(text.clone()) } else { origin(text) };
        origin.ok_or_else(|| FieldError::new(format!("response.corsOrigins[{index}]"), message))
    };
    written.iter().enumerate().map(one).collect()
}

pub(super) fn wording(written: &spec::Page) -> Result<Wording> {
    let field = |name: &str, value: &Option<String>| {
        value.as_ref().map(|value| text(&format!("response.page.{name}"), value)).transpose()
    };
    // Any other scheme could run a script.
    let is_link =
        |url: &String| ["https://", "http://", "mailto:", "/"].iter().any(|it| url.starts_with(it));
    require(
        written.help_url.iter().all(is_link),
        "response.page.helpUrl",
        "must begin with https://, http://, mailto: or /",
    )?;
    Ok(Wording {
        title: field("title", &written.title)?,
        message: field("message", &written.message)?,
        help_url: field("helpUrl", &written.help_url)?,
    })
}
