//! Starting from a file, reloading it, retuning, and stopping.

use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::*;

#[test]
fn a_bad_file_is_refused_with_its_field_and_line() {
    let mut sidecar = Sidecar::spawn("capacity:\n  perPod: 100", App::new().address(), &[]);
    let expected =
        "error: policy.yaml:7: spec.capacity.perPod: 100 needs a period, such as 100/s or 100/min";
    assert_eq!(sidecar.logged("error"), expected);
    assert_eq!(sidecar.process.wait().unwrap().code(), Some(1));
}

#[test]
fn a_bad_reload_keeps_the_last_plan_and_a_good_one_keeps_the_balances() {
    let sidecar = Sidecar::before_plain_app("limits: [{name: a, rate: 2/h}]", &[]);
    assert_eq!(sidecar.statuses(GET), [200, 200, 429]);

    std::fs::write(&sidecar.file, policy("limits: [{name: a, rate: 9999/s}]\ndeny: [nobody]"))
        .unwrap();
    assert!(sidecar.logged("the last good plan stays").contains("policy.yaml:7: spec.deny[0]"));
    std::fs::remove_file(&sidecar.file).unwrap();
    sidecar.logged("the last good plan stays");
    assert_eq!(sidecar.statuses(GET), [429]);

    std::fs::write(&sidecar.file, policy("limits: [{name: a, rate: 3/h, burst: 50}]")).unwrap();
    sidecar.logged("plan in force");
    assert_eq!(sidecar.statuses(GET), [429]);
    std::fs::write(&sidecar.file, policy("limits: [{name: a, rate: 3/h, mode: Bypass}]")).unwrap();
    sidecar.logged("plan in force");
    assert_eq!(sidecar.statuses(GET), [200; 5]);
}

#[test]
fn a_capacity_file_that_holds_zero_is_named_and_ignored() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, r#"{"perPod":0}"#).unwrap();
    let flags = ["--capacity-file", file.path().to_str().unwrap()];
    let sidecar = Sidecar::spawn("", App::answering(), &flags);
    sidecar.logged("perPod must be above 0");
    assert_eq!(sidecar.started().statuses(GET), [200; 20]);
}

#[test]
fn a_file_behind_a_swapped_symlink_is_reloaded() {
    let sidecar = Sidecar::before_plain_app(ROOMY, &[]);
    let (target, link) = (sidecar.file.with_extension("v2"), sidecar.file.with_extension("link"));
    std::fs::write(&target, policy(&format!("{ROOMY}\ndeny: [127.0.0.1]"))).unwrap();
    std::os::unix::fs::symlink(target, &link).unwrap();
    std::fs::rename(link, &sidecar.file).unwrap();
    sidecar.logged("plan in force");
    assert_eq!(sidecar.statuses(GET), [403]);
}

#[test]
fn alone_it_halves_its_own_burst_when_connections_are_high() {
    let spec = "tokenBucket: {rate: 10/s, burst: 80}\nfeedback: {connections: {above: 2}}";
    let sidecar = Sidecar::before_plain_app(spec, &[]);
    let _open = [(); 3].map(|()| sidecar.connect());
    sidecar.logged("3 open connections are above 2");
    sidecar.await_metric("weir_effective_burst 40.0");
}

#[test]
fn the_cpu_of_the_apps_short_lived_children_is_read() {
    let busy =
        "while kill -0 $PPID; do sh -c 'i=0; while [ $i -lt 9000 ]; do i=$((i+1)); done'; done";
    let mut app = Command::new("sh").args(["-c", busy]).stderr(Stdio::null()).spawn().unwrap();
    let sidecar = Sidecar::before_plain_app(ROOMY, &["--app-pid", &app.id().to_string()]);
    let cores = sidecar.await_page("a CPU reading", |page| {
        page.lines().find_map(|line| line.strip_prefix("weir_app_cpu_cores ")?.parse::<f64>().ok())
    });
    app.kill().unwrap();
    app.wait().unwrap();
    assert!(cores > 0.02 && cores < 1.5, "{cores}");
}

#[test]
fn sigterm_finishes_the_requests_in_progress_and_then_exits() {
    let (mut sidecar, app) = Sidecar::with_app(ROOMY);
    assert_eq!(["/ready", "/live"].map(|path| sidecar.admin_get(path).status), [200; 2]);
    let (mut idle, mut busy) = (sidecar.connect(), sidecar.send(GET));
    let mut worker = app.accept();
    worker.head();

    kill_process(Pid::from_child(&sidecar.process), Signal::TERM).unwrap();
    assert_eq!(idle.rest(), "");
    assert_eq!(sidecar.admin_get("/ready").status, 503);
    worker.send(OK);
    assert_eq!(busy.response().body, "ok");
    assert!(sidecar.process.wait().unwrap().success());
}
