//! The chart's alerts, by Prometheus' own tester.

use crate::said;

#[test]
fn each_alert_fires_on_its_fault_and_on_nothing_else() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/alerts.yaml");
    let verdict = said("promtool", &["test", "rules", cases], "");
    assert!(verdict.contains("SUCCESS"), "{verdict}");
}
