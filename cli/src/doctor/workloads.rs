//! What injection would do to each workload of a namespace.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use serde_json::{Value, json};
use weir_operator::inject::quota::headroom;
use weir_operator::inject::resources::{Resource, total};
use weir_operator::inject::{Context, INJECT_LABEL, SKIPPED_ANNOTATION, inject, injection};
use weir_operator::survey::{POD_SECURITY_LABEL, Survey};
use weir_protocol::bootstrap::{Bootstrap, Capture, KernelDrop, Mesh, Operator};

use super::admission::{Verdict, allows_net_admin, dry_run};
use super::{Findings, Installed, Level, items, name_of, traffic};
use crate::cluster::Cluster;

const OPT_OUT: &str = "label its pods weir.dev/inject=disabled";

/// A workload's pod with and without a sidecar, and how many of them have yet to get one.
struct Growth {
    specs: [Value; 2],
    pods: i64,
}

async fn list<K: kube::Resource<DynamicType = ()>>(
    cluster: &Cluster,
    findings: &mut Findings,
) -> Vec<Value> {
    let listed = cluster.api::<K>().list(&ListParams::default()).await;
    findings
        .readable(&K::plural(&()), listed)
        .into_iter()
        .flatten()
        .map(|object| json!(object))
        .collect()
}

/// As the workload's controller would make it.
fn pod_of(workload: &Value) -> Value {
    let spec = workload["spec"].pointer("/jobTemplate/spec").unwrap_or(&workload["spec"]);
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": format!("{}-", name_of(workload))}});
    json_patch::merge(&mut pod, &spec["template"]);
    let claims = items(&spec["volumeClaimTemplates"]).map(
        |it| json!({"name": name_of(it), "persistentVolumeClaim": {"claimName": name_of(it)}}),
    );
    let volumes = Vec::from_iter(items(&pod["spec"]["volumes"]).cloned().chain(claims));
    json_patch::merge(&mut pod, &json!({"spec": {"volumes": volumes}}));
    pod
}

fn labelled(pod: &Value, inject: &str) -> Value {
    let mut pod = pod.clone();
    let made_by_server = json!({"uid": null, "name": null, "creationTimestamp": null, "generation": null, "managedFields": null});
    json_patch::merge(&mut pod, &json!({"metadata": made_by_server, "status": null}));
    json_patch::merge(&mut pod, &json!({"metadata": {"labels": {INJECT_LABEL: inject}}}));
    pod
}

/// Fills in what the namespace's label leaves to the cluster's default.
async fn pod_security(
    cluster: &Cluster,
    survey: &mut Survey,
    installed: &Installed,
    findings: &mut Findings,
) {
    const SUBJECT: &str = "Pod Security";
    let capture = |is_restricted| {
        if is_restricted { "no NET_ADMIN, so Port capture" } else { "Redirect capture is allowed" }
    };
    if let Some(is_restricted) = survey.is_restricted {
        let level =
            survey.metadata.labels.as_ref().and_then(|labels| labels.get(POD_SECURITY_LABEL));
        return findings.ok(
            SUBJECT,
            format!("{}: {}", level.map_or("the platform's", |it| it), capture(is_restricted)),
        );
    }
    let tried = findings
        .readable(SUBJECT, allows_net_admin(cluster, &installed.defaults.image).await)
        .flatten();
    let believed = installed.default_level.as_ref().map(|level| level != "privileged");
    survey.is_restricted = tried.map(|is_allowed| !is_allowed).or(believed);
    survey.surroundings.is_unsure = survey.is_restricted.is_none();
    let Some(is_restricted) = survey.is_restricted else {
        let fix =
            format!("set sidecar.podSecurityDefault, or label the namespace {POD_SECURITY_LABEL}");
        return findings.add(
            Level::Warning,
            SUBJECT,
            "the cluster's default could not be found",
            fix,
        );
    };
    let message = format!("the cluster's default: {}", capture(is_restricted));
    if installed.namespace.is_none() || believed == Some(is_restricted) {
        return findings.ok(SUBJECT, message);
    }
    let level = if believed == Some(false) { Level::Fault } else { Level::Warning };
    let fix = format!(
        "set sidecar.podSecurityDefault={}",
        if is_restricted { "restricted" } else { "privileged" }
    );
    findings.add(level, SUBJECT, format!("{message}; the operator does not know that"), fix);
}

