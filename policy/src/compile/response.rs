//! What goes into Weir's own answers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use weir_plan::{SiteWords, Wording};

use super::check::{Result, at_most, require, text};
use crate::FieldError;
use crate::spec::{self, MAX_ENTRIES, MAX_LANGUAGES, MAX_LOGO};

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

/// Letters, digits and `-`, in parts of up to `most` with this between them.
fn has_plain_parts(name: &str, between: char, most: usize) -> bool {
    name.split(between).all(|part| {
        (1..=most).contains(&part.len())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
}

pub(super) fn cookie_domain(written: &str) -> Result<String> {
    let domain = written.trim().trim_matches('.').to_lowercase();
    require(
        domain.contains('.') && domain.len() <= 253 && has_plain_parts(&domain, '.', 63),
        "response.cookieDomain",
        format!("{written:?} is not a domain in ASCII, such as shop.example"),
    )?;
    Ok(domain)
}

fn words(written: spec::PageWords) -> Result<SiteWords> {
    let field = |name, value: Option<String>| value.map(|value| text(name, &value)).transpose();
    // Any other scheme could run a script.
    let is_link =
        |url: &String| ["https://", "http://", "mailto:", "/"].iter().any(|it| url.starts_with(it));
    require(
        written.help_url.iter().all(is_link),
        "helpUrl",
        "must begin with https://, http://, mailto: or /",
    )?;
    Ok(SiteWords {
        title: field("title", written.title)?,
        message: field("message", written.message)?,
        denied_message: field("deniedMessage", written.denied_message)?,
        help_url: field("helpUrl", written.help_url)?,
    })
}

fn logo(written: String) -> Result<String> {
    at_most("logo", written.len(), MAX_LOGO)?;
    // `base64` wraps its lines.
    let url = String::from_iter(written.split_whitespace());
    let parts = url.strip_prefix("data:image/").and_then(|rest| rest.split_once(";base64,"));
    let is_image = parts.is_some_and(|(kind, data)| {
        has_plain_parts(kind, '+', 32) && STANDARD.decode(data).is_ok_and(|it| !it.is_empty())
    });
    require(
        is_image,
        "logo",
        "must be an image in base64, such as data:image/png;base64,iVBOR...",
    )?;
    Ok(url)
}

fn color(written: String) -> Result<String> {
    let is_hex =
        |it: &str| matches!(it.len(), 3 | 6) && it.bytes().all(|it| it.is_ascii_hexdigit());
    let message = format!("{written:?} is not a colour such as \"#2f7d9b\"");
    require(written.strip_prefix('#').is_some_and(is_hex), "color", message).map(|()| written)
}

pub(super) fn wording(written: spec::Page) -> Result<Wording> {
    let spec::Page { title, message, denied_message, help_url, languages, .. } = written;
    at_most("languages", languages.len(), MAX_LANGUAGES)?;
    let language = |(name, written): (String, spec::PageWords)| {
        let tag = name.replace('_', "-").to_lowercase();
        let is_tag =
            has_plain_parts(&tag, '-', 8) && matches!(tag.find('-').unwrap_or(tag.len()), 2 | 3);
        require(
            is_tag,
            "languages",
            format!("{name:?} is not a language's tag, such as de or pt-BR"),
        )?;
        Ok((tag, words(written).map_err(|error| error.within(&format!("languages.{name}")))?))
    };
    Ok(Wording {
        words: words(spec::PageWords { title, message, denied_message, help_url })?,
        languages: languages.into_iter().map(language).collect::<Result<_>>()?,
        logo: written.logo.map(logo).transpose()?,
        color: written.color.map(color).transpose()?,
    })
}
