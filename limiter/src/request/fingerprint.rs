//! A fingerprint is what a client's software sends alike each time: the order of its headers, and
//! the values that identify it.

use std::hash::Hasher;

use http::HeaderName;

use crate::Seed;
use crate::request::Request;
use crate::request::head::name_hash;
use crate::request::key::write_text;

/// Headers that one client sends on some requests only.
pub(crate) const VARYING: [&str; 2] = ["cookie", "referer"];
pub(crate) const IDENTIFYING: [&str; 3] = ["user-agent", "accept-language", "accept-encoding"];

/// As part of a limit's key, which every pod and every release must hash alike.
pub(super) fn write_fingerprint(request: &Request, hasher: &mut impl Hasher) {
    request.head.for_each_name(|name| {
        if !VARYING.iter().any(|varying| varying.as_bytes() == name) {
            write_text(name, hasher);
        }
    });
    for name in IDENTIFYING {
        write_text(request.header(&HeaderName::from_static(name)).unwrap_or_default(), hasher);
    }
}

/// The same in one pass, since each stranger's page in a flood needs it. It means nothing to another pod.
pub(crate) fn fingerprint(request: &Request, seed: &Seed) -> u64 {
    let hash = |name: &str| name_hash(name.as_bytes());
    let (varying, identifying) = (VARYING.map(hash), IDENTIFYING.map(hash));
    let (mut hasher, mut values) = (seed.quick_hasher(), [None; IDENTIFYING.len()]);
    // A name counts once. The rare one that shares a bit with an earlier name is left out.
    let mut seen = [0u64; 16];
    request.head.for_each_field(|name, value| {
        let name = name_hash(name);
        if let Some(index) = identifying.iter().position(|known| *known == name) {
            values[index].get_or_insert(value);
        }
        let place = (seed.scatter(name) >> 54) as usize;
        let (word, bit) = (&mut seen[place / 64], 1 << (place % 64));
        if *word & bit == 0 && !varying.contains(&name) {
            *word |= bit;
            hasher.write_u64(name);
        }
    });
    values.into_iter().for_each(|value| hasher.write(value.unwrap_or_default()));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use httparse::Header;

    use super::*;
    use crate::{Head, RawHead};

    /// Both hashes. Also checks that both forms of a head look alike.
    fn of_lines(lines: &str) -> [u64; 2] {
        let (seed, address) = (Seed(*b"not very secret!"), IpAddr::from([192, 0, 2, 1]));
        let of = |head| {
            let request = Request::new(head, address, address, &seed);
            let mut hasher = crate::Tag::hasher();
            write_fingerprint(&request, &mut hasher);
            [fingerprint(&request, &seed), hasher.finish()]
        };
        let pairs = || lines.split(' ').map(|line| line.split_once('=').unwrap_or((line, "1")));
        let fields =
            Vec::from_iter(pairs().map(|(name, value)| Header { name, value: value.as_bytes() }));
        let raw = RawHead { method: "GET", path: "/", query: None, fields: &fields };
        let parsed =
            pairs().fold(http::Request::get("/"), |all, (name, value)| all.header(name, value));
        let parts = parsed.body(()).unwrap().into_parts().0;
        assert_eq!(of(Head::Raw(&raw)), of(Head::Parsed(&parts)), "{lines}");
        of(Head::Raw(&raw))
    }

    #[test]
    fn a_fingerprint_is_the_order_of_names_and_the_identifying_values() {
        let usual = of_lines("host te user-agent=a x-trace-abc-request-id");
        for alike in [
            "Host=other TE User-Agent=a X-Trace-ABC-Request-Id=2",
            "host cookie te Referer user-agent=a x-trace-abc-request-id",
            "host te user-agent=a TE x-trace-abc-request-id user-agent=b",
        ] {
            assert_eq!(of_lines(alike), usual, "{alike}");
        }
        for other in [
            "te host user-agent=a x-trace-abc-request-id",
            "host te user-agent=b x-trace-abc-request-id",
            "host te user-agent=a x-trace-abd-request-id",
            "host ta user-agent=a x-trace-abc-request-id",
            "host te user-agent=a",
        ] {
            assert!(of_lines(other).iter().zip(usual).all(|(it, usual)| *it != usual), "{other}");
        }
    }
}
