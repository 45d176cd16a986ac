//! The rules that cannot be run here, in the forms that their makers' references give.
#![allow(clippy::unwrap_used)]

use serde_json::{Value, json};
use weir_incident::rule::{Format, export};

const FORMATS: [Format; 5] =
    [Format::Weir, Format::Cloudflare, Format::CloudArmor, Format::Nginx, Format::HaProxy];

fn rule(conditions: Value, format: Format) -> Result<String, String> {
    rule_for(&[], conditions, format)
}

fn rule_for(hosts: &[&str], conditions: Value, format: Format) -> Result<String, String> {
    let signature = json!({"number": 1, "hosts": hosts, "namedAt": "2030-01-01T00:00:00Z", "flood": 0.9, "users": 0, "usersSeen": 100, "conditions": conditions});
    export(&serde_json::from_value(signature).unwrap(), format).map(|rule| rule.text)
}

fn value(name: &str, value: &str) -> Value {
    json!({"kind": "HeaderValue", "name": name, "value": value})
}

#[test]
fn cloudflare_and_cloud_armor_get_their_own_syntax() {
    let conditions = json!([
        {"kind": "PathPrefix", "value": "/diff"},
        {"kind": "Header", "name": "referer", "absent": true},
        value("accept-language", r#"e"n\"#),
    ]);
    let path = "lower(url_decode(http.request.uri.path))";
    assert_eq!(
        rule(conditions.clone(), Format::Cloudflare).unwrap(),
        format!(r#"({path} eq "/diff" or starts_with({path}, "/diff/")) and "#)
            + r#"not any(lower(http.request.headers.names[*])[*] eq "referer") and not http.request.headers.truncated and "#
            + r#"any(http.request.headers["accept-language"][*] eq "e\"n\\")"#
    );
    assert_eq!(
        rule(conditions, Format::CloudArmor).unwrap(),
        r#"has(request.headers['accept-language']) && request.path.urlDecode().lower().matches("^/diff(?:/|$)") && "#.to_string()
            + r#"!has(request.headers['referer']) && request.headers['accept-language'] == "e\"n\\""#
    );
}

#[test]
fn what_a_format_cannot_say_gives_a_reason_and_no_wider_rule() {
    let three =
        json!([value("accept", "a"), value("accept-language", "b"), value("user-agent", "c")]);
    assert!(rule(three, Format::CloudArmor).unwrap_err().contains("5 subexpressions"));

    let country = json!([value("cf-ipcountry", "T1"), value("accept", "a")]);
    assert!(
        rule(country.clone(), Format::Cloudflare)
            .unwrap()
            .starts_with(r#"ip.src.country eq "T1" and "#)
    );
    let through_the_cdn = json!([{"kind": "Header", "name": "cf-ray"}]);
    for conditions in [country, through_the_cdn] {
        assert!(rule(conditions.clone(), Format::Weir).unwrap().contains("cf-"));
        for format in [Format::CloudArmor, Format::Nginx, Format::HaProxy] {
            assert!(
                rule(conditions.clone(), format)
                    .unwrap_err()
                    .starts_with("a proxy adds the header cf-")
            );
        }
    }
}

#[test]
fn a_signature_that_weir_could_not_have_written_gives_no_rule() {
    for conditions in [
        json!([]),
        json!([value("accept", "a\n}")]),
        json!([value("a) }", "a")]),
        json!([{"kind": "Method", "value": "GET }"}]),
        json!([{"kind": "Network", "value": "0.0.0.0/0"}]),
        json!([{"kind": "Route", "value": "/a", "absent": true}]),
        json!([{"kind": "Host", "value": "a"}, {"kind": "Host", "value": "b"}]),
    ] {
        for format in FORMATS {
            assert!(rule(conditions.clone(), format).is_err(), "{conditions}");
        }
    }
}

#[test]
fn no_rule_tests_the_absence_of_a_header_that_browsers_do_not_send() {
    for name in ["x-amz-cf-id", "cf-ray", "x-edge-token"] {
        for format in FORMATS {
            let why = rule(json!([{"kind": "Header", "name": name, "absent": true}]), format);
            assert!(why.unwrap_err().starts_with("browsers do not send"), "{name}");
        }
    }
}

#[test]
fn a_rule_is_for_the_flooded_hosts() {
    let method = || json!([{"kind": "Method", "value": "PUT"}]);
    let rule = |format| rule_for(&["a.example", "b.example"], method(), format).unwrap();
    assert_eq!(
        rule(Format::Cloudflare),
        r#"http.request.method eq "PUT" and http.host in {"a.example" "b.example"}"#
    );
    assert_eq!(
        rule(Format::CloudArmor),
        r#"request.method == "PUT" && request.headers['host'].lower().matches("^(?:a\\.example|b\\.example)(?::[0-9]+)?$")"#
    );
    for format in FORMATS {
        assert!(rule_for(&["a\" b"], method(), format).is_err());
    }
}
