//! Adds the sidecar to a pod.
//!
//! It works on the raw JSON and answers with a patch, so fields that Weir does not know survive.

mod containers;
mod fitness;
mod mesh;
mod ports;
mod probes;
pub(crate) mod quantity;
pub mod quota;
pub mod resources;
mod surroundings;
mod undo;

use json_patch::Patch;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_protocol::bootstrap::{BOOTSTRAP_VARIABLE, Bootstrap, Capture, KernelDrop, Operator};

use self::containers::Sizes;
pub(crate) use self::fitness::{PEER_ANNOTATION, may_lose_peer};
pub use self::fitness::{allows_port, way_from_outside};
pub(crate) use self::mesh::MESH_PROXIES;
use self::resources::{Resource, Wishes};
pub use self::surroundings::Surroundings;

/// With `enabled` or `disabled`, on a pod or on its namespace.
pub const INJECT_LABEL: &str = "weir.dev/inject";
pub(crate) const SIDECAR_NAME: &str = "weir-sidecar";
pub(crate) const CAPTURE_NAME: &str = "weir-capture";
pub(crate) const KERNEL_NAME: &str = "weir-kernel";
/// Holds the reason why a pod that asked for a sidecar got none.
pub const SKIPPED_ANNOTATION: &str = "weir.dev/skipped";

/// The chart's values. A pod's annotations override them.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Defaults {
    pub image: String,
    pub image_pull_policy: String,
    pub image_pull_secrets: Vec<String>,
    /// `Auto`, `Redirect` or `Port`.
    pub capture: String,
    /// `Auto`, `enabled` or `disabled`.
    pub app_cpu: String,
    /// `enabled` or `disabled`.
    #[serde(default)]
    pub kernel_drop: Option<String>,
    pub secret: String,
    /// `requests` and `limits`, as in a container.
    pub resources: Value,
    pub threads: u32,
    pub log_level: String,
    /// `Auto`, `Keep` or `Rewrite`.
    #[serde(default)]
    pub readiness_probe: Option<String>,
    /// `Auto`, `privileged`, `baseline` or `restricted`.
    #[serde(default)]
    pub pod_security_default: Option<String>,
    /// Those that the image is built for, as nodes' labels name them. With none, this program's own.
    #[serde(default)]
    pub architectures: Vec<String>,
}

impl Defaults {
    /// The cluster's Pod Security default, unless that is `Auto`.
    pub fn stated_level(&self) -> Option<String> {
        self.pod_security_default.clone().filter(|level| level != "Auto")
    }

    pub fn architectures(&self) -> Vec<&str> {
        let own = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        self.architectures
            .iter()
            .map(|it| &**it)
            .chain(self.architectures.is_empty().then_some(own))
            .collect()
    }
}

/// Everything but the pod itself that decides the patch.
pub struct Context<'a> {
    pub defaults: &'a Defaults,
    pub operator: Operator,
    /// Whether the pod's namespace forbids NET_ADMIN.
    pub is_restricted: bool,
    /// From [`weir_protocol::encode_plan`].
    pub plan: &'a str,
    /// The pod's policy writes `feedback.cpu`.
    pub wants_cpu: bool,
    pub surroundings: &'a Surroundings,
    /// Nobody can guess it.
    pub nonce: &'a str,
}

pub struct Injected {
    pub patch: Patch,
    /// For whoever creates the pod.
    pub warning: Option<String>,
}

/// Never refuses a pod: one that cannot take a sidecar starts without, and is marked with why.
pub fn inject(pod: &Value, context: &Context) -> Injected {
    let unchanged = Injected { patch: Patch::default(), warning: None };
    if !pod["spec"].is_object() || !pod["metadata"].is_object() {
        return unchanged;
    }
    let mut bare = pod.clone();
    if let Some((sidecar, bootstrap)) = injection(pod) {
        // A mesh's webhook may have run since.
        if mesh::of(pod) == Ok(bootstrap.mesh) {
            return unchanged;
        }
        undo::withdraw(&mut bare["spec"], sidecar, &bootstrap);
    }
    match with_sidecar(bare.clone(), context) {
        Ok(injected) => Injected { patch: json_patch::diff(pod, &injected), warning: None },
        Err(reason) => skip(pod, bare, &reason),
    }
}

