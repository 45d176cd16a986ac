//! The cluster as a whole: its version, nodes, platform, network plug-in and meshes.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use weir_operator::survey::{METRICS_GROUP, Platform, minor_version};

use super::{Findings, Installed, Level};
use crate::cluster::Cluster;

const OLDEST_MINOR: u32 = 29;
const AWS_NETWORK: &str = "Amazon VPC CNI";
/// By how the name of its DaemonSet begins.
const PLUG_INS: [(&str, &str); 12] = [
    ("cilium", "Cilium"),
    ("anetd", "Cilium"),
    ("calico-node", "Calico"),
    ("canal", "Canal"),
    ("aws-node", AWS_NETWORK),
    ("azure-cns", "Azure CNI"),
    ("kube-flannel", "Flannel"),
    ("ovnkube-node", "OVN-Kubernetes"),
    ("antrea-agent", "Antrea"),
    ("weave-net", "Weave Net"),
    ("kindnet", "kindnet"),
    ("kube-router", "kube-router"),
];
/// By an API group of its own, and whether the sidecar can stand behind it.
const MESHES: [(&str, &str, bool); 4] = [
    ("networking.istio.io", "Istio", true),
    ("policy.linkerd.io", "Linkerd", true),
    ("kuma.io", "Kuma", false),
    ("consul.hashicorp.com", "Consul", false),
];

fn name(platform: &Platform, nodes: &[Node]) -> Option<&'static str> {
    let is_talos = |node: &Node| {
        node.status.iter().flat_map(|it| &it.node_info).any(|it| it.os_image.starts_with("Talos"))
    };
    let signs = [
        (platform.is_autopilot, "GKE Autopilot"),
        (platform.is_gke(), "GKE"),
        (platform.version.contains("-eks-"), "EKS"),
        (platform.is_aks, "AKS"),
        (platform.has("security.openshift.io"), "OpenShift"),
        (platform.version.contains("+k3s"), "k3s"),
        (nodes.iter().any(is_talos), "Talos"),
    ];
    signs.into_iter().find_map(|(is_it, name)| is_it.then_some(name))
}

fn examine_nodes(nodes: &[Node], installed: &Installed, findings: &mut Findings) {
    let linux = nodes
        .iter()
        .filter_map(|node| Some((node.name_any(), node.status.as_ref()?.node_info.as_ref()?)));
    let linux = Vec::from_iter(linux.filter(|(_, info)| info.operating_system == "linux"));
    if let Some((name, info)) =
        linux.iter().find(|(_, info)| minor_version(&info.kubelet_version) < OLDEST_MINOR)
    {
        let message = format!(
            "{name} runs kubelet {}, where a pod with a sidecar never starts",
            info.kubelet_version
        );
        findings.add(Level::Fault, "nodes", message, "upgrade every node to 1.29 or later");
    }
    let present =
        Vec::from_iter(BTreeSet::from_iter(linux.iter().map(|(_, info)| &*info.architecture)));
    let built_for = installed.defaults.architectures();
    // With no value it is the operator's own, which only a cluster of one kind shows.
    let is_covered = match installed.defaults.architectures.is_empty() {
        true => present.len() < 2,
        false => present.iter().all(|it| built_for.contains(it)),
    };
    let message = format!("{} on Linux, {}", linux.len(), present.join(" and "));
    if is_covered {
        return findings.ok("nodes", message);
    }
    let fix = format!(
        "push an image for each and set sidecar.architectures={{{}}}, or confine workloads by kubernetes.io/arch",
        present.join(",")
    );

    findings.add(
        Level::Warning,
        "nodes",
        format!(
            "{message}; a pod gets no sidecar if it may run where Weir's image is not built for"
        ),
        fix,
    );
}