/// With no webhook to ask, the injector runs here, and the API server judges what it made.
fn inject_here(admitted: &Value, survey: &Survey, installed: &Installed) -> Value {
    let context = Context {
        defaults: &installed.defaults,
        operator: Operator {
            address: String::new(),
            server_name: String::new(),
            ca: String::new(),
        },
        is_restricted: survey.is_restricted == Some(true),
        plan: "{}",
        wants_cpu: false,
        surroundings: &survey.surroundings,
        nonce: "",
    };
    let mut pod = labelled(admitted, "disabled");
    let patch = inject(&pod, &context).patch;
    // It was made from this very pod.
    _ = json_patch::patch(&mut pod, &patch);
    pod
}

fn describe(bootstrap: &Bootstrap) -> String {
    let port = |number: u16| match bootstrap.guessed.contains(&number) {
        true => format!("{number} (taken for HTTP)"),
        false => number.to_string(),
    };
    let ports = Vec::from_iter(bootstrap.ports.iter().map(|it| port(it.app))).join(", ");
    let behind = match bootstrap.mesh {
        Some(Mesh::Istio) => ", behind Istio",
        Some(Mesh::Linkerd { .. }) => ", behind Linkerd",
        None => "",
    };
    format!("gets a sidecar, with {:?} capture of port {ports}{behind}", bootstrap.capture)
}

fn fix_for_refusal(why: &str) -> String {
    let fix = if why.contains("NET_ADMIN") || why.contains("PodSecurity") || why.contains("runAs") {
        "annotate its pods weir.dev/capture=Port"
    } else if why.contains("quota") {
        "raise the quota"
    } else {
        "let that rule allow the containers weir-capture and weir-sidecar"
    };
    format!("{fix}, or {OPT_OUT}")
}

/// The pod as it would be admitted with no sidecar and with one, if it would get one.
async fn try_out(
    (cluster, survey, installed): (&Cluster, &Survey, &Installed),
    (subject, pod): (&str, &Value),
    findings: &mut Findings,
) -> Option<[Value; 2]> {
    if pod["metadata"]["labels"][INJECT_LABEL] == "disabled" {
        findings.ok(subject, "its label keeps the sidecar out");
        return None;
    }
    let before = match findings
        .readable(subject, dry_run::<Pod>(cluster, &labelled(pod, "disabled")).await)?
    {
        Verdict::Admitted(before) => before,
        Verdict::Refused(why) => {
            findings.add(
                Level::Warning,
                subject,
                format!("one more pod is refused even without Weir: {why}"),
                "mend that, and run this again",
            );
            return None;
        }
    };
    let asked = if installed.answers {
        labelled(pod, "enabled")
    } else {
        inject_here(&before, survey, installed)
    };
    match findings.readable(subject, dry_run::<Pod>(cluster, &asked).await)? {
        Verdict::Admitted(after) if injection(&after).is_some() => return Some([before, after]),
        Verdict::Admitted(after) => {
            let why = after["metadata"]["annotations"][SKIPPED_ANNOTATION].as_str();
            let message = format!(
                "starts with no sidecar: {}",
                why.unwrap_or("the webhook is not called for it")
            );
            findings.add(
                Level::Warning,
                subject,
                message,
                format!("remove that cause, or if it needs no protection, {OPT_OUT}"),
            );
        }
        Verdict::Refused(why) => findings.add(
            Level::Fault,
            subject,
            format!("is refused with a sidecar: {why}"),
            fix_for_refusal(&why),
        ),
    }
    None
}

