//! The page drill and its sample app, as a user runs them.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use serde_json::Value;

const LOG: &str = "../drill/tests/crowd/shop.log";

fn weir(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(arguments.split_whitespace());
    command
}

/// The exit code, standard output, and standard error.
fn drill(arguments: &str) -> (Option<i32>, String, String) {
    let output = weir("drill").args(arguments.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

/// Answers each request with the status that `status` gives for its head, and tells of the heads.
fn site(status: fn(&str) -> u16) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (heads, seen) = channel();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            _ = write!(socket, "HTTP/1.1 {} X\r\nConnection: close\r\n\r\n", status(&head));
            _ = heads.send(head);
        }
    });
    (url, seen)
}

#[test]
fn it_starts_its_own_pods_and_reports_whole_pages_as_json() {
    let flags = "--flood crawler --pods 2 --flood-rate 20 --people 10 --calm 2 --seconds 2";
    let (code, output, errors) = drill(&format!("{flags} --seed 1 -o json"));
    assert_eq!(code, Some(0), "{errors}");
    let played = &serde_json::from_str::<Value>(&output).unwrap()["floods"][0];
    assert_eq!((&played["name"], &played["setup"]["pods"]), (&"crawler".into(), &2.into()));
    assert!(played["calm"]["first"]["whole"].as_u64() > Some(0), "{played}");
    assert!(played["flood"]["botRequests"].as_u64() > Some(10), "{played}");
}

#[test]
fn a_log_is_played_on_several_sites_in_turn_without_its_writes() {
    let sites = [site(|_| 200), site(|_| 200)];
    let flags = "--capacity 100/s --flood crawler --calm 1 --seconds 2 --seed 1 --check \
                 --heavy-path /search?q= --address-header X-Real-IP";
    let (code, output, errors) =
        drill(&format!("{} {} {flags} --log {LOG}", sites[0].0, sites[1].0));
    // So short a run has no later pages, and it must miss nothing else.
    let misses = "crawler: no later pages; no earlier visitors; no later pages in the calm\n";
    assert!(code == Some(1) && errors.ends_with(misses), "{errors}");
    assert!(
        output.contains("The log has 4 pages") && output.contains("\ncrawler     100.0"),
        "{output}"
    );
    let [one, other] = sites.map(|(_, heads)| heads.try_iter().collect::<Vec<_>>());
    assert!(one.len().abs_diff(other.len()) <= 2);
    for start in ["GET /image/11?", "GET /search?q="] {
        assert!(one.iter().any(|head| head.starts_with(start) && head.contains("x-real-ip: 2")));
    }
    assert!(!one.iter().chain(&other).any(|head| head.starts_with("POST")));
}

#[test]
fn broken_pages_abort_a_drill_or_fail_its_check() {
    let (url, _heads) = site(|head| if head.starts_with("GET /media/") { 429 } else { 200 });
    let flags = format!("{url} --capacity 400/s --flood none --seed 1 --calm 1");
    let (code, _, errors) = drill(&format!("{flags} --seconds 600"));
    assert!(
        code == Some(1) && errors.contains("under 50% of people's pages were whole"),
        "{errors}"
    );
    let (code, _, errors) = drill(&format!("{flags} --seconds 1 --abort-below 0 --check"));
    assert!(code == Some(1) && errors.contains("none: first pages 0% < 100%"), "{errors}");
}

#[test]
fn mistakes_are_named_before_any_load_is_sent() {
    let (bare, _heads) = site(|head| if head.starts_with("GET / ") { 200 } else { 404 });
    for (arguments, message) in [
        ("--log /dev/null", "reading the log /dev/null: it is empty"),
        ("--log Cargo.toml", "it is not an access log: line 1 "),
        ("--log no-such.log", "reading the log no-such.log: No such file"),
        ("--pods 9", "9 is not in 1..=8"),
        ("--flood botnet --attack botnet", "cannot be used with"),
        ("--workers 4", "--flood <NAME>"),
        ("--flood none --page-time 0s", "--page-time"),
        ("--flood botnet --capacity 20000/s", "the most is 50000"),
        ("--flood none --sidecar no-such-program", "starting no-such-program"),
        (&format!("{bare} --capacity 50/s --pods 2"), "cannot be used with"),
        (&format!("{bare} {bare} --capacity 50/s"), "attacks take one URL"),
        (&format!("{bare} --capacity 50/s --flood none"), "needs --log"),
        (&format!("{bare} --capacity 50/s --log {LOG}"), "needs --heavy-path"),
        ("http://shop.invalid/ --capacity 50/s --flood none", "--i-own-the-target"),
    ] {
        let (code, _, errors) = drill(arguments);
        assert!(code != Some(0) && errors.contains(message), "{arguments}: {errors}");
    }
}

struct App(Child);

impl Drop for App {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn the_sample_app_answers_each_kind_of_path_in_its_own_time() {
    let flags = format!("sample-app --listen 127.0.0.1:0 --pages --costly-time 800ms --log {LOG}");
    let mut app = App(weir(&flags).stdout(Stdio::piped()).spawn().unwrap());
    let address = BufReader::new(app.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    for (path, least_millis, expected) in [
        ("/product/1", 45, "text/html"),
        ("/diff/1", 600, "text/html"),
        ("/static/site-0.css", 3, "text/css"),
        ("/image/11", 3, "image/"),
        ("/offer", 45, "location: /item/11"),
    ] {
        let (start, mut answer) = (Instant::now(), String::new());
        let mut socket = TcpStream::connect(&address).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        assert!(answer.contains(expected), "{path}: {answer}");
        assert!(start.elapsed() >= Duration::from_millis(least_millis), "{path}");
    }
}
