//! Rates, durations, percentages and networks, parsed once from the way people write them.
//!
//! Each has a schema pattern that lets the API server refuse what `from_str` would.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use weir_plan::{Cpu, MONTH};

const SECONDS_IN: [(&[&str], f64); 5] = [
    (&["ms", "millisecond", "milliseconds"], 0.001),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["m", "min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hr", "hrs", "hour", "hours"], 3600.0),
    (&["d", "day", "days"], 86_400.0),
];
const UNIT: &str = "(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)";
/// A decimal above zero.
const NUMBER: &str = r"(0*[1-9][0-9]*(\.[0-9]+)?|0*\.[0-9]*[1-9][0-9]*)";
const LARGEST_COUNT: f64 = 1e9;
const LONGEST: Duration = Duration::from_secs(366 * 86_400);

/// Splits `10 ms` into the number, if there is one, and the rest.
fn split_number(text: &str) -> (Option<f64>, &str) {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    match text[..end].parse() {
        Ok(number) => (Some(number), text[end..].trim_start()),
        Err(_) => (None, text),
    }
}

fn duration(number: f64, unit: &str) -> Option<Duration> {
    let (_, seconds) = SECONDS_IN.iter().find(|(names, _)| names.contains(&unit))?;
    Duration::try_from_secs_f64(number * seconds).ok()
}

fn in_range(duration: &Duration) -> bool {
    (Duration::from_micros(1)..=LONGEST).contains(duration)
}

/// A count per period, such as `100/s` or `5/10m`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: f64,
    pub period: Duration,
}

impl Rate {
    pub fn per_second(self) -> f64 {
        self.count / self.period.as_secs_f64()
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let not_a_rate =
            || format!("{text:?} is not a rate; write a count per period, such as 100/s or 5/10m");
        let (count, rest) = split_number(&lower);
        let count = count.ok_or_else(not_a_rate)?;
        if rest.is_empty() {
            return Err(format!("{count} needs a period, such as {count}/s or {count}/min"));
        }
        let (noun, period) = rest.split_once('/').ok_or_else(not_a_rate)?;
        let (periods, unit) = split_number(period);
        let is_month = periods.is_none_or(|periods| periods == 1.0)
            && ["mo", "month", "months"].contains(&unit);
        let period = duration(periods.unwrap_or(1.0), unit)
            .or(is_month.then_some(MONTH))
            .filter(|_| ["", "r", "req", "request", "requests"].contains(&noun.trim()))
            .ok_or_else(not_a_rate)?;
        if !(1e-6..=LARGEST_COUNT).contains(&count) {
            return Err(format!(
                "the count in {text:?} must be above 0 and at most {LARGEST_COUNT}"
            ));
        }
        if !in_range(&period) {
            return Err(format!("the period in {text:?} must be above 0 and at most 366 days"));
        }
        Ok(Self { count, period })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period =
            if self.period == MONTH { "month".into() } else { Span(self.period).to_string() };
        let unit = period.strip_prefix('1').filter(|unit| unit.starts_with(char::is_alphabetic));
        write!(f, "{}/{}", self.count, unit.unwrap_or(&period))
    }
}

/// A length of time, such as `100ms`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (number, unit) = split_number(&lower);
        number.and_then(|number| duration(number, unit)).filter(in_range).map(Self).ok_or_else(
            || {
                format!(
                    "{text:?} is not a duration; write a number above 0 and a unit, such as 100ms"
                )
            },
        )
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_micros() {
            micros if micros % 3_600_000_000 == 0 => write!(f, "{}h", micros / 3_600_000_000),
            micros if micros % 60_000_000 == 0 => write!(f, "{}min", micros / 60_000_000),
            micros if micros % 1_000_000 == 0 => write!(f, "{}s", micros / 1_000_000),
            micros => write!(f, "{}ms", micros as f64 / 1e3),
        }
    }
}

/// Bytes a second, such as `500B/s` or `2KiB/s`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ByteRate(pub f64);

impl FromStr for ByteRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const BYTES_IN: [(&str, f64); 6] = [
            ("b", 1.0),
            ("bytes", 1.0),
            ("kb", 1e3),
            ("kib", 1024.0),
            ("mb", 1e6),
            ("mib", 1_048_576.0),
        ];
        let lower = text.to_lowercase();
        let (count, rest) = split_number(&lower);
        let rate = rest.split_once('/').and_then(|(size, period)| {
            let (_, bytes) = BYTES_IN.iter().find(|(name, _)| *name == size.trim())?;
            Some(count? * bytes / duration(1.0, period.trim())?.as_secs_f64())
        });
        rate.filter(|rate| rate.is_finite())
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a rate of bytes, such as 500B/s or 2KiB/s"))
    }
}

impl fmt::Display for ByteRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}B/s", self.0)
    }
}

/// A fraction in (0, 1], written as a percentage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match split_number(text) {
            (Some(percent), "%") if percent > 0.0 && percent <= 100.0 => Ok(Self(percent / 100.0)),
            _ => Err(format!("{text:?} is not a percentage above 0% and up to 100%, such as 20%")),
        }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1e8).round() / 1e6)
    }
}

