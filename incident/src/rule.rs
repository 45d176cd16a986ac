//! A signature as a rule for Weir, or for a proxy in front of it.
//!
//! A rule matches no request that the signature does not. Where a format cannot promise that,
//! there is no rule. Only sound conditions are written, and their values are quoted or escaped.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};
use weir_limiter::insight::{Attribute, AttributeKind, ID_PATTERN};

use crate::signature::is_sent_by_browsers;
use crate::{Condition, Signature};

/// For one expression of Cloud Armor's, and one part of it.
const ARMOR_PARTS: usize = 5;
const ARMOR_PART_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Weir,
    Cloudflare,
    CloudArmor,
    Nginx,
    HaProxy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub text: String,
    /// What to know before it is used.
    pub notes: Vec<String>,
}

/// As a regular expression that means the same in Rust, RE2 and PCRE, and has no quotes in it.
fn literal(text: &str) -> String {
    let escaped = |c: char| match c {
        _ if c.is_ascii_alphanumeric() || " /,:=_-".contains(c) => c.into(),
        '.' | '(' | ')' | '*' | '+' | '?' => format!("\\{c}"),
        _ => format!("\\x{:02x}", u32::from(c)),
    };
    text.chars().map(escaped).collect()
}

/// What an attribute's part of a request must match: the path in lower case, or a header's value.
fn pattern(Attribute { kind, value, .. }: &Attribute) -> String {
    match kind {
        AttributeKind::Route if value == "/" => "^/$".into(),
        AttributeKind::Route => {
            let segments =
                value.split('/').map(|it| if it == "*" { ID_PATTERN.into() } else { literal(it) });
            format!("^{}/?$", Vec::from_iter(segments).join("/"))
        }
        AttributeKind::PathPrefix => format!("^{}(?:/|$)", literal(value)),
        AttributeKind::Host => {
            format!("^(?:{})(?::[0-9]+)?$", Vec::from_iter(value.split(' ').map(literal)).join("|"))
        }
        AttributeKind::RefererHost => format!("^https?://{}(?::[0-9]+)?(?:[/?]|$)", literal(value)),
        AttributeKind::Header => ".".into(),
        AttributeKind::Method | AttributeKind::Network | AttributeKind::HeaderValue => {
            format!("^{}$", literal(value))
        }
    }
}

/// The route that a policy or an override takes, with no `action` or `challenge` yet.
pub fn route(signature: &Signature) -> Result<Value, String> {
    let (mut all, mut except) = (json!({}), Vec::new());
    for condition @ Condition { attribute, absent } in &conditions(signature)? {
        let Attribute { kind, name, value } = attribute;
        match kind {
            AttributeKind::Route if value.contains('*') => {
                all["pathRegex"] = pattern(attribute).into()
            }
            AttributeKind::Route => all["path"] = json!(value),
            AttributeKind::PathPrefix => all["pathPrefix"] = json!(value),
            AttributeKind::Method => {
                all["methods"] = json!([value]);
                // There, `GET` stands for `HEAD` too.
                except.extend((value == "GET").then(|| json!({"methods": ["HEAD"]})));
            }
            AttributeKind::Host => all["hosts"] = value.split(' ').collect(),
            AttributeKind::Network => all["sources"] = json!([value]),
            AttributeKind::Header if *absent => {
                except.push(json!({"headersRegex": {name: pattern(attribute)}}))
            }
            // There, a `*` would stand for any value.
            AttributeKind::HeaderValue if value != "*" => all["headers"][name] = json!(value),
            _ => all["headersRegex"][condition.subject()] = pattern(attribute).into(),
        }
    }
    if !except.is_empty() {
        all["except"] = except.into();
    }
    Ok(
        json!({"name": format!("signature-{}", signature.number), "match": all, "spareTrusted": true}),
    )
}

/// Its own, and one whose value is its hosts, with spaces between them. A stored signature may have been edited.
fn conditions(
    Signature { number, conditions, hosts, .. }: &Signature,
) -> Result<Vec<Condition>, String> {
    let host = |name: &str| Attribute::new(AttributeKind::Host, "", name);
    let mut all = conditions.clone();
    all.extend(
        (!hosts.is_empty()).then(|| Condition { attribute: host(&hosts.join(" ")), absent: false }),
    );
    let is_first = |(index, it): (usize, &Condition)| {
        all[..index].iter().all(|earlier| earlier.subject() != it.subject())
    };
    let is_sound = conditions.iter().all(Condition::is_sound)
        && hosts.iter().all(|name| host(name).is_sound())
        && all.iter().enumerate().all(is_first);
    if conditions.is_empty() || !is_sound {
        return Err(format!("signature {number} is not as Weir writes them"));
    }
    match conditions.iter().find(|it| it.absent && !is_sent_by_browsers(it.subject())) {
        Some(lack) => Err(format!(
            "browsers do not send {}, so a rule on its absence could deny every user",
            lack.subject()
        )),
        None => Ok(all),
    }
}

