//! Tidies a head that httparse refuses, and that ordinary apps or browsers take.

use percent_encoding::{CONTROLS, percent_encode};

use super::head::push;
use crate::connection::preamble::is_token;
use crate::exchange::Name;

const AMBIGUOUS: &str = "A header that frames or addresses the request is folded or malformed.";

fn is_control(byte: &u8) -> bool {
    byte.is_ascii_control() && *byte != b'\t'
}

fn has_bare_return(head: &[u8]) -> bool {
    let pairs = head.iter().zip(head.iter().skip(1));
    pairs.fold(head.ends_with(b"\r"), |found, (a, b)| found | (*a == b'\r') & (*b != b'\n'))
}

/// The name of a line's field, if it has one, with any spaces around it left out.
fn split(line: &[u8]) -> Option<(&str, &[u8])> {
    let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
    let name = str::from_utf8(name.trim_ascii()).ok()?;
    (!name.is_empty() && name.bytes().all(is_token)).then_some((name, &value[1..]))
}

/// It unfolds lines, and puts spaces for control characters and `%XX` for a target's odd bytes.
///
/// A client's head may have passed a proxy that read it otherwise, so there it only does what cannot
/// change the framing. Of an app's, which `is_trusted`, it drops the lines that are no fields.
pub(super) fn mend(head: &[u8], is_trusted: bool) -> Result<Vec<u8>, &'static str> {
    let lines = head.split(|byte| *byte == b'\n').map(|it| it.strip_suffix(b"\r").unwrap_or(it));
    let mut lines = lines.take_while(|line| !line.is_empty());
    let blank = |byte: &u8| if is_control(byte) { b' ' } else { *byte };
    let (first, mut out) =
        (lines.next().unwrap_or_default().trim_ascii_end(), Vec::with_capacity(head.len() + 16));
    if is_trusted {
        let (version, rest) = first.split_at(memchr::memchr(b' ', first).unwrap_or(0));
        out.extend(if version.ends_with(b"/1.0") { b"HTTP/1.0" } else { b"HTTP/1.1" });
        out.extend(rest.iter().map(blank));
    } else if memchr::memchr(0, head).is_some() || has_bare_return(head) {
        return Err("The request's head holds a carriage return or a null byte.");
    } else if str::from_utf8(first).is_ok_and(|line| !line.contains(char::is_control)) {
        out.extend(first);
    } else {
        out.extend(percent_encode(first, CONTROLS).flat_map(str::bytes));
    }
    // That of the field that a folded line goes on with.
    let mut last = None;
    for line in lines {
        let (is_folded, field) = (matches!(line, [b' ' | b'\t', ..]), split(line));
        let kind = field.map(|(name, _)| Name::of(name));
        if !is_trusted {
            let is_vital = kind.into_iter().chain(last.filter(|_| is_folded)).any(Name::is_vital);
            match field {
                _ if is_vital && (is_folded || line.iter().any(is_control)) => {
                    return Err(AMBIGUOUS);
                }
                _ if is_folded && last.is_some() => {}
                Some((name, value)) if name.len() + 1 + value.len() == line.len() => {}
                // It is dropped, as nginx does.
                None if line.iter().take_while(|it| **it != b':').all(u8::is_ascii_graphic) => {}
                _ => return Err("A header's name is malformed."),
            }
        }
        match field {
            _ if is_folded && last.is_some() => {
                out.push(b' ');
                out.extend(line.trim_ascii_start().iter().map(blank));
            }
            Some((name, value)) => {
                push(&mut out, [b"\r\n", name.as_bytes(), b":"]);
                out.extend(value.iter().map(blank));
                last = kind;
            }
            None => last = None,
        }
    }
    out.extend(b"\r\n\r\n");
    Ok(out)
}