/// A share of the app's CPU limit, such as `70%`, or cores, such as `800m` or `2`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuAmount(pub Cpu);

impl FromStr for CpuAmount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match split_number(text) {
            (Some(_), "%") => text.parse().map(|Percent(share)| Self(Cpu::Share(share))),
            (Some(millicores), "m") if millicores > 0.0 => Ok(Self(Cpu::Cores(millicores / 1e3))),
            (Some(cores), "") if cores > 0.0 => Ok(Self(Cpu::Cores(cores))),
            _ => Err(format!(
                "{text:?} is neither a percentage, such as 70%, nor cores, such as 800m"
            )),
        }
    }
}

impl fmt::Display for CpuAmount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Cpu::Share(share) => Percent(share).fmt(f),
            Cpu::Cores(cores) => write!(f, "{}m", cores * 1e3),
        }
    }
}

/// A CIDR range, or a single address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (address, prefix) = match text.trim().split_once('/') {
            Some((address, prefix)) => (address, Some(prefix)),
            None => (text.trim(), None),
        };
        let network = address.parse::<IpAddr>().ok().and_then(|address| match prefix {
            Some(prefix) => IpNet::new(address, prefix.parse().ok()?).ok(),
            None => Some(address.into()),
        });
        network.map(|network| Self(network.trunc())).ok_or_else(|| {
            format!("{text:?} is not an address or a CIDR range, such as 192.0.2.0/24")
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A [`Network`], or `list:NAME` for those of an `AddressList`.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Network(Network),
    List(String),
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(name) = text.trim().strip_prefix("list:") else {
            return text.parse().map(Self::Network);
        };
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
        match name.trim_start() {
            name if (1..=253).contains(&name.len()) && name.chars().all(is_plain) => {
                Ok(Self::List(name.into()))
            }
            _ => Err(format!("{text:?} does not name an AddressList, as list:cloudflare does")),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(network) => network.fmt(f),
            Self::List(name) => write!(f, "list:{name}"),
        }
    }
}

/// A status such as `401`, or a class such as `4xx`: the first and the last that it covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statuses(pub u16, pub u16);

impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bound = |digit| {
            text.trim()
                .to_lowercase()
                .replace("xx", digit)
                .parse()
                .ok()
                .filter(|_| text.trim().len() == 3)
        };
        match (bound("00"), bound("99")) {
            (Some(first @ 100..600), Some(last)) if last - first < 100 => Ok(Self(first, last)),
            _ => {
                Err(format!("{text:?} is neither a status, such as 401, nor a class, such as 4xx"))
            }
        }
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == self.1 { self.0.fmt(f) } else { write!(f, "{}xx", self.0 / 100) }
    }
}

/// A bare number is parsed as text, so that its error says what is missing.
fn parse_scalar<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: FromStr<Err = String>,
    D: Deserializer<'de>,
{
    match Value::deserialize(deserializer)? {
        Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    }
    .map_err(de::Error::custom)
}

macro_rules! written_as_text {
    ($($name:ident => $schema:expr;)*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                parse_scalar(deserializer)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )*};
}

const PERCENT: &str = r"(100(\.0+)?|[1-9][0-9]?(\.[0-9]+)?|0?\.[0-9]*[1-9][0-9]*) *%";
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";

fn network_pattern() -> String {
    let v6 = "([0-9a-fA-F]{0,4}:){2,8}[0-9a-fA-F.]{0,15}";
    format!(r"({OCTET}\.){{3}}{OCTET}(/(3[0-2]|[12]?[0-9]))?|{v6}(/(12[0-8]|(1[01]|[1-9])?[0-9]))?")
}

