//! Objects and sidecar messages go in; pushes and statuses come out.
#![allow(clippy::unwrap_used)]

mod cpu;
mod mesh;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use weir_limiter::plan::Cpu;
use weir_limiter::{Plan, Report, Tuning};
use weir_operator::fleet::*;
use weir_policy::status::{RateLimitPolicyStatus, Reading};
use weir_protocol::bootstrap::{Capture, ProtectedPort};
use weir_protocol::{FromSidecar, Hello, VERSION};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn name(name: &str) -> Name {
    Name { namespace: "shop".into(), name: name.into() }
}

fn labels() -> Labels {
    [("app".into(), "shop".into())].into()
}

fn policy(id: &str, generation: i64, per_pod: impl Into<Value>) -> PolicyObject {
    let spec =
        json!({"selector": {"matchLabels": labels()}, "capacity": {"perPod": per_pod.into()}});
    PolicyObject { name: name(id), uid: id.into(), generation, spec, ..PolicyObject::default() }
}

fn pod(id: &str) -> PodObject {
    let ports = vec![ProtectedPort { app: 8080, sidecar: 14700, name: "http".into() }];
    PodObject {
        id: PodId { namespace: "shop".into(), uid: id.into() },
        name: id.into(),
        labels: labels(),
        is_terminating: false,
        is_ready: true,
        cpu_limit: Some(1.0),
        sidecar: Injection::Present(Sidecar {
            capture: Capture::Port,
            ports,
            sees_app: true,
            is_behind_mesh: false,
            may_lose_peer: false,
        }),
        ..PodObject::default()
    }
}

fn hello() -> Hello {
    Hello { version: VERSION.into(), ..Hello::default() }
}

struct Rig {
    fleet: Fleet,
    sidecar: Attachment,
    second: i64,
}

impl Rig {
    fn new(policy: PolicyObject, hello: Hello) -> Self {
        let mut fleet = Fleet::default();
        fleet.apply_policy(policy);
        fleet.apply_pod(pod("a"));
        Self { sidecar: fleet.attach(pod("a").id, hello).unwrap(), fleet, second: 0 }
    }

    /// One pod that has acknowledged a policy for 100/s.
    fn programmed() -> Self {
        let mut rig = Self::new(policy("p", 1, "100/s"), hello());
        rig.acknowledge(None);
        rig
    }

    fn desired(&mut self) -> Desired {
        self.sidecar.desired.borrow_and_update().clone().unwrap()
    }

    fn was_pushed(&self) -> bool {
        self.sidecar.desired.has_changed().unwrap()
    }

    fn say(&mut self, message: FromSidecar) {
        self.second += 1;
        self.fleet.receive(&self.sidecar.session, message, at(self.second));
    }

    fn acknowledge(&mut self, error: Option<&str>) {
        let epoch = self.desired().epoch;
        self.say(FromSidecar::Ack { epoch, error: error.map(Into::into) });
    }

    fn report(&mut self, epoch: u64, cpu: Option<f64>) {
        let (interval, latency) = (Duration::from_secs(1), Some(Duration::from_secs(1)));
        let report =
            Report { interval, latency, cpu, forwarded: 85, completed: 85, ..Report::default() };
        self.say(FromSidecar::Report { epoch, report });
    }

    fn status_of(&mut self, id: &str) -> RateLimitPolicyStatus {
        let updates = self.fleet.take_statuses(false, at(self.second));
        updates.into_iter().find(|update| update.policy == name(id)).unwrap().status
    }

