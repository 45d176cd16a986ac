//! The `weir` binary as a user runs it.
#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::process::{Command, Stdio};

/// The exit code, and standard output and error together.
fn weir(arguments: &[&str], input: &str) -> (Option<i32>, String) {
    let mut child = Command::new(env!("CARGO_BIN_EXE_weir"))
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn check_prints_the_derived_parameters() {
    let (code, output) = weir(&["check", "examples/limits.yaml"], "");
    assert_eq!(code, Some(0));
    for line in [
        "900/s, burst 2000",
        "850/s, 85 waiting, for at most 100ms",
        "login: 5/10min, SlidingWindow",
    ] {
        assert!(output.contains(line), "{output}");
    }
}

#[test]
fn check_fails_with_the_line_and_field_of_a_mistake() {
    let policy = include_str!("../../examples/policy.yaml").replace("50/s", "50");
    let expected =
        "error: <stdin>:10: spec.capacity.perPod: 50 needs a period, such as 50/s or 50/min\n";
    assert_eq!(weir(&["check", "-"], &policy), (Some(1), expected.into()));
}

#[test]
fn load_goes_to_no_other_host_unasked() {
    let (code, output) = weir(&["sample-load", "http://shop.invalid/"], "");
    assert_eq!(code, Some(1));
    assert!(output.contains("--i-own-the-target"), "{output}");
}

#[test]
fn the_demo_cuts_both_pods_and_recovers() {
    let (code, output) = weir(&["demo"], "");
    assert_eq!(code, Some(0), "{output}");
    for pod in ["shop-a", "shop-b"] {
        for reason in ["CpuHigh", "Recovered"] {
            assert!(output.contains(&format!("> {pod} {reason}: ")), "{output}");
        }
    }
}
