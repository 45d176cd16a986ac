//! Weir on a real cluster, driven as a user would: with helm and kubectl.
//!
//! Load comes from a pod, so this works wherever the cluster is.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use serde_json::{Value, json};
use weir::load::Tally;

use crate::{check, eventually};

pub const SYSTEM: &str = "weir-test-system";
pub const OPERATOR: &str = "weir-test-operator";
pub const RELEASE: &str = "weir-test";

pub fn setting(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set: run this under tests/cluster/with"))
}

pub fn kubectl(namespace: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new("kubectl");
    command.args(["--context", &setting("WEIR_TEST_CONTEXT"), "-n", namespace]).args(arguments);
    command
}

/// Standard output, or on failure standard error.
pub fn output(command: &mut Command, input: &str) -> Result<String, String> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().map_err(|error| format!("{piped:?}: {error}"))?;
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_string();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub fn run(namespace: &str, arguments: &[&str]) -> String {
    output(&mut kubectl(namespace, arguments), "")
        .unwrap_or_else(|error| panic!("{arguments:?}: {error}"))
}

pub fn get(namespace: &str, what: &[&str]) -> Value {
    serde_json::from_str(&run(namespace, &[&["get", "-o", "json"], what].concat())).unwrap()
}

pub fn helm(arguments: &[&str]) -> Command {
    let mut helm = Command::new("helm");
    helm.args(["--kube-context", &setting("WEIR_TEST_CONTEXT"), "-n", SYSTEM]).args(arguments);
    helm
}

pub fn leader() -> String {
    eventually("a leader", || {
        let lease = get(SYSTEM, &["lease", OPERATOR]);
        let holder = lease["spec"]["holderIdentity"].as_str().and_then(|id| id.split_once('@'));
        holder.map(|(pod, _)| pod.into()).ok_or(lease.to_string())
    })
}

pub fn helm_deploy(replicas: usize) {
    helm_deploy_with(replicas, &[]);
}