    /// The reasons of Accepted, Programmed and Degraded.
    fn reasons(&mut self) -> String {
        let conditions = self.status_of("p").conditions;
        conditions.into_iter().map(|condition| condition.reason).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn a_policy_is_programmed_only_once_acknowledged_and_again_after_an_edit() {
    let mut rig = Rig::new(policy("p", 1, "100/s"), hello());
    assert_eq!(rig.reasons(), "Accepted Pending Healthy");
    rig.acknowledge(None);
    let status = rig.status_of("p");
    assert_eq!((status.pods_matched, status.pods_protected), (1, 1));
    assert_eq!(status.effective.unwrap().rate, "85/s");

    rig.fleet.apply_policy(policy("p", 2, "200/s"));
    assert_eq!(rig.reasons(), "Accepted Pending Healthy");
    rig.acknowledge(None);
    assert_eq!(rig.reasons(), "Accepted Enforced Healthy");
}

#[test]
fn nothing_is_pushed_or_written_when_nothing_changed() {
    let mut rig = Rig::programmed();
    let status = Some(rig.status_of("p"));
    rig.fleet.apply_policy(PolicyObject { status, ..policy("p", 1, "100/s") });
    rig.fleet.apply_pod(pod("a"));
    (0..5).for_each(|_| rig.report(1, Some(0.1)));
    assert!(!rig.was_pushed());
    assert_eq!(rig.fleet.take_statuses(false, at(999)), []);
}

#[test]
fn a_failed_write_is_tried_again() {
    let mut rig = Rig::programmed();
    let status = rig.status_of("p");
    rig.fleet.status_failed(name("p"));
    assert_eq!(rig.status_of("p"), status);
}

#[test]
fn a_cut_is_pushed_and_explained_and_older_reports_are_ignored() {
    let mut rig = Rig::programmed();
    rig.report(1, Some(1.0));
    rig.report(1, Some(1.0));
    assert_eq!(rig.desired().tuning.rate, 0.8);
    assert_eq!(rig.status_of("p").effective.unwrap().rate, "85/s");
    rig.acknowledge(None);
    let status = rig.status_of("p");
    assert_eq!(status.effective.unwrap().rate, "68/s");
    let expected = "the app's CPU is at 100% of its 1000m limit, above 70%: rate 85 -> 68/s";
    assert_eq!(status.last_cut.unwrap().message, expected);

    rig.report(2, Some(1.0));
    let events: Vec<_> =
        rig.fleet.take_notices().iter().map(|notice| notice.merits_event).collect();
    assert_eq!(events, [true, false]);
}

#[test]
fn a_new_leader_goes_on_from_the_sidecars_tuning() {
    let tuning = Tuning { rate: 0.3, burst: 0.5 };
    assert_eq!(
        Rig::new(policy("p", 1, "100/s"), Hello { tuning, ..hello() }).desired().tuning,
        tuning
    );
}

#[test]
fn a_new_leader_does_not_report_sidecars_that_are_still_on_their_way() {
    let status = Some(Rig::programmed().status_of("p"));
    let mut fleet = Fleet::default();
    fleet.apply_policy(PolicyObject { status, ..policy("p", 1, "100/s") });
    fleet.apply_pod(pod("a"));
    assert_eq!(fleet.take_statuses(true, at(1)), []);
    assert_eq!(fleet.take_statuses(false, at(9))[0].status.conditions[2].reason, "SidecarDetached");
}

#[test]
fn an_invalid_edit_keeps_the_last_plan_even_across_a_restart() {
    let mut rig = Rig::programmed();
    rig.fleet.apply_policy(policy("p", 2, 100));
    assert!(!rig.was_pushed());
    assert_eq!(rig.reasons(), "Invalid Invalid StalePlan");
    assert!(!Rig::new(policy("p", 2, 100), hello()).was_pushed());

    rig.fleet.status_failed(name("p"));
    let stored = PolicyObject { status: Some(rig.status_of("p")), ..policy("p", 2, 100) };
    let mut restarted = Rig::new(stored, hello());
    assert_eq!(restarted.desired().plan.document, rig.desired().plan.document);
    assert_eq!(restarted.reasons(), "Invalid Invalid StalePlan");
}

#[test]
fn the_older_policy_holds_a_pod_until_it_is_deleted() {
    let mut rig = Rig::programmed();
    rig.fleet.apply_policy(PolicyObject { created: at(5), ..policy("later", 1, "1000/s") });
    assert!(!rig.was_pushed());
    let programmed = &rig.status_of("later").conditions[1];
    assert_eq!(programmed.reason, "Conflict");
    assert!(programmed.message.ends_with("pod a is held by the older policy p"));

    rig.fleet.remove_policy(&name("p"));
    assert_eq!(rig.desired().plan.plan.policy, "later");
    rig.fleet.remove_policy(&name("later"));
    assert_eq!(rig.desired().plan.plan, Plan::default());
}

#[test]
fn a_policy_reaches_only_matching_pods_of_its_own_namespace() {
    let mut rig = Rig::programmed();
    assert_eq!(rig.fleet.starting_plan("shop", &labels()).plan.policy, "p");
    assert_eq!(rig.fleet.starting_plan("other", &labels()).plan, Plan::default());
    assert!(
        rig.fleet.attach(PodId { namespace: "other".into(), uid: "a".into() }, hello()).is_none()
    );
    rig.fleet.apply_pod(PodObject { labels: Labels::new(), ..pod("a") });
    assert_eq!(rig.desired().plan.plan, Plan::default());
    assert_eq!(rig.reasons(), "Accepted NoPods Healthy");
}

#[test]
fn status_says_why_a_pod_is_not_protected() {
    let mut rig = Rig::new(policy("p", 1, "100/s"), hello());
    rig.acknowledge(Some("unknown field"));
    assert_eq!(rig.reasons(), "Accepted PlanRejected Healthy");

    let mut rig = Rig::programmed();
    rig.fleet.apply_pod(PodObject { sidecar: Injection::Absent, ..pod("b") });
    assert_eq!(rig.reasons(), "Accepted NoSidecar Healthy");
    rig.fleet.apply_pod(PodObject { is_terminating: true, ..pod("b") });
    rig.report(1, None);
    assert_eq!(rig.reasons(), "Accepted Enforced CpuUnreadable");
    rig.fleet.detach(&rig.sidecar.session);
    assert_eq!(rig.reasons(), "Accepted SidecarDetached SidecarDetached");
}

#[test]
fn status_names_the_real_cause_of_a_missing_sidecar() {
    for (labelled_at, cause) in [
        (None, "label the namespace"),
        (Some(at(9)), "older than"),
        (Some(at(1)), "did not answer"),
    ] {
        let mut rig = Rig::programmed();
        rig.fleet.apply_namespace("shop", labelled_at);
        rig.fleet.apply_pod(PodObject { sidecar: Injection::Absent, created: at(5), ..pod("b") });
        let message = rig.status_of("p").conditions.swap_remove(1).message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_service_that_goes_around_the_sidecar_is_reported_with_its_patch() {
    let mut rig = Rig::programmed();
    let service = |target| ServiceObject {
        name: name("web"),
        selector: labels(),
        is_headless: false,
        is_external: false,
        targets: vec![None, Some(target)],
    };
    rig.fleet.apply_service(service(Target::Number(8080)));
    let patch = r#"patch service web --type json -p '[{"op":"replace","path":"/spec/ports/1/targetPort","value":"http"}]'"#;
    assert!(rig.status_of("p").conditions[1].message.ends_with(patch));
    rig.fleet.apply_service(service(Target::Name("http".into())));
    assert_eq!(rig.reasons(), "Accepted Enforced Healthy");
    rig.fleet.apply_service(service(Target::Number(9000)));
    assert_eq!(rig.reasons(), "Accepted ServiceBypass Healthy");
}

#[test]
fn status_names_the_denominator_when_the_app_has_no_cpu_limit() {
    let mut rig = Rig::programmed();
    rig.fleet.apply_pod(PodObject { cpu_limit: None, ..pod("a") });
    assert!(rig.status_of("p").advice[0].contains("a share of the node's cores"));
}

#[test]
fn a_pods_new_stream_voids_its_old_one() {
    let mut rig = Rig::programmed();
    let new = rig.fleet.attach(pod("a").id, hello()).unwrap();
    assert!(rig.sidecar.desired.has_changed().is_err());
    rig.report(1, Some(1.0));
    rig.fleet.detach(&rig.sidecar.session);
    assert_eq!(new.desired.borrow().as_ref().unwrap().tuning, Tuning::NONE);
    assert_eq!(rig.fleet.sidecars().count(), 1);
}

#[test]
fn an_older_sidecar_is_named_and_keeps_its_last_plan_if_it_cannot_read_the_next() {
    let old = Hello { version: "0.1.0".into(), ..hello() };
    let mut rig = Rig::new(policy("p", 1, "100/s"), old);
    rig.acknowledge(None);
    let conditions = rig.status_of("p").conditions;
    assert_eq!([&conditions[1].reason, &conditions[2].reason], ["Enforced", "SidecarTooOld"]);
    assert!(conditions[2].message.starts_with("pod a has sidecar 0.1.0"), "{conditions:?}");
    assert!(rig.sidecar.shares.has_changed().is_err(), "it takes no part in its fleet");

    rig.fleet.apply_policy(policy("p", 2, "200/s"));
    rig.acknowledge(Some("unknown field"));
    assert_eq!(rig.reasons(), "Accepted SidecarTooOld SidecarTooOld");
    assert_eq!(rig.fleet.sidecars().next().unwrap().enforcing.unwrap().0.pod_rate(), Some(85.0));
}

#[test]
fn status_warns_of_a_cpu_autoscaler_that_feedback_keeps_from_firing() {
    let mut rig = Rig::programmed();
    let cpu_requests = vec![("app".into(), 0.9), ("weir-sidecar".into(), 0.1)];
    rig.fleet.apply_pod(PodObject {
        workload: Some("Deployment/shop".into()),
        cpu_requests,
        ..pod("a")
    });
    let mut warns = |workload: &str, container: Option<&str>, amount, has_other_metrics| {
        let cpu = vec![CpuTarget { container: container.map(Into::into), amount }];
        let workload = workload.into();
        rig.fleet.apply_autoscaler(AutoscalerObject {
            name: name("hpa"),
            workload,
            cpu,
            has_other_metrics,
        });
        rig.fleet.status_failed(name("p"));
        rig.status_of("p").advice.concat().contains("hpa can never add a pod")
    };
    assert!(warns("Deployment/shop", None, Cpu::Share(0.7), false));
    assert!(warns("Deployment/shop", None, Cpu::Cores(0.8), false));
    assert!(!warns("Deployment/shop", Some("app"), Cpu::Share(0.7), false));
    assert!(!warns("Deployment/shop", None, Cpu::Share(0.5), false));
    assert!(!warns("Deployment/shop", None, Cpu::Share(0.7), true));
    assert!(!warns("Deployment/other", None, Cpu::Share(0.7), false));
}

#[test]
fn an_override_is_active_once_acknowledged_and_ends_by_itself() {
    let mut rig = Rig::programmed();
    let block = |id: &str, policy: &str, deny: &str| OverrideObject {
        name: name(id),
        spec: json!({"policyRef": {"name": policy}, "expiresAt": at(100).to_string(), "deny": [deny]}),
        is_disposable: id == "good",
        ..OverrideObject::default()
    };
    for object in [
        block("bad", "p", "nobody"),
        block("good", "p", "192.0.2.1"),
        block("stray", "q", "192.0.2.2"),
    ] {
        rig.fleet.apply_override(object);
    }
    let states = |rig: &mut Rig| {
        rig.fleet.take_statuses(false, at(0));
        let updates = rig.fleet.take_override_statuses();
        Vec::from_iter(
            updates
                .iter()
                .map(|u| format!("{} {:?} {}", u.name.name, u.status.state, u.should_delete)),
        )
    };
    assert_eq!(
        states(&mut rig),
        ["bad Invalid false", "good Pending false", "stray NoPolicy false"]
    );
    let desired = rig.desired();
    assert!(desired.plan.plan.deny.len() == 1 && desired.plan.document.contains("\"until\":100"));
    rig.acknowledge(None);
    assert_eq!(states(&mut rig), ["good Active false"]);
    assert_eq!(states(&mut rig), [""; 0]);

    rig.fleet.tick(at(100));
    assert_eq!(rig.desired().plan.plan.deny, []);
    assert_eq!(states(&mut rig), ["good Expired true", "stray Expired false"]);
    rig.fleet
        .apply_override(OverrideObject { is_disposable: true, ..block("stray", "q", "192.0.2.2") });
    assert_eq!(states(&mut rig), ["stray Expired true"]);
}

#[test]
fn what_a_pod_sees_becomes_advice_in_status_until_the_policy_is_edited() {
    let mut rig = Rig::programmed();
    let report = Report {
        interval: Duration::from_secs(1),
        untrusted_proxy: "10.0.8.1".parse().ok(),
        ..Report::default()
    };
    (0..30).for_each(|_| rig.say(FromSidecar::Report { epoch: 0, report: report.clone() }));
    assert!(rig.status_of("p").advice.concat().contains("through 10.0.8.1"));
    rig.fleet.apply_policy(policy("p", 2, "200/s"));
    rig.acknowledge(None);
    assert_eq!(rig.status_of("p").advice, [""; 0]);
}

#[test]
fn status_shows_how_pods_read_the_capacity_and_follows_only_a_real_change() {
    let mut rig = Rig::programmed();
    assert_eq!(rig.status_of("p").capacity, None);
    for (reading, expected) in [
        (1.1, Some((Reading::Mix, "100/s"))),
        (5.0, Some((Reading::Costlier, "500/s"))),
        (5.5, None),
    ] {
        let report = Report { reading: Some(reading), cpu: Some(0.1), ..Report::default() };
        rig.say(FromSidecar::Report { epoch: 0, report });
        let update = rig.fleet.take_statuses(false, at(rig.second)).pop();
        let shown = update.map(|update| update.status.capacity.unwrap());
        assert_eq!(shown.as_ref().map(|it| (it.reading, &*it.usual_mix)), expected);
    }
}