fn weir(signature: &Signature) -> Result<String, String> {
    let route = route(signature)?;
    // JSON is YAML too.
    Ok(format!(
        "- name: signature-{}\n  match: {}\n  spareTrusted: true\n  action: Deny",
        signature.number, route["match"]
    ))
}

fn cloudflare(condition: &Condition) -> String {
    let Condition { attribute: attribute @ Attribute { kind, name, value }, absent } = condition;
    let (path, header) = (
        "lower(url_decode(http.request.uri.path))",
        format!("http.request.headers[\"{name}\"][*]"),
    );
    let quoted = json!(value);
    match kind {
        AttributeKind::Route if value.contains('*') => {
            format!("{path} matches r\"{}\"", pattern(attribute))
        }
        AttributeKind::Route => format!("{path} in {{{quoted} \"{value}/\"}}"),
        AttributeKind::PathPrefix => {
            format!("({path} eq {quoted} or starts_with({path}, \"{value}/\"))")
        }
        AttributeKind::Method => format!("http.request.method eq {quoted}"),
        AttributeKind::Host => format!("http.host in {{\"{}\"}}", value.replace(' ', "\" \"")),
        AttributeKind::Network => format!("ip.src in {{{value}}}"),
        AttributeKind::Header if *absent => format!(
            "not any(lower(http.request.headers.names[*])[*] eq \"{name}\") and not http.request.headers.truncated"
        ),
        AttributeKind::Header => format!("any(len({header})[*] gt 0)"),
        AttributeKind::HeaderValue if name == "cf-ipcountry" => {
            format!("ip.src.country eq {quoted}")
        }
        AttributeKind::HeaderValue => format!("any({header} eq {quoted})"),
        AttributeKind::RefererHost => {
            format!(
                "(starts_with(http.referer, \"https://{value}/\") or starts_with(http.referer, \"http://{value}/\"))"
            )
        }
    }
}

fn cloud_armor(conditions: &[Condition]) -> Result<String, String> {
    let (mut guards, mut parts) = (Vec::new(), Vec::new());
    for condition @ Condition { attribute, absent } in conditions {
        let Attribute { kind, value, .. } = attribute;
        let header = format!("request.headers['{}']", condition.subject().trim_start_matches(':'));
        let (path, quoted) = ("request.path.urlDecode().lower()", json!(value));
        guards.extend(
            (!absent && !condition.subject().starts_with(':')).then(|| format!("has({header})")),
        );
        parts.push(match kind {
            AttributeKind::Route | AttributeKind::PathPrefix => {
                format!("{path}.matches({})", json!(pattern(attribute)))
            }
            AttributeKind::Method => format!("request.method == {quoted}"),
            AttributeKind::Host => {
                format!("{header}.lower().matches({})", json!(pattern(attribute)))
            }
            AttributeKind::Network => format!("inIpRange(origin.ip, {quoted})"),
            AttributeKind::Header if *absent => format!("!has({header})"),
            AttributeKind::Header => format!("{header} != \"\""),
            AttributeKind::HeaderValue => format!("{header} == {quoted}"),
            AttributeKind::RefererHost => format!("{header}.startsWith(\"https://{value}/\")"),
        });
    }
    if guards.len() + parts.len() > ARMOR_PARTS
        || parts.iter().any(|part| part.len() > ARMOR_PART_BYTES)
    {
        return Err(format!(
            "it takes more than Cloud Armor's {ARMOR_PARTS} subexpressions of {ARMOR_PART_BYTES} bytes"
        ));
    }
    Ok([guards, parts].concat().join(" && "))
}