/// Marks a pod with why it gets no sidecar. `bare` is what it is to be otherwise.
pub(crate) fn skip(pod: &Value, mut bare: Value, reason: &str) -> Injected {
    json_patch::merge(
        &mut bare,
        &json!({"metadata": {"annotations": {SKIPPED_ANNOTATION: reason}}}),
    );
    Injected {
        patch: json_patch::diff(pod, &bare),
        warning: Some(format!("Weir added no sidecar: {reason}")),
    }
}

/// A pod's sidecar, and what that was told.
pub fn injection(pod: &Value) -> Option<(&Value, Bootstrap)> {
    let sidecar = items(&pod["spec"]["initContainers"]).find(|it| it["name"] == SIDECAR_NAME)?;
    Some((sidecar, containers::read_literal(sidecar, BOOTSTRAP_VARIABLE)?))
}

/// Of an array. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The objects in a list that is a field of `parent`. It adds no field.
fn objects_mut<'a>(
    parent: &'a mut Value,
    field: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let list = parent.get_mut(field).and_then(Value::as_array_mut);
    list.into_iter().flatten().filter(|item| item.is_object())
}

fn append(spec: &mut Value, field: &str, new: impl IntoIterator<Item = Value>) {
    let all: Vec<_> = items(&spec[field]).cloned().chain(new).collect();
    if !all.is_empty() {
        spec[field] = all.into();
    }
}

fn annotation<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][format!("weir.dev/{name}")].as_str().map(str::trim)
}

/// Whether a pod's annotation, or else the default, is the first of two words. `None` for `Auto`.
fn choice(
    pod: &Value,
    (name, default): (&str, Option<&str>),
    [yes, no]: [&str; 2],
) -> Result<Option<bool>, String> {
    match annotation(pod, name).or(default).unwrap_or("auto") {
        word if word.eq_ignore_ascii_case(yes) => Ok(Some(true)),
        word if word.eq_ignore_ascii_case(no) => Ok(Some(false)),
        word if word.eq_ignore_ascii_case("auto") => Ok(None),
        other => Err(format!("weir.dev/{name} is {other:?}; use {yes} or {no}")),
    }
}

