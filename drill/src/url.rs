//! Request targets, and the references between them.

/// Without the query.
pub(crate) fn path(target: &str) -> &str {
    target.split('?').next().unwrap_or_default()
}

/// Empty where it has none.
pub(crate) fn extension(target: &str) -> &str {
    let name = path(target).rsplit('/').next().unwrap_or_default();
    name.rsplit_once('.').map_or("", |(_, extension)| extension)
}

/// The target of an absolute URL. A drill has one host, so the URL's own is ignored.
pub(crate) fn target_of(url: &str) -> Option<&str> {
    let rest = ["//", "http://", "https://"].iter().find_map(|start| url.strip_prefix(start))?;
    Some(rest.find('/').map_or("/", |start| &rest[start..]))
}

/// Where `reference` leads from the target `base`, as in RFC 3986.
pub fn resolve(base: &str, reference: &str) -> String {
    let reference = reference.split('#').next().unwrap_or_default();
    let mut rest = target_of(reference).unwrap_or(reference);
    match rest.as_bytes().first() {
        None => return base.into(),
        Some(b'/') => return rest.into(),
        Some(b'?') => return format!("{}{rest}", path(base)),
        Some(_) => {}
    }
    let parent = |path| str::rsplit_once(path, '/').map_or("", |(parent, _)| parent);
    let mut folder = parent(path(base));
    loop {
        if let Some(after) = rest.strip_prefix("./") {
            rest = after;
        } else if let Some(after) = rest.strip_prefix("../") {
            (folder, rest) = (parent(folder), after);
        } else {
            return format!("{folder}/{rest}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn references_resolve_as_in_a_browser() {
        for (reference, target) in [
            ("", "/a/b?x=1"),
            ("?y=2#top", "/a/b?y=2"),
            ("b", "/a/b"),
            ("./b:c?x=1", "/a/b:c?x=1"),
            ("./", "/a/"),
            ("../../c", "/c"),
            ("/c?u=http://d/e", "/c?u=http://d/e"),
            ("https://shop.example/c?d", "/c?d"),
        ] {
            assert_eq!(resolve("/a/b?x=1", reference), target);
        }
    }
}
