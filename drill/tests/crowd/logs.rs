//! Visits from an access log. `shop.log` is made up.

use std::sync::Arc;

use http::StatusCode;
use weir_drill::access::LogError;
use weir_drill::pages::{Kind, Log, Model, Reply, Setup, Summary};

use crate::server::{Seen, play};

const SHOP: &str = include_str!("shop.log");

fn setup(log: Log) -> Setup {
    Setup { log: Some(Arc::new(log)), ..Setup::new(Model { api_clients: 0, ..Model::default() }) }
}

fn replay(log: Log) -> (Summary, Vec<Seen>) {
    let setup = setup(log);
    let site = setup.site();
    play(&setup, |seen| {
        let resource = site.resource(&seen.target());
        Reply {
            location: resource.location.map(|to| to.to_string()),
            ..Reply::new(resource.status)
        }
    })
}

fn shop() -> Log {
    Log::parse(SHOP.as_bytes()).unwrap()
}

#[test]
fn pages_assets_redirects_and_robots_are_told_apart() {
    assert_eq!(
        shop().to_string(),
        "4 pages, 7 assets and 3 requests of robots in 20 s; unreadable lines skipped: 1"
    );
    let site = setup(shop()).site();
    assert_eq!(site.resource("/image/11?name=kettle").kind, Kind::Asset);
    assert_eq!(site.resource("/item/11").kind, Kind::Page);
    assert_eq!(site.resource("/offer").location.as_deref(), Some("/item/11"));
    assert_eq!(site.resource("/favicon.ico").status, StatusCode::NOT_FOUND);
}

#[test]
fn stretches_are_overlaid_to_a_quarter_of_the_app_and_keep_their_pauses() {
    let (summary, all) = replay(shop());
    assert!((22.0..28.0).contains(&summary.flood.app_percent), "{summary:?}");
    assert_eq!(summary.flood.first.whole_percent, Some(100.0));
    assert_eq!(summary.flood.others.whole_percent, Some(100.0));
    let form = all.iter().rfind(|seen| seen.request.method() == "POST").unwrap();
    let sender = form.header("x-forwarded-for");
    let arrival = all.iter().find(|seen| seen.header("x-forwarded-for") == sender).unwrap();
    assert!((9.0..11.0).contains(&(form.at - arrival.at)));
}

#[test]
fn writes_can_be_left_out() {
    assert!(replay(shop().without_writes()).1.iter().all(|seen| seen.request.method().is_safe()));
}

#[test]
fn the_way_that_a_log_was_saved_changes_nothing() {
    let requests = |bytes: &[u8]| {
        let all = replay(Log::parse(bytes).unwrap()).1;
        all.iter().map(|seen| format!("{} {:?}", seen.at, seen.request)).collect::<Vec<_>>()
    };
    let windows = format!("\u{feff}{}\r\n", SHOP.replace('\n', "\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &wide, SHOP.trim_end().as_bytes()] {
        assert!(requests(bytes) == requests(SHOP.as_bytes()));
    }
}

#[test]
fn the_common_format_is_read_too() {
    let common =
        SHOP.lines().map(|line| line.split(" 512 ").next().unwrap().to_string() + " 512\n");
    let (summary, _) = replay(Log::parse(common.collect::<String>().as_bytes()).unwrap());
    assert_eq!(summary.flood.first.whole_percent, Some(100.0));
}

#[test]
fn a_log_that_is_of_no_use_says_why() {
    let robots: String = SHOP.split_inclusive('\n').filter(|line| line.contains("Bot")).collect();
    for (bytes, error) in [
        (&b""[..], LogError::Empty),
        ("\u{feff}\r\n \n".as_bytes(), LogError::Empty),
        (b"\x28\xb5\x2f\xfd", LogError::Compressed),
        (b"\n{\"path\": \"/\"}\n", LogError::Format { line: 2 }),
        (robots.as_bytes(), LogError::NoPages),
    ] {
        assert_eq!(Log::parse(bytes).unwrap_err(), error);
    }
}
