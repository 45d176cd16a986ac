//! Real sidecars on a real Redis, while it dies, hangs, restarts and is demoted.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::num::NonZeroUsize;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use weir::demo::operator::{LocalOperator, NAMESPACE};
use weir_operator::fleet::{Name, PolicyObject};
use weir_sidecar::{Config, Forward, Sidecar, Source};
use weir_tests::programs::{Listening, free_address};
use weir_tests::redis::{self, PASSWORD, ask, url};
use weir_tests::{check, eventually};

/// Two pods with one limit: 5 an hour for each path.
struct Shop {
    sidecars: Vec<Sidecar>,
    operator: LocalOperator,
    degraded: String,
    folder: TempDir,
    _runtime: tokio::runtime::Runtime,
}

fn get(address: SocketAddr, path: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

impl Shop {
    fn open(url: &str, redis: Value, prepare: impl FnOnce(&Path)) -> Self {
        let (runtime, folder) =
            (tokio::runtime::Runtime::new().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(folder.path().join("url"), format!("{url}\r\n")).unwrap();
        prepare(folder.path());
        let (operator, upstream) = runtime.block_on(async {
            let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(
                async move { weir::sample_app::serve(listener, &Default::default()).await },
            );
            (LocalOperator::start().await.unwrap(), address)
        });
        let limits = json!([
        {"name": "it", "match": {"except": [{"pathPrefix": "/good"}, {"pathPrefix": "/bad"}]}, "per": ["Path"], "rate": "5/h"},
        {"name": "good", "match": {"pathPrefix": "/good"}, "per": ["Path"], "rate": "5/h", "count": {"statuses": [401]}},
        {"name": "bad", "match": {"pathPrefix": "/bad"}, "per": ["Path"], "rate": "5/h", "count": {"statuses": ["2xx"]}},
        ]);
        operator.fleet.lock().apply_policy(PolicyObject {
            name: Name { namespace: NAMESPACE.into(), name: "shop".into() },
            uid: "uid".into(),
            spec: json!({"selector": {"matchLabels": {"app": "shop"}}, "limits": limits, "redis": redis}),
            ..PolicyObject::default()
        });
        let start = |name| {
            let labels = [("app".into(), "shop".into())].into();
            let link = operator.add_pod(name, labels, None, folder.path()).unwrap();
            Sidecar::start(Config {
                forwards: vec![Forward { listen: (Ipv4Addr::LOCALHOST, 0).into(), upstream }],
                admin: Some((Ipv4Addr::LOCALHOST, 0).into()),
                threads: NonZeroUsize::MIN,
                source: Source::Operator(link.into()),
                secrets: Some(folder.path().into()),
                app: Some(weir_sidecar::AppProcesses::Tree(std::process::id())),
                probes: Vec::new(),
            })
        };
        let sidecars = ["a", "b"].map(|name| start(name).unwrap()).into();
        Self { sidecars, operator, degraded: String::new(), folder, _runtime: runtime }
    }

    fn plain(address: SocketAddr) -> Self {
        Self::open(&url(address), json!({"urlFrom": {"secretKey": "url"}}), |_| ())
    }

    fn metric(&self, name: &str) -> f64 {
        let value = |sidecar: &Sidecar| {
            let page = get(sidecar.admin_address().unwrap(), "/metrics");
            page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
        };
        self.sidecars.iter().filter_map(value).sum()
    }

    fn await_degraded(&mut self, wanted: &str, pods_on_redis: f64) {
        eventually(wanted, || {
            for update in self.operator.fleet.lock().take_statuses(false, Default::default()) {
                let condition = &update.status.conditions[2];
                self.degraded = format!("{} {}", condition.reason, condition.message);
            }
            let is_so =
                self.degraded.contains(wanted) && self.metric("weir_redis_up") == pods_on_redis;
            check(is_so && self.metric("weir_fleet_pods") == 4.0, &self.degraded)
        });
    }

    /// 50 callers at once, over both pods. Nothing but 200 and 429 may come back.
    fn served(&self, path: &str) -> usize {
        std::thread::scope(|scope| {
            let addresses = self.sidecars.iter().map(|sidecar| sidecar.addresses()[0]).cycle();
            let calls: Vec<_> =
                addresses.take(50).map(|to| scope.spawn(move || get(to, path))).collect();
            let statuses = calls.into_iter().map(|call| call.join().unwrap()[9..12].to_string());
            statuses
                .inspect(|status| assert!(["200", "429"].contains(&&**status)))
                .filter(|s| s == "200")
                .count()
        })
    }

    /// A stalled machine can make Redis miss its deadline, and such a round proves nothing.
    /// Returns the path whose limit it has spent.
    fn assert_exact(&mut self, name: &str) -> String {
        let mut round = 0;
        let served = eventually("a round that Redis judged in full", || {
            self.await_degraded("Healthy", 2.0);
            round += 1;
            let before = self.metric("weir_redis_fallbacks_total");
            let served = self.served(&format!("/{name}/{round}"));
            check(self.metric("weir_redis_fallbacks_total") == before, served).map(|()| served)
        });
        assert_eq!(served, 5, "{name}");
        format!("/{name}/{round}")
    }

    fn assert_local(&mut self, name: &str, cause: &str) {
        assert!((5..=10).contains(&self.served(&format!("/{name}/at-once"))));
        self.await_degraded("RedisUnavailable", 0.0);
        assert!(
            self.degraded.contains(cause) && !self.degraded.contains("word"),
            "{}",
            self.degraded
        );
        assert!((5..=10).contains(&self.served(&format!("/{name}/later"))));
    }
}

#[test]
fn local_limits_take_over_from_a_redis_that_fails_and_it_is_rejoined() {
    let address = free_address();
    let mut shop = Shop::plain(address);
    shop.await_degraded("RedisUnavailable", 0.0);
    shop.assert_local("absent", "refused");
    let server = redis::start(address, shop.folder.path(), &[]);
    shop.assert_exact("started");
    let keys = ask(address, &["keys", "weir:1:{uid}:it:*"]);
    assert!(
        !keys.is_empty()
            && keys.lines().all(|key| ask(address, &["ttl", key]).parse::<u32>().is_ok())
    );

    server.signal(Signal::STOP);
    shop.assert_local("hung", "timed out");
    server.signal(Signal::CONT);
    shop.assert_exact("resumed");

    let nobody = free_address();
    ask(address, &["replicaof", &nobody.ip().to_string(), &nobody.port().to_string()]);
    shop.assert_local("demoted", "read only");
    ask(address, &["replicaof", "no", "one"]);
    shop.assert_exact("promoted");

    drop(server);
    shop.assert_local("dead", "refused");
    let _server = redis::start(address, shop.folder.path(), &[]);
    shop.assert_exact("restarted");
}

#[test]
fn tls_and_the_password_come_from_the_url_and_a_mistake_in_it_is_named() {
    let (address, secure) = (free_address(), tempfile::tempdir().unwrap());
    let identity = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
    std::fs::write(secure.path().join("crt"), identity.cert.pem()).unwrap();
    std::fs::write(secure.path().join("key"), identity.signing_key.serialize_pem()).unwrap();
    let port = address.port().to_string();
    let tls = [
        "--port",
        "0",
        "--tls-port",
        &port,
        "--tls-auth-clients",
        "no",
        "--tls-cert-file",
        "crt",
        "--tls-key-file",
        "key",
    ];
    let _server = redis::start(address, secure.path(), &tls);
    let good = url(address).replace("redis:", "rediss:");

    Shop::open(&good, json!({"urlFrom": {"secretKey": "url"}}), |_| ())
        .await_degraded("certificate", 0.0);
    let redis = json!({"urlFrom": {"secretKey": "url"}, "caFrom": {"secretKey": "ca"}});
    let mut shop = Shop::open(&good, redis, |folder| {
        std::fs::write(folder.join("ca"), identity.cert.pem()).unwrap()
    });
    for (bad, cause) in
        [(good.replace("word", "wort"), "WRONGPASS"), ("word".into(), "the URL is not")]
    {
        std::fs::write(shop.folder.path().join("url"), bad).unwrap();
        shop.await_degraded(cause, 0.0);
        std::fs::write(shop.folder.path().join("url"), &good).unwrap();
        shop.assert_exact(&cause.replace(' ', "-"));
    }
}

#[test]
fn answers_that_count_are_exact_and_the_others_are_given_back() {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let _server = redis::start(address, folder.path(), &[]);
    let mut shop = Shop::plain(address);
    shop.assert_exact("bad");
    for sidecar in shop.sidecars.iter().cycle().take(40) {
        let answer = get(sidecar.addresses()[0], "/good");
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    }
}

/// A server with a folder of its own, which others know by the address that it listens on.
fn member(program: &str, options: &[&str]) -> (Listening, TempDir) {
    let (address, folder) = (free_address(), tempfile::tempdir().unwrap());
    let host = address.ip().to_string();
    let own =
        ["--masterauth", PASSWORD, "--bind-source-addr", &host, "--repl-diskless-sync-delay", "0"];
    (redis::start_program(program, address, folder.path(), &[&own, options].concat()), folder)
}

fn await_replica(address: SocketAddr) {
    eventually("a replica in step", || {
        let state = ask(address, &["info", "replication"]);
        check(state.contains("master_link_status:up"), state)
    });
}

fn hosts<'a>(servers: impl Iterator<Item = &'a Listening>) -> Vec<String> {
    servers.map(|server| server.address.to_string()).collect()
}

#[test]
fn a_cluster_is_followed_through_a_failover_and_keeps_its_counts() {
    for program in ["redis-server", "valkey-server"] {
        let node = |_| {
            member(
                program,
                &[
                    "--cluster-enabled",
                    "yes",
                    "--cluster-node-timeout",
                    "2000",
                    "--cluster-port",
                    "16379",
                ],
            )
        };
        let mut nodes = Vec::from_iter((0..6).map(node));
        let (all, first) = (hosts(nodes.iter().map(|it| &it.0)), nodes[0].0.address);
        let mut create = vec!["--cluster", "create", "--cluster-replicas", "1", "--cluster-yes"];
        create.splice(2..2, all.iter().map(|it| &**it));
        ask(first, &create);
        let url = format!("redis+cluster://:p%40ss%2Fword@{}", all[..3].join(","));
        let mut shop = Shop::open(&url, json!({"urlFrom": {"secretKey": "url"}}), |_| ());
        let spent = shop.assert_exact("before");

        let holders = |role: &str| {
            let holds = |it: &&(Listening, TempDir)| {
                ask(it.0.address, &["role"]).starts_with(role)
                    && ask(it.0.address, &["dbsize"]) != "0"
            };
            Vec::from_iter(nodes.iter().filter(holds).map(|it| it.0.address))
        };
        let [master, replica] = ["master", "slave"]
            .map(|role| eventually(role, || holders(role).pop().ok_or("none".into())));
        await_replica(replica);
        eventually("the counts to be copied", || {
            check(ask(master, &["dbsize"]) == ask(replica, &["dbsize"]), "fewer")
        });
        nodes.retain(|it| it.0.address != master);
        assert!((5..=10).contains(&shop.served("/during")));
        eventually("the failover", || {
            check(ask(replica, &["role"]).starts_with("master"), "a replica")
        });
        shop.assert_exact("after");
        assert_eq!(shop.served(&spent), 0);
    }
}

#[test]
fn sentinels_are_followed_through_a_failover() {
    let master = member("redis-server", &[]);
    let (host, port) = (master.0.address.ip().to_string(), master.0.address.port().to_string());
    let replica = member("redis-server", &["--replicaof", &host, &port]);
    await_replica(replica.0.address);
    let sentinels = [(); 3].map(|()| {
        let (address, folder) = (free_address(), tempfile::tempdir().unwrap());
        let settings = format!(
            "bind {0}\nport {1}\nsentinel announce-ip {0}\nrequirepass other\nsentinel monitor main {host} {port} 2\n\
             sentinel auth-pass main {PASSWORD}\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n",
            address.ip(), address.port()
        );
        std::fs::write(folder.path().join("conf"), settings).unwrap();
        let mut command = std::process::Command::new("redis-server");
        (Listening::start(command.current_dir(&folder).args(["conf", "--sentinel"]), address), folder)
    });
    eventually("the sentinels to meet", || {
        let files = sentinels
            .each_ref()
            .map(|it| std::fs::read_to_string(it.1.path().join("conf")).unwrap());
        check(
            files.iter().all(|it| {
                it.matches("known-sentinel").count() == 2 && it.contains("known-replica")
            }),
            files,
        )
    });
    // The first address has no sentinel.
    let all = format!("{},{}", free_address(), hosts(sentinels.iter().map(|it| &it.0)).join(","));
    let url = format!("redis+sentinel://:p%40ss%2Fword@{all}/main/2?sentinelPassword=other");
    let mut shop = Shop::open(&url, json!({"urlFrom": {"secretKey": "url"}}), |_| ());
    let (spent, size) =
        (shop.assert_exact("before"), |address| ask(address, &["-n", "2", "dbsize"]));
    eventually("the counts to be copied", || {
        check(size(master.0.address) == size(replica.0.address), "fewer")
    });
    drop(master);
    assert!((5..=10).contains(&shop.served("/during")));
    eventually("the failover", || {
        check(ask(replica.0.address, &["role"]).starts_with("master"), "a replica")
    });
    shop.assert_exact("after");
    assert_eq!(shop.served(&spent), 0);
}