fn judge(
    platform: &Platform,
    nodes: &[Node],
    daemons: Option<&[String]>,
    installed: &Installed,
    findings: &mut Findings,
) {
    match minor_version(&platform.version) {
        ..OLDEST_MINOR => findings.add(
            Level::Fault,
            "Kubernetes",
            format!("{} has no native sidecars", platform.version),
            "upgrade to 1.29 or later",
        ),
        _ => findings.ok("Kubernetes", &platform.version),
    }
    if !nodes.is_empty() {
        examine_nodes(nodes, installed, findings);
    }
    let runs = |start: &str| daemons.into_iter().flatten().any(|name| name.starts_with(start));
    let plug_ins = BTreeSet::from_iter(
        PLUG_INS.into_iter().filter(|(start, _)| runs(start)).map(|(_, name)| name),
    );
    match name(platform, nodes).filter(|_| !installed.answers) {
        Some(name @ ("GKE" | "GKE Autopilot")) => {
            let message = format!(
                "{name}; a private cluster's firewall keeps the API server from the webhook's usual port"
            );
            findings.add(Level::Warning, "platform", message, "set webhook.port=10250");
        }
        Some("EKS") if !plug_ins.is_empty() && !plug_ins.contains(AWS_NETWORK) => {
            let message = "EKS, whose API server cannot reach pods on an overlay network";
            findings.add(Level::Warning, "platform", message, "set operator.hostNetwork=true");
        }
        _ => findings
            .ok("platform", name(platform, nodes).unwrap_or("none that needs values of its own")),
    }
    if daemons.is_some() {
        let names = Vec::from_iter(plug_ins).join(" and ");
        findings.ok("network plug-in", if names.is_empty() { "not recognised" } else { &names });
    }
    match platform.has(METRICS_GROUP) {
        true => findings.ok("metrics API", "gives apps' CPU for feedback"),
        false if installed.defaults.app_cpu == "enabled" => {}
        false => findings.add(
            Level::Warning,
            "metrics API",
            "there is none, so only pods that share their processes with the sidecar get CPU feedback",
            "install metrics-server, or write feedback.cpu in each policy",
        ),
    }
    let meshes = Vec::from_iter(MESHES.into_iter().filter(|(group, ..)| platform.has(group)));
    for (_, mesh, is_known) in &meshes {
        let mode = if *mesh == "Istio" && runs("ztunnel") { ", with ambient mode" } else { "" };
        match is_known {
            true => {
                findings.ok("mesh", format!("{mesh}{mode}; the sidecar stands behind its proxy"))
            }
            false => findings.add(
                Level::Warning,
                "mesh",
                format!("{mesh}; a pod with its proxy gets no sidecar"),
                "protect the ingress's pods, outside the mesh",
            ),
        }
    }
    if meshes.is_empty() {
        findings.ok("mesh", "none");
    }
}

pub(super) async fn examine(
    cluster: &Cluster,
    platform: &Platform,
    installed: &Installed,
    findings: &mut Findings,
) {
    let (client, all) = (&cluster.client, ListParams::default());
    let nodes = findings
        .readable("nodes", Api::<Node>::all(client.clone()).list(&all).await)
        .map(|it| it.items);
    let daemons = findings.readable(
        "network plug-in",
        Api::<DaemonSet>::all(client.clone()).list_metadata(&all).await,
    );
    let daemons = daemons.map(|all| Vec::from_iter(all.iter().map(|it| it.name_any())));
    judge(platform, &nodes.unwrap_or_default(), daemons.as_deref(), installed, findings);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Those that are not ok. Each node is its kubelet's version and its architecture.
    fn troubles(version: &str, nodes: &[(&str, &str)], daemons: &[&str]) -> Vec<(Level, String)> {
        let node = |(kubelet, architecture): &(&str, &str)| {
            let info = json!({"kubeletVersion": kubelet, "architecture": architecture, "operatingSystem": "linux"});
            serde_json::from_value(json!({"status": {"nodeInfo": info}})).unwrap()
        };
        let api_groups = vec![METRICS_GROUP.into()];
        let (platform, mut findings) = (
            Platform { version: version.into(), api_groups, ..Platform::default() },
            Findings::default(),
        );
        let daemons = Vec::from_iter(daemons.iter().map(|it| it.to_string()));
        judge(
            &platform,
            &Vec::from_iter(nodes.iter().map(node)),
            Some(&daemons),
            &Installed::absent().unwrap(),
            &mut findings,
        );
        findings.0.into_iter().filter_map(|it| Some((it.level, it.fix?))).collect()
    }

    #[test]
    fn each_platform_is_told_the_value_that_it_needs() {
        let warning = |fix: &str| vec![(Level::Warning, fix.to_string())];
        assert_eq!(
            troubles("v1.33.2-gke.1111000", &[], &["anetd"]),
            warning("set webhook.port=10250")
        );
        assert_eq!(
            troubles("v1.31.4-eks-2d5f260", &[], &["calico-node"]),
            warning("set operator.hostNetwork=true")
        );
        assert_eq!(troubles("v1.31.4-eks-2d5f260", &[], &["aws-node", "calico-node"]), []);
        assert_eq!(troubles("v1.30.3+k3s1", &[("v1.30.3+k3s1", "arm64")], &[]), []);
    }

    #[test]
    fn nodes_where_the_sidecar_cannot_run_are_named() {
        let mixed = troubles("v1.34.0", &[("v1.34.0", "amd64"), ("v1.34.0", "arm64")], &[]);
        assert!(mixed[0].1.contains("sidecar.architectures={amd64,arm64}"));
        for (version, nodes) in [("v1.28.9", &[][..]), ("v1.30.0", &[("v1.28.3", "amd64")])] {
            assert!(matches!(troubles(version, nodes, &[])[..], [(Level::Fault, _)]), "{version}");
        }
    }
}