written_as_text! {
    // An integer gets past the type check only to be refused with a better message.
    Rate => json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": format!("(?i)^ *{NUMBER} *(r|req|requests?)? */ *({NUMBER}? *{UNIT}|1? *(mo|months?)) *$"),
        "x-kubernetes-validations": [{
            // With `==`, the estimated cost grows with the longest possible string.
            "rule": "type(self) in [string]",
            "message": "a rate needs a period, such as 100/s or 600/min",
        }],
    });
    Span => json_schema!({"type": "string", "pattern": format!("(?i)^ *{NUMBER} *{UNIT} *$")});
    ByteRate => json_schema!({
        "type": "string",
        "pattern": format!(r"(?i)^ *([0-9]+(\.[0-9]+)?|\.[0-9]+) *(b|bytes|[km]i?b) */ *{UNIT} *$"),
    });
    Percent => json_schema!({"type": "string", "pattern": format!("^ *{PERCENT} *$")});
    CpuAmount => json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": format!("^ *({PERCENT}|{NUMBER} *m?) *$"),
    });
    Network => json_schema!({
        "type": "string", "maxLength": 64, "pattern": format!("^ *({}) *$", network_pattern()),
    });
    Source => json_schema!({
        "type": "string",
        "maxLength": 260,
        "pattern": format!("^ *({}|list: *[-.a-z0-9]+) *$", network_pattern()),
    });
    Statuses => json_schema!({
        "x-kubernetes-int-or-string": true, "pattern": "^ *[1-5]([0-9]{2}|[xX]{2}) *$",
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Parses `text`, and checks that the schema's pattern agrees and that printing round-trips.
    fn parse<T>(text: &str) -> Result<T, String>
    where
        T: FromStr<Err = String> + JsonSchema + fmt::Display + fmt::Debug + PartialEq,
    {
        let schema = T::json_schema(&mut SchemaGenerator::default());
        let pattern = regex::Regex::new(schema.get("pattern").unwrap().as_str().unwrap()).unwrap();
        let parsed = text.parse::<T>();
        assert_eq!(pattern.is_match(text), parsed.is_ok(), "{text:?} gave {parsed:?}");
        if let Ok(value) = &parsed {
            assert_eq!(value.to_string().parse().as_ref(), Ok(value));
        }
        parsed
    }

    #[test]
    fn rates_are_read_as_people_write_them() {
        for (text, count, seconds) in [
            ("100/s", 100.0, 1),
            ("600/min", 600.0, 60),
            ("600/minute", 600.0, 60),
            ("5/10m", 5.0, 600),
            ("0.5/s", 0.5, 1),
            ("10r/s", 10.0, 1),
            ("100 / Second", 100.0, 1),
            (" 9 req/2 days", 9.0, 172_800),
        ] {
            assert_eq!(parse(text), Ok(Rate { count, period: Duration::from_secs(seconds) }));
        }
    }

    #[test]
    fn a_bare_count_is_asked_for_its_period() {
        assert_eq!(
            parse::<Rate>("100").unwrap_err(),
            "100 needs a period, such as 100/s or 100/min"
        );
    }

    #[test]
    fn the_schema_and_the_parser_refuse_the_same_mistakes() {
        for text in ["", "fast", "0/s", "-1/s", "1/0s", "1,000/s", "1e3/s", "1/week", "1/s/s", "/s"]
        {
            assert!(parse::<Rate>(text).is_err());
        }
        for text in ["1/2months", "1/0.5mo"] {
            assert!(parse::<Rate>(text).is_err());
        }
        for text in ["list:", "list:Big", "lists:a", "cloudflare"] {
            assert!(parse::<Source>(text).is_err());
        }
        for text in ["", "99", "600", "4x", "40x", "xx4", "6xx", "+40", "0401"] {
            assert!(parse::<Statuses>(text).is_err());
        }
        for text in ["100", "0ms", "soon", "-1s"] {
            assert!(parse::<Span>(text).is_err());
        }
        for text in ["500", "500/s", "500B", "1GB/s", "-1B/s"] {
            assert!(parse::<ByteRate>(text).is_err());
        }
        for text in ["20", "0%", "101%", "0.2"] {
            assert!(parse::<Percent>(text).is_err());
        }
        for text in ["0", "150%", "2 cores"] {
            assert!(parse::<CpuAmount>(text).is_err());
        }
        for text in ["10.0.0.0/33", "10.0.0/8", "300.0.0.1", "010.0.0.1", "::/129", "example.com"] {
            assert!(parse::<Network>(text).is_err());
        }
    }

    #[test]
    fn other_values_are_read_with_their_units() {
        assert_eq!(parse("1.5 s"), Ok(Span(Duration::from_millis(1500))));
        assert_eq!(parse("2 KiB/s"), Ok(ByteRate(2048.0)));
        assert_eq!(parse("0B/s"), Ok(ByteRate(0.0)));
        assert_eq!(parse("9 / Month"), Ok(Rate { count: 9.0, period: MONTH }));
        assert_eq!(parse("list: a-b"), Ok(Source::List("a-b".into())));
        assert_eq!([parse("401"), parse("4XX")], [Ok(Statuses(401, 401)), Ok(Statuses(400, 499))]);
        assert_eq!(parse("12.5%"), Ok(Percent(0.125)));
        assert_eq!(parse("70%"), Ok(CpuAmount(Cpu::Share(0.7))));
        assert_eq!(parse("800m"), Ok(CpuAmount(Cpu::Cores(0.8))));
        assert_eq!(parse("2"), Ok(CpuAmount(Cpu::Cores(2.0))));
        for (text, network) in [
            ("10.0.8.1/24", "10.0.8.0/24"),
            ("192.0.2.1", "192.0.2.1/32"),
            ("2001:DB8::/32", "2001:db8::/32"),
            ("::ffff:192.0.2.1", "::ffff:192.0.2.1/128"),
        ] {
            assert_eq!(parse(text), Ok(Network(network.parse().unwrap())));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn any_rate_that_parses_is_finite_and_positive(text in "[0-9.]{0,12}[ré ]?/[0-9.]{0,9}[smd]") {
            if let Ok(rate) = text.parse::<Rate>() {
                prop_assert!(rate.per_second().is_finite() && rate.per_second() > 0.0);
            }
        }
    }
}