fn nginx(number: u32, conditions: &[Condition]) -> String {
    let flag = format!("$weir_signature_{number}");
    let unless = |condition: &Condition| {
        let Condition { attribute, absent } = condition;
        let (variable, test) = match (attribute.kind, attribute.value.parse::<IpNet>()) {
            (AttributeKind::Route | AttributeKind::PathPrefix, _) => ("$uri".into(), "!~*"),
            (AttributeKind::Method, _) => ("$request_method".into(), "!~"),
            (AttributeKind::Host, _) => ("$http_host".into(), "!~*"),
            (AttributeKind::Network, Ok(network)) => {
                // `geo` cannot stand in a `server` block.
                let bytes = match network.addr() {
                    IpAddr::V4(address) => address.octets().to_vec(),
                    IpAddr::V6(address) => address.octets().to_vec(),
                };
                let (fixed, rest) = bytes.split_at(usize::from(network.prefix_len() / 8));
                let fixed = String::from_iter(fixed.iter().map(|byte| format!("\\x{byte:02x}")));
                return format!(
                    "if ($binary_remote_addr !~ \"(?s)^{fixed}.{{{}}}\\z\") {{ set {flag} 0; }}\n",
                    rest.len()
                );
            }
            _ => (
                format!("$http_{}", condition.subject().replace('-', "_")),
                if *absent { "~" } else { "!~" },
            ),
        };
        format!("if ({variable} {test} \"{}\") {{ set {flag} 0; }}\n", pattern(attribute))
    };
    format!(
        "set {flag} 1;\n{}if ({flag}) {{ return 403; }}",
        String::from_iter(conditions.iter().map(unless))
    )
}

fn haproxy(condition: &Condition) -> String {
    let Condition { attribute, absent } = condition;
    let test = match attribute.kind {
        AttributeKind::Route | AttributeKind::PathPrefix => "path,url_dec -i".into(),
        AttributeKind::Method => return format!("{{ method {} }}", attribute.value),
        AttributeKind::Network => return format!("{{ src {} }}", attribute.value),
        AttributeKind::Host => "req.fhdr(host) -i".into(),
        _ => format!("req.fhdr({})", condition.subject()),
    };
    format!("{}{{ {test} -m reg '{}' }}", if *absent { "!" } else { "" }, pattern(attribute))
}

/// The error is a sentence that says why this format cannot hold the signature.
pub fn export(signature: &Signature, format: Format) -> Result<Rule, String> {
    let conditions = &conditions(signature)?;
    let has = |is_it: &dyn Fn(&Attribute) -> bool| conditions.iter().any(|it| is_it(&it.attribute));
    let is_known = |it: &Condition| {
        format == Format::Weir
            || format == Format::Cloudflare
                && it.attribute.kind == AttributeKind::HeaderValue
                && it.attribute.name == "cf-ipcountry"
    };
    if let Some(added) = conditions.iter().find(|it| it.is_from_proxy() && !is_known(it)) {
        return Err(format!(
            "a proxy adds the header {}, so one further out cannot test it, and a rule without it would be wider",
            added.subject()
        ));
    }
    let each = |write: fn(&Condition) -> String| Vec::from_iter(conditions.iter().map(write));
    let comment = format!("# Signature {}: {}\n", signature.number, signature.shares());
    let (text, place) = match format {
        Format::Weir => {
            return Ok(Rule {
                text: comment + &weir(signature)?,
                notes: vec!["it goes under spec.routes".into()],
            });
        }
        Format::Cloudflare => {
            (each(cloudflare).join(" and "), "it is the expression of a custom rule")
        }
        Format::CloudArmor => (cloud_armor(conditions)?, "it is the --expression of a rule"),
        Format::Nginx => {
            (comment + &nginx(signature.number, conditions), "it goes in a server block")
        }
        Format::HaProxy => (
            format!("{comment}http-request deny if {}", each(haproxy).join(" ")),
            "it goes in a frontend",
        ),
    };
    let mut notes = vec![
        place,
        "only Weir knows exempt, verified and reserve traffic, so this rule does not spare it",
    ];
    notes.push(match has(&|it| it.kind == AttributeKind::Host) {
        true => "it names the host as the pods saw it: mend that if a proxy rewrites Host",
        false => "the flood had no usual host, so add your own if the proxy serves other sites",
    });
    if has(&|it| it.kind == AttributeKind::Network) {
        notes
            .push("it tests the address that connects, so it matches nothing behind another proxy");
    }
    if has(&|it| it.name == "accept-encoding") {
        notes.push(
            "some CDNs rewrite Accept-Encoding, and in front of one the rule sees the client's own",
        );
    }
    if format == Format::Cloudflare && text.contains(") matches r\"") {
        notes.push("`matches` takes a Business or Enterprise plan");
    }
    Ok(Rule { text, notes: notes.into_iter().map(Into::into).collect() })
}
