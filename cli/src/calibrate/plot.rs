//! The load curve: latency against rate, for a terminal and as SVG.

use super::search::Step;
use crate::output::table;

const BAR: f64 = 40.0;
/// The plot's left, top, width and height, in pixels.
const AREA: (f64, f64, f64, f64) = (70.0, 40.0, 540.0, 260.0);

fn worst(steps: &[Step]) -> f64 {
    steps.iter().map(|step| step.p95).fold(1e-3, f64::max)
}

/// `steps` are in the order of their rates.
pub(super) fn text(steps: &[Step]) -> Vec<String> {
    let row = |step: &Step| {
        let note = match (step.was_cut_short, step.is_overload) {
            (true, _) => " overloaded, and stopped early",
            (_, true) => " overloaded",
            _ => "",
        };
        vec![
            format!("{:.1}/s", step.rate),
            format!("{:.1}ms", step.p50 * 1e3),
            format!("{:.1}ms", step.p95 * 1e3),
            format!("{:.0}%", step.failed_share * 100.0),
            "#".repeat((step.p95 / worst(steps) * BAR).ceil() as usize) + note,
        ]
    };
    table(&[">RATE", ">P50", ">P95", ">FAILED", ""], steps.iter().map(row))
}

/// A round step that splits `most` into at most six.
fn tick(most: f64) -> f64 {
    let power = 10f64.powf((most / 6.0).log10().floor());
    [1.0, 2.0, 5.0, 10.0]
        .map(|step| step * power)
        .into_iter()
        .find(|step| step * 6.0 >= most)
        .unwrap_or(most)
}

pub(super) fn svg(steps: &[Step], knee: Option<f64>) -> String {
    let (left, top, width, height) = AREA;
    let (fastest, slowest) =
        (steps.iter().map(|s| s.rate).fold(1.0, f64::max) * 1.05, worst(steps) * 1.05e3);
    let x = |rate: f64| left + rate / fastest * width;
    let y = |millis: f64| top + height - millis / slowest * height;
    let label = |x: f64, y: f64, anchor: &str, fill: &str, text: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}" fill="{fill}">{text}</text>"#)
    };
    let ticks = |most: f64| {
        (0..=6)
            .map(move |n| (f64::from(n) * tick(most) * 1e3).round() / 1e3)
            .filter(move |v| *v <= most)
    };
    let mut parts = vec![r#"<rect width="640" height="350" fill="white"/>"#.to_string()];
    for millis in ticks(slowest) {
        parts.push(format!(r##"<path d="M{left} {:.0}h{width}" stroke="#ddd"/>"##, y(millis)));
        parts.push(label(left - 8.0, y(millis) + 4.0, "end", "#444", &format!("{millis} ms")));
    }
    parts.extend(
        ticks(fastest)
            .map(|rate| label(x(rate), top + height + 18.0, "middle", "#444", &rate.to_string())),
    );
    parts.push(label(left + width / 2.0, 340.0, "middle", "#444", "requests a second"));
    for (place, name, colour) in [(0.0, "p50", "#0b6bcb"), (40.0, "p95", "#c2410c")] {
        let latency = |step: &Step| if name == "p50" { step.p50 } else { step.p95 };
        let points: Vec<_> =
            steps.iter().map(|step| (x(step.rate), y(latency(step) * 1e3))).collect();
        let line: String = points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        parts.push(format!(
            r#"<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        ));
        parts.extend(
            points.iter().map(|(x, y)| {
                format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#)
            }),
        );
        parts.push(label(left + place, 24.0, "start", colour, name));
    }
    if let Some(knee) = knee {
        parts.push(format!(
            r##"<path d="M{:.0} {top}v{height}" stroke="#444" stroke-dasharray="4"/>"##,
            x(knee)
        ));
        parts.push(label(x(knee), 24.0, "middle", "#111", &format!("Q = {knee}/s")));
    }
    let open = r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 350" font-family="sans-serif" font-size="13">"#;
    format!("{open}\n{}\n</svg>\n", parts.join("\n"))
}
