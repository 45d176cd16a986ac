//! The containers and volumes that the injector adds.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weir_protocol::AUDIENCE;
use weir_protocol::bootstrap::{self, Bootstrap, Capture, KernelDrop, SIDECAR_USER};

use super::undo::{ADDED_VARIABLE, Added};
use super::{CAPTURE_NAME, Context, Defaults, KERNEL_NAME, SIDECAR_NAME, annotation, items};

/// Linux refuses to start a process with a variable over 128 KiB. A larger plan is only pushed.
const MAX_EMBEDDED_PLAN_BYTES: usize = 96 << 10;
/// Every name that [`volumes`] can give.
pub(super) const VOLUMES: [&str; 4] = ["weir-token", "weir-secret", "weir-cache", KERNEL_NAME];

/// The kubelet expands `$(NAME)` and `$$` in a value.
fn literal(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value.replace('$', "$$")})
}

/// The JSON that [`literal`] put in a container's variable.
pub(super) fn read_literal<T: DeserializeOwned>(container: &Value, name: &str) -> Option<T> {
    let variable = items(&container["env"]).find(|variable| variable["name"] == name)?;
    serde_json::from_str(&variable["value"].as_str()?.replace("$$", "$")).ok()
}

/// The `resources` of the sidecar, and of the container for kernel drop.
pub(super) struct Sizes {
    pub(super) sidecar: Value,
    pub(super) keeper: Value,
    /// In bytes, for a sidecar with no limit to read.
    pub(super) budget: Option<i64>,
}

pub(super) fn init_containers(
    pod: &Bootstrap,
    sizes: &Sizes,
    added: &Added,
    context: &Context,
) -> Vec<Value> {
    let (defaults, user) = (context.defaults, context.surroundings.user);
    let plan = if context.plan.len() > MAX_EMBEDDED_PLAN_BYTES { "{}" } else { context.plan };
    let node = |field: &str| json!({"name": bootstrap::NODE_IPS_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": field}}});
    let settings = literal(bootstrap::BOOTSTRAP_VARIABLE, &json!(pod).to_string());
    let container = |name: &str, command: &str, rest: Value| {
        let mut container = json!({
            "name": name,
            "image": defaults.image,
            "imagePullPolicy": defaults.image_pull_policy,
            "command": ["/weir-sidecar", command],
            "resources": sizes.sidecar,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "runAsUser": user.unwrap_or(SIDECAR_USER),
                "runAsGroup": user.unwrap_or(SIDECAR_USER),
                "runAsNonRoot": true,
                "readOnlyRootFilesystem": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        json_patch::merge(&mut container, &rest);
        container
    };
    // A container's added capabilities take effect only for root.
    let as_root = |added: &[&str]| json!({"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": added}});
    let capture = container(
        CAPTURE_NAME,
        "capture",
        json!({"env": [settings], "securityContext": as_root(&["NET_ADMIN"])}),
    );

    let named = pod.ports.iter().filter(|_| pod.capture == Capture::Port);
    let ports = named
        .map(|port| (port.name.as_str(), port.sidecar))
        .chain([("weir-admin", pod.admin_port)]);
    let ports: Vec<_> =
        ports.map(|(name, port)| json!({"name": name, "containerPort": port})).collect();
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": {"path": path, "port": pod.admin_port},
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    let native_sidecar = json!({
        // It starts before the app, and stops after it.
        "restartPolicy": "Always",
        "ports": ports,
        "env": [
            settings,
            literal(bootstrap::PLAN_VARIABLE, plan),
            {"name": bootstrap::POD_IP_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            literal("WEIR_THREADS", &defaults.threads.to_string()),
            literal("WEIR_LOG", &defaults.log_level),
            literal(ADDED_VARIABLE, &json!(added).to_string()),
            // Some clusters of 1.29 refuse `status.hostIPs`.
            node("status.hostIP"),
        ],
        "volumeMounts": [
            {"name": "weir-token", "mountPath": bootstrap::TOKEN_DIRECTORY, "readOnly": true},
            {"name": "weir-secret", "mountPath": bootstrap::SECRET_DIRECTORY, "readOnly": true},
        ],
        "startupProbe": probe("/ready", 1, 60),
        "livenessProbe": probe("/live", 10, 6),
        // The kubelet runs it when the pod is deleted. SIGTERM comes only once the app has gone.
        "lifecycle": {"preStop": {"httpGet": {"path": pod.pre_stop_path, "port": pod.admin_port}}},
    });
    let mut sidecar = container(SIDECAR_NAME, "pod", native_sidecar);
    let cache = json!({"name": "weir-cache", "mountPath": bootstrap::CACHE_DIRECTORY});
    super::append(&mut sidecar, "volumeMounts", (!pod.shares_cache).then_some(cache));
    let budget =
        sizes.budget.map(|bytes| literal("WEIR_MEMORY", &(bytes >> 20).max(16).to_string()));
    super::append(&mut sidecar, "env", budget);
    let keeper = (pod.kernel_drop == Some(KernelDrop::Enabled)).then(|| {
        let mount = json!({"name": KERNEL_NAME, "mountPath": bootstrap::KERNEL_DIRECTORY});
        super::append(&mut sidecar, "volumeMounts", [mount.clone()]);
        let rest = json!({
            "restartPolicy": "Always",
            "env": [settings, node("status.hostIPs")],
            "volumeMounts": [mount],
            "securityContext": as_root(&["BPF", "NET_ADMIN", "PERFMON"]),
        });
        let mut keeper = container(KERNEL_NAME, "kernel", rest);
        keeper["resources"] = sizes.keeper.clone();
        keeper
    });
    let capture = Some(capture).filter(|_| pod.capture == Capture::Redirect);
    capture.into_iter().chain(keeper).chain([sidecar]).collect()
}

/// The name of the Secret that the kubelet mounts. The operator never reads it.
pub(super) fn secret_name(pod: &Value, defaults: &Defaults) -> Result<String, String> {
    let name = annotation(pod, "secret").unwrap_or(&defaults.secret);
    let is_label = |label: &str| {
        let is_plain = label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        is_plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    match name.len() <= 253 && name.split('.').all(is_label) {
        true => Ok(name.into()),
        false => Err(format!("weir.dev/secret is {name:?}, which is not a Secret's name")),
    }
}

pub(super) fn volumes(secret: &str, pod: &Bootstrap) -> Vec<Value> {
    let token =
        json!({"audience": AUDIENCE, "expirationSeconds": 3600, "path": bootstrap::TOKEN_FILE});
    let mut volumes = vec![
        json!({"name": "weir-token", "projected": {"sources": [{"serviceAccountToken": token}]}}),
        // Projected, since a ServiceAccount can forbid plain volumes of Secrets that it does not list.
        json!({"name": "weir-secret", "projected": {"sources": [{"secret": {"name": secret, "optional": true}}]}}),
    ];
    if !pod.shares_cache {
        // In memory, since the cluster autoscaler will not move a pod that has one on disk.
        volumes.push(
            json!({"name": "weir-cache", "emptyDir": {"medium": "Memory", "sizeLimit": "20Mi"}}),
        );
    }
    if pod.kernel_drop == Some(KernelDrop::Enabled) {
        volumes.push(
            json!({"name": KERNEL_NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}),
        );
    }
    volumes
}
