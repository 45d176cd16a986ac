//! The one spelling of a path that limits match and count by. The app still gets the original.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// Folds together the spellings that some server routes alike: percent-encoding, letter case,
/// repeated and trailing slashes, backslashes, dot segments and `;parameters`.
pub(crate) fn normalize(path: &str, resolves_dots: bool) -> Cow<'_, [u8]> {
    let raw = path.as_bytes();
    if is_normal(raw) {
        return Cow::Borrowed(raw);
    }
    let decoded: Cow<[u8]> = percent_decode(raw).into();
    let mut normal = Vec::with_capacity(decoded.len() + 1);
    for segment in decoded.split(|byte| matches!(byte, b'/' | b'\\')) {
        match segment.split(|byte| *byte == b';').next().unwrap_or_default() {
            b"" | b"." => {}
            b".." if resolves_dots => {
                normal.truncate(normal.iter().rposition(|byte| *byte == b'/').unwrap_or(0))
            }
            name => {
                normal.push(b'/');
                normal.extend(name.iter().map(u8::to_ascii_lowercase));
            }
        }
    }
    if normal.is_empty() {
        normal.push(b'/');
    }
    Cow::Owned(normal)
}

fn is_normal(path: &[u8]) -> bool {
    let [b'/', rest @ ..] = path else { return false };
    // With no early exit, this is done many bytes at a time.
    let is_odd = path.iter().zip(rest).fold(false, |is_odd, (&before, &byte)| {
        let is_special =
            (byte == b'%') | (byte == b';') | (byte == b'\\') | byte.is_ascii_uppercase();
        is_odd | is_special | (before == b'/') & ((byte == b'/') | (byte == b'.'))
    });
    !is_odd && !rest.ends_with(b"/")
}

/// By whole segments, as in an Ingress: `/search` covers `/search/books` but not `/searchable`.
pub(crate) fn has_prefix(path: &[u8], prefix: &[u8]) -> bool {
    prefix == b"/"
        || path.strip_prefix(prefix).is_some_and(|rest| rest.first().is_none_or(|b| *b == b'/'))
}

/// Whether a segment names one of many things that are served alike. `v1` and `h264` do not.
pub fn is_id(segment: &[u8]) -> bool {
    const SHORTEST_CODE: usize = 8;
    const LONGEST_WORD: usize = 48;
    let digits = segment.iter().filter(|byte| byte.is_ascii_digit()).count();
    digits > 0 && (digits == segment.len() || segment.len() >= SHORTEST_CODE)
        || segment.len() > LONGEST_WORD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_has_one_normal_form() {
        for spelling in [
            "/a/login",
            "/a/login/",
            "//a///login",
            "/A/LOGIN",
            "/a/%6cogin",
            "/a%2Flogin",
            "/a\\login",
            "/a/./login",
            "/a/b/../login",
            "/../a/b/%2e%2e/login",
            "/a/b/..;/login;jsessionid=1",
        ] {
            assert_eq!(&*normalize(spelling, true), b"/a/login", "{spelling}");
        }
    }

    #[test]
    fn a_prefix_covers_whole_segments() {
        assert!(has_prefix(b"/search", b"/search"));
        assert!(has_prefix(b"/search/books", b"/search"));
        assert!(has_prefix(b"/search", b"/"));
        assert!(!has_prefix(b"/searchable", b"/search"));
    }
}