/// Installs or upgrades the chart, and returns as soon as Helm does.
pub fn helm_upgrade(replicas: usize, values: &[&str]) {
    let image = setting("WEIR_TEST_IMAGE");
    let (repository, tag) = image.rsplit_once(':').expect("WEIR_TEST_IMAGE has a tag");
    let mut helm = helm(&["upgrade", "--install", "--reset-values"]);
    helm.args(values.iter().flat_map(|value| ["--set", value]))
        .args([RELEASE, concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/weir")])
        .args(["--create-namespace", "--wait", "--timeout", "3m"])
        .args(["--set-string", &format!("image.repository={repository},image.tag={tag}")])
        .args(["--set", &format!("operator.replicas={replicas}")]);
    output(&mut helm, "").unwrap();
}

/// Also waits for exactly this many operator pods.
pub fn helm_deploy_with(replicas: usize, values: &[&str]) {
    helm_upgrade(replicas, values);
    eventually("the operator's pods", || {
        let pods = run(SYSTEM, &["get", "pods", "-o", "name"]);
        check(pods.lines().count() == replicas, pods)
    });
}

static CLUSTER: RwLock<()> = RwLock::new(());
/// The values that the chart is installed with, if they are known.
static INSTALLED: Mutex<Option<&[&str]>> = Mutex::new(None);

/// A test's hold on the cluster, which has Weir installed with two replicas.
pub enum Turn {
    Shared(RwLockReadGuard<'static, ()>),
    Alone(RwLockWriteGuard<'static, ()>),
}

impl Turn {
    /// For a test that keeps to its namespace.
    pub fn shared() -> Self {
        let turn = Self::Shared(CLUSTER.read().unwrap_or_else(PoisonError::into_inner));
        // For the autoscaler's test. Someone's own cluster may already have a server for that API.
        let is_throwaway = std::env::var_os("WEIR_TEST_NODE").is_some();
        install(if is_throwaway { &["externalMetrics.enabled=true"] } else { &[] });
        turn
    }

    /// For a test that changes more, or needs the cores. It gets the chart's defaults, and must put
    /// them back.
    pub fn alone() -> Self {
        let turn = Self::Alone(CLUSTER.write().unwrap_or_else(PoisonError::into_inner));
        install(&[]);
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if matches!(self, Self::Alone(_)) && std::thread::panicking() {
            *INSTALLED.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }
}

fn install(values: &'static [&'static str]) {
    let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
    if installed.take() != Some(values) {
        helm_deploy_with(2, values);
    }
    *installed = Some(values);
}

/// Named `shop`, and selecting the sample app unless `spec` has a selector.
pub fn policy(mut spec: Value) -> Value {
    spec.as_object_mut()
        .unwrap()
        .entry("selector")
        .or_insert(json!({"matchLabels": {"app": "shop"}}));
    json!({"apiVersion": "weir.dev/v1alpha1", "kind": "RateLimitPolicy", "metadata": {"name": "shop"}, "spec": spec})
}

/// For [`Shop::open`]: the app shares its processes, so that its sidecar reads its CPU.
pub fn sharing_processes(example: String) -> String {
    let labels = "      labels: {app: shop}\n";
    example.replace(labels, &format!("{labels}      annotations: {{weir.dev/app-cpu: enabled}}\n"))
}

/// A child process that ends with the test.
pub struct Process {
    child: Child,
    lines: std::io::Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// For a command whose first line ends or goes on with `127.0.0.1:PORT`.
    pub fn local_address(&mut self) -> String {
        let line = self.next().expect("an address");
        line.split(' ').find(|word| word.starts_with("127.0.0.1:")).unwrap().into()
    }
}

impl Iterator for Process {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        self.lines.next().map(Result::unwrap)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A namespace with `examples/shop.yaml` in it, behind a sidecar, and a pod to send load from.
pub struct Shop {
    pub namespace: String,
    _turn: Turn,
}

impl Shop {
    /// `edit` gets the text of the example.
    pub fn open(name: &str, labels: &[&str], edit: impl Fn(String) -> String) -> Self {
        Self::open_in(Turn::shared(), name, labels, edit)
    }

    /// As [`Shop::open`], and no other test runs until it is dropped.
    pub fn open_alone(name: &str, labels: &[&str], edit: impl Fn(String) -> String) -> Self {
        Self::open_in(Turn::alone(), name, labels, edit)
    }

    fn open_in(turn: Turn, name: &str, labels: &[&str], edit: impl Fn(String) -> String) -> Self {
        let namespace = format!("weir-test-{name}-{}", std::process::id());
        let shop = Self { namespace, _turn: turn };
        shop.run(&["create", "namespace", &shop.namespace]);
        shop.run(
            &[&["label", "namespace", &shop.namespace, "weir.dev/inject=enabled"], labels].concat(),
        );
        let example = include_str!("../../examples/shop.yaml")
            .replace("weir:0.2.0", &setting("WEIR_TEST_IMAGE"));
        let client =
            example.split("---").next().unwrap().replace("shop", "client").replace("400m", "\"1\"");
        let client = client
            .replace("labels: {app: client}", "labels: {app: client, weir.dev/inject: disabled}");
        shop.apply(&format!("{client}---\n{}", edit(example))).unwrap();
        shop.run(&[
            "wait",
            "deployment",
            "--all",
            "--for",
            "condition=Available",
            "--timeout",
            "2m",
        ]);
        eventually("the Service to answer", || {
            let seen: Vec<_> = shop.load(&["--rate", "1", "--seconds", "1"]).collect();
            check(seen.first().is_some_and(|second| second.served == 1), seen)
        });
        shop
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        run(&self.namespace, arguments)
    }

    pub fn apply(&self, manifest: &str) -> Result<String, String> {
        output(&mut kubectl(&self.namespace, &["apply", "-f", "-"]), manifest)
    }

    /// Applies a policy, and waits until this generation of it is `Programmed`.
    pub fn enforce(&self, spec: Value) {
        self.apply(&policy(spec).to_string()).unwrap();
        self.await_status("Programmed", |status| status["conditions"][1]["status"] == "True");
    }

    pub fn await_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || {
            let policy = get(&self.namespace, &["wrlp", "shop"]);
            let status = &policy["status"];
            let is_current = status["observedGeneration"] == policy["metadata"]["generation"];
            check(is_current && holds(status), status.to_string()).map(|()| status.clone())
        })
    }

    /// Changes the app's pod template, and waits until only new pods are left.
    pub fn roll(&self, template: Value) {
        self.run(&[
            "patch",
            "deployment",
            "shop",
            "-p",
            &json!({"spec": {"template": template}}).to_string(),
        ]);
        self.run(&["rollout", "status", "deployment/shop", "--timeout", "2m"]);
        eventually("the old pods to go", || {
            let pods = self.run(&["get", "pods", "-l", "app=shop", "-o", "json"]);
            check(!pods.contains("deletionTimestamp"), "one that is terminating")
        });
    }

    pub fn pod(&self, app: &str) -> Value {
        get(&self.namespace, &["pods", "-l", &format!("app={app}")])["items"][0].take()
    }

    /// Starts `weir sample-load` against the Service. It yields each second as that ends.
    pub fn load(&self, options: &[&str]) -> impl Iterator<Item = Tally> + use<> {
        self.load_at("http://shop/", options)
    }

    pub fn load_at(&self, url: &str, options: &[&str]) -> impl Iterator<Item = Tally> + use<> {
        let lines = self.weir(&[&["sample-load", url, "--i-own-the-target"], options].concat());
        lines.map(|line| serde_json::from_str(&line).unwrap())
    }

    pub fn scale_to(&self, pods: usize) {
        self.run(&["scale", "deployment/shop", "--replicas", &pods.to_string()]);
    }

    /// Those of the app's pods that are ready.
    pub fn addresses(&self) -> Vec<String> {
        let pods = get(&self.namespace, &["pods", "-l", "app=shop"]);
        let is_ready = |pod: &&Value| {
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            pod["metadata"]["deletionTimestamp"].is_null()
                && conditions.any(|c| c["type"] == "Ready" && c["status"] == "True")
        };
        let ready = pods["items"].as_array().unwrap().iter().filter(is_ready);
        ready.map(|pod| pod["status"]["podIP"].as_str().unwrap().into()).collect()
    }

    /// Runs `weir` in the pod that load comes from.
    pub fn weir(&self, arguments: &[&str]) -> Process {
        Process::spawn(
            kubectl(&self.namespace, &["exec", "deployment/client", "--", "/weir"]).args(arguments),
        )
    }

    pub fn flood(&self, rate: u32, seconds: usize) -> Vec<Tally> {
        let seen: Vec<_> =
            self.load(&["--rate", &rate.to_string(), "--seconds", &seconds.to_string()]).collect();
        assert_eq!(seen.len(), seconds, "the load did not run to its end");
        seen
    }
}

/// What the API server makes of an object, or why it refuses it.
pub fn admit(namespace: &str, object: &Value) -> Result<Value, String> {
    let create = ["create", "--dry-run=server", "-o", "json", "-f", "-"];
    output(&mut kubectl(namespace, &create), &object.to_string())
        .map(|text| serde_json::from_str(&text).unwrap())
}

impl Drop for Shop {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = kubectl(&self.namespace, &["get", "pods,wrlp,events", "-o", "wide"]).status();
            _ = kubectl(
                &self.namespace,
                &["logs", "-l", "app=shop", "--all-containers", "--tail", "40"],
            )
            .status();
        }
        _ = output(
            &mut kubectl(
                &self.namespace,
                &["delete", "namespace", &self.namespace, "--wait=false"],
            ),
            "",
        );
    }
}

/// Served, refused and failed.
pub fn sum(seconds: &[Tally]) -> (u64, u64, u64) {
    seconds.iter().fold((0, 0, 0), |(s, r, f), t| (s + t.served, r + t.refused, f + t.failed))
}

/// Requests a second and cores, by the app's own account, from the first second to the last.
pub fn app_usage(seconds: &[Tally]) -> (f64, f64) {
    let mut accounts = seconds.iter().filter_map(|second| second.app);
    let (first, last) =
        (accounts.next().expect("an answer"), accounts.next_back().expect("a second answer"));
    let elapsed = last.uptime_seconds - first.uptime_seconds;
    (
        (last.requests - first.requests) as f64 / elapsed,
        (last.cpu_seconds - first.cpu_seconds) / elapsed,
    )
}
