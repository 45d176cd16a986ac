//! Kubernetes quantities, such as `500m` and `64Mi`, as plain numbers.

pub(crate) fn parse(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power =
        |prefix: &str| "KMGTPE".find(prefix).filter(|_| prefix.len() == 1).map(|n| n as i32 + 1);
    let scale = match suffix {
        "" => 1.0,
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        "k" => 1e3,
        "K" => return None,
        _ => match suffix.strip_suffix('i') {
            Some(prefix) => 1024f64.powi(power(prefix)?),
            None => 1000f64.powi(power(suffix)?),
        },
    };
    Some(number.parse::<f64>().ok()? * scale).filter(|value| value.is_finite() && *value >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn decimal_and_binary_suffixes_are_told_apart() {
        let parsed =
            ["500m", "2", "1e3", "1k", "1Ki", "1.5M", "64Mi"].map(|text| parse(text).unwrap());
        assert_eq!(parsed, [0.5, 2.0, 1e3, 1e3, 1024.0, 1.5e6, 67_108_864.0]);
        assert_eq!(["", "Mi", "1MB", "1K", "1i", "-1", "1 Gi"].map(parse), [None; 7]);
    }
}