/// Each pod is fitted to what is left when it comes, so only their sum shows that the last would not start.
fn examine_quota(quota: &Value, growths: &[Growth], findings: &mut Findings) {
    let subject = format!("ResourceQuota {}", name_of(quota));
    for (bound, resource) in
        ["requests", "limits"].into_iter().flat_map(|bound| Resource::ALL.map(|it| (bound, it)))
    {
        let counted = growths.iter().filter_map(|Growth { specs, pods }| {
            let [before, after] = specs.each_ref().map(|spec| total(spec, bound, resource));
            Some((
                headroom(quota, &specs[1], bound, resource)?.left,
                (after - before) * pods,
                before,
            ))
        });
        let Some((left, sidecars, surge)) = counted.reduce(|a, b| (a.0, a.1 + b.1, a.2.max(b.2)))
        else {
            continue;
        };
        let (key, text) = (format!("{bound}.{}", resource.name()), |amount| resource.text(amount));
        let message = format!(
            "{key} has {} left; sidecars need {}, and a rollout's extra pod {}",
            text(left),
            text(sidecars),
            text(surge)
        );
        match sidecars + surge - left {
            short @ 1.. if sidecars > 0 => findings.add(
                Level::Fault,
                &subject,
                message,
                format!("raise {key} by {}", text(short)),
            ),
            _ => findings.ok(&subject, message),
        }
    }
}

pub(super) async fn examine(
    cluster: &Cluster,
    mut survey: Survey,
    installed: &Installed,
    findings: &mut Findings,
) {
    pod_security(cluster, &mut survey, installed, findings).await;
    let name = &cluster.namespace;
    let is_labelled = survey
        .metadata
        .labels
        .iter()
        .any(|labels| labels.get(INJECT_LABEL).is_some_and(|it| it == "enabled"));
    let state = match is_labelled {
        true => "is labelled for injection".into(),
        false => format!(
            "is not labelled yet; this is what follows kubectl label namespace {name} {INJECT_LABEL}=enabled"
        ),
    };
    findings.ok(&format!("namespace {name}"), state);
    let workloads = [
        ("Deployment", list::<Deployment>(cluster, findings).await),
        ("StatefulSet", list::<StatefulSet>(cluster, findings).await),
        ("DaemonSet", list::<DaemonSet>(cluster, findings).await),
        ("CronJob", list::<CronJob>(cluster, findings).await),
    ];
    let (running, services) = (list::<Pod>(cluster, findings).await, &survey.surroundings.services);
    traffic::examine_peers(&running, &survey.surroundings, findings);
    let mut growths = Vec::new();
    for (kind, workload) in
        workloads.iter().flat_map(|(kind, all)| all.iter().map(move |it| (kind, it)))
    {
        let subject = format!("{kind} {}", name_of(workload));
        let Some(pods) =
            try_out((cluster, &survey, installed), (&subject, &pod_of(workload)), findings).await
        else {
            continue;
        };
        let Some((_, bootstrap)) = injection(&pods[1]) else { continue };
        findings.ok(&subject, describe(&bootstrap));
        if !bootstrap.shares_cache || bootstrap.kernel_drop == Some(KernelDrop::Enabled) {
            findings.add(
                Level::Warning,
                &subject,
                "its sidecar needs an emptyDir",
                "give kubectl drain --delete-emptydir-data",
            );
        }
        if bootstrap.capture == Capture::Port {
            traffic::examine_services((&subject, &pods[1]), &bootstrap, services, findings);
        }
        traffic::examine_egress(
            (&subject, &pods[1]),
            &survey.surroundings.network_policies,
            findings,
        );
        let is_done = |pod: &&Value| {
            traffic::selects(&workload["spec"]["selector"], pod) && injection(pod).is_some()
        };
        let wanted = workload["spec"]["replicas"]
            .as_i64()
            .or(workload["status"]["desiredNumberScheduled"].as_i64());
        let left = wanted.unwrap_or(1) - running.iter().filter(is_done).count() as i64;
        growths.push(Growth { specs: pods.map(|mut pod| pod["spec"].take()), pods: left.max(0) });
    }
    survey.surroundings.quotas.iter().for_each(|quota| examine_quota(quota, &growths, findings));
}