/// With what has become of kernel drop, if it is wanted.
fn size(
    pod: &mut Value,
    wants_keeper: bool,
    context: &Context,
) -> Result<(Sizes, Option<KernelDrop>), String> {
    let wishes = Wishes::read(&context.defaults.resources, pod)?;
    let may_drop = fitness::ban(pod, context).or(fitness::doubt(pod, context)).is_none();
    let spec = &mut pod["spec"];
    let sidecar = resources::fit(spec, wishes, context.surroundings)?;
    let budget = wishes
        .memory_limit()
        .filter(|_| Resource::Memory.amount(&sidecar["limits"]["memory"]).unwrap_or(0) == 0);
    let mut keeper = None;
    if wants_keeper && may_drop {
        // Its maps count as its memory.
        let wishes = json!({"requests": {"cpu": "5m", "memory": "16Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}});
        let mut fuller = spec.clone();
        append(&mut fuller, "containers", [json!({"resources": sidecar})]);
        keeper =
            resources::fit(&mut fuller, Wishes::read(&wishes, &Value::Null)?, context.surroundings)
                .ok();
        spec.get_mut("resources").into_iter().for_each(|own| *own = fuller["resources"].take());
    }
    let kernel_drop = wants_keeper.then_some(if keeper.is_some() {
        KernelDrop::Enabled
    } else {
        KernelDrop::Forbidden
    });
    Ok((Sizes { sidecar, keeper: keeper.unwrap_or_default(), budget }, kernel_drop))
}

fn with_sidecar(mut pod: Value, context: &Context) -> Result<Value, String> {
    const SWITCH: [&str; 2] = ["enabled", "disabled"];
    let defaults = context.defaults;
    fitness::check(&pod, context)?;
    let (mesh, listed) = (mesh::of(&pod)?, annotation(&pod, "ports"));
    let (ports, admin_port) = ports::choose(&pod["spec"], listed)?;
    let guessed = ports.iter().filter(|_| listed.is_none()).map(|port| port.app).collect();
    let capture = fitness::capture(&pod, &ports, mesh.is_some(), context)?;
    let can_share = !fitness::needs_pid_1(&pod["spec"]);
    let sees_app =
        choice(&pod, ("app-cpu", can_share.then_some(&*defaults.app_cpu)), SWITCH)?.unwrap_or(
            can_share && (context.wants_cpu || pod["spec"]["shareProcessNamespace"] == true),
        ) && pod["spec"]["shareProcessNamespace"] != false
            && pod["spec"]["hostPID"] != true;
    let keeps_readiness = choice(
        &pod,
        ("readiness-probe", defaults.readiness_probe.as_deref()),
        ["Keep", "Rewrite"],
    )?;
    let wants_keeper =
        choice(&pod, ("kernel-drop", defaults.kernel_drop.as_deref()), SWITCH)? == Some(true);
    let (secret, own_resources) =
        (containers::secret_name(&pod, defaults)?, pod["spec"]["resources"].clone());
    let (sizes, kernel_drop) = size(&mut pod, wants_keeper, context)?;

    if let Some(annotations) =
        pod.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
    {
        annotations.remove(SKIPPED_ANNOTATION);
    }
    let spec = &mut pod["spec"];
    let probes = match capture {
        Capture::Redirect => {
            let keeps_readiness = keeps_readiness.unwrap_or(context.surroundings.copies_probes);
            probes::route_through_sidecar(
                spec,
                (&ports, admin_port),
                keeps_readiness,
                context.nonce,
            )
        }
        Capture::Port => {
            probes::pin_to_numbers(spec, &ports);
            ports::give_up_names(spec, &ports);
            Vec::new()
        }
    };
    let secrets = defaults.image_pull_secrets.iter().map(|name| json!({"name": name}));
    let missing = secrets.filter(|s| !items(&spec["imagePullSecrets"]).any(|x| x == s));
    let added = undo::Added {
        share_process_namespace: sees_app && spec["shareProcessNamespace"] != true,
        image_pull_secrets: missing.collect(),
        resources: own_resources,
    };
    if sees_app {
        spec["shareProcessNamespace"] = true.into();
    }
    // With the node's IPC, `/dev/shm` is the node's.
    let (operator, shares_cache) = (context.operator.clone(), spec["hostIPC"] != true);
    let bootstrap = Bootstrap {
        capture,
        ports,
        admin_port,
        probes,
        sees_app,
        operator,
        kernel_drop,
        mesh,
        guessed,
        shares_cache,
        pre_stop_path: Some(format!("/pre-stop/{}", context.nonce)),
    };
    let mut ours = containers::init_containers(&bootstrap, &sizes, &added, context);
    // OpenShift's `anyuid` refuses any profile. Where one is required, it has given the pod one.
    if context.surroundings.user.is_some()
        && spec["containers"][0]["securityContext"]["seccompProfile"].is_null()
    {
        ours.iter_mut().for_each(|it| {
            json_patch::merge(it, &json!({"securityContext": {"seccompProfile": null}}))
        });
    }
    append(spec, "initContainers", ours);
    append(spec, "volumes", containers::volumes(&secret, &bootstrap));
    append(spec, "imagePullSecrets", added.image_pull_secrets);
    Ok(pod)
}
