//! Machines that a site depends on, in a flood and under a challenge.

use http::request::Parts;
use weir_limiter::Tuning;

use crate::rig::*;
use crate::site::{Site, page};

const ROUTES: &str = "routes: [\
    {name: engines, match: {sources: ['list:engine'], headersRegex: {User-Agent: Googlebot}}, reserve: 5%}, \
    {name: hooks, match: {sources: [11.0.2.0/24], path: /hook}, reserve: 5%}]";

/// Of 100 requests a second that the app can take. Each sender has a new address for each request.
fn served(spec: &str, senders: &[(&Parts, u32, usize)]) -> Vec<usize> {
    served_beside(&page("/", ""), spec, senders)
}

fn served_beside(flood: &Parts, spec: &str, senders: &[(&Parts, u32, usize)]) -> Vec<usize> {
    let plan = |spec| {
        policy(&format!("capacity: {{perPod: 100/s}}, {spec}"), &list("engine", "11.0.1.0/24"))
    };
    let (mut site, mut sent) = (Site::flooded(plan(ROUTES), 1), vec![Vec::new(); senders.len()]);
    site.gate.install(plan(spec).into(), Tuning::NONE, site.now).unwrap();
    site.bot = flood.clone();
    site.wait(1.0);
    for tick in 0..1000 {
        for ((head, network, each_second), sent) in senders.iter().zip(&mut sent) {
            if tick % (40 / each_second) == 0 {
                sent.push(site.send((*head).clone(), (network << 8) + sent.len() as u32 % 256));
            }
        }
        site.wait(0.025);
    }
    site.wait(5.0);
    let is_served = |index: &&usize| site.got[**index].as_ref().unwrap().is_served();
    sent.iter().map(|sent| sent.iter().filter(is_served).count()).collect()
}

#[test]
fn a_reserve_keeps_its_share_in_a_flood_and_a_borrowed_name_gets_none_of_it() {
    let (engine, hook) = (head("/", &[("user-agent", "Googlebot/2.1")]), head("POST /hook", &[]));
    let unnamed = head("/", &[("user-agent", "Otherbot/2.1")]);
    for (challenge, most) in [("Never", 15), ("UnderPressure", 15), ("Always", 0)] {
        let spec = format!("challenge: {{when: {challenge}}}, {ROUTES}");
        // The stranger is one of the flood, since any other kind has a share of its own.
        let [served, control] = [&engine, &unnamed].map(|stranger| {
            served_beside(stranger, &spec, &[(&engine, 1, 4), (&hook, 2, 4), (stranger, 3, 4)])
        });
        assert!(
            served[0] >= 99 && served[1] >= 99 && served[2] <= most,
            "{challenge}: {served:?} of 100"
        );
        // Any stranger wins a place now and then. The name must not add a single one.
        assert_eq!(served, control, "{challenge}");
    }
}

#[test]
fn a_route_that_goes_past_its_reserve_takes_nothing_from_another() {
    let (engine, hook) = (head("/", &[("user-agent", "Googlebot/2.1")]), head("POST /hook", &[]));
    let served = served_beside(&engine, ROUTES, &[(&engine, 1, 40), (&hook, 2, 4)]);
    assert!((100..1000).contains(&served[0]) && served[1] >= 99, "{served:?} of 1000 and 100");
}

#[test]
fn errands_pass_a_challenge_within_an_allowance() {
    let spec = "challenge: {when: Always}, client: {trustedProxies: [11.0.0.1]}";
    let preflight = [("origin", "https://a.example"), ("access-control-request-method", "PUT")];
    for (request, peer, passed) in [
        (head("/robots.txt", &[]), 2, 20),
        (head("/.well-known/acme-challenge/x", &[]), 2, 20),
        (head("OPTIONS /api", &preflight), 2, 20),
        (head("/site.webmanifest", &[]), 2, 20),
        (head("/healthz", &[]), 1, 20),
        (head("/healthz", &[("user-agent", "ELB-HealthChecker/2.0")]), 2, 20),
        (head("/healthz", &[("x-forwarded-for", "11.0.0.2")]), 1, 0),
        (head("/admin/../.well-known/x", &[]), 2, 0),
        (head("/healthz", &[]), 2, 0),
    ] {
        let mut rig = Rig::new(policy(spec, ""));
        assert_eq!(rig.passing(99, &request, address(peer)), passed, "{request:?}");
    }
    let (mut rig, robots) = (Rig::new(policy(spec, "")), head("/robots.txt", &[]));
    assert_eq!((2..999).filter(|bot| rig.passes(&robots, address(*bot))).count(), 60);
    assert!(rig.passes(&head("/healthz", &[]), address(1)), "each kind has its own");
}

#[test]
fn a_health_check_is_served_throughout_a_flood() {
    let check = head("/static/health", &[("user-agent", "GoogleHC/1.0")]);
    assert_eq!(served("challenge: {when: UnderPressure}", &[(&check, 4, 1)]), [25]);
}

#[test]
fn errands_keep_to_their_share_where_no_route_has_a_reserve() {
    let errand = head("/.well-known/x", &[]);
    let senders = [5, 6, 7, 8].map(|network| (&errand, network, 10));
    let [with, without] = [ROUTES, "routes: []"]
        .map(|spec| served_beside(&errand, spec, &senders).iter().sum::<usize>());
    assert!(with < 100 && without < 100, "{without} and {with} of 1000");
}

#[test]
fn errands_gain_no_more_than_their_share_over_any_other_kind_of_stranger() {
    let [with, without] = [ROUTES, "routes: []"].map(|spec| {
        let [errands, others] = ["/.well-known/x", "/unknown/x"].map(|path| {
            let request = head(path, &[]);
            served(spec, &[5, 6, 7, 8].map(|network| (&request, network, 40))).iter().sum::<usize>()
        });
        errands.saturating_sub(others)
    });
    assert!(with < 100 && without < 100, "{without} and {with} of 4000");
}

#[test]
fn a_list_never_denies_a_trusted_proxys_own_requests() {
    let passes = |deny: &str, peer: &str, headers: &[(&str, &str)]| {
        let spec = format!("client: {{trustedProxies: [10.0.8.0/24]}}, deny: [{deny}]");
        let mut rig = Rig::new(policy(&spec, &list("bogons", "10.0.0.0/8, 10.0.8.2")));
        rig.passes(&head("/", headers), peer.parse().unwrap())
    };
    for deny in ["'list:bogons'", "10.0.0.0/8"] {
        assert!(passes(deny, "10.0.8.2", &[]) && !passes(deny, "10.0.9.2", &[]), "{deny}");
        assert!(!passes(deny, "10.0.8.2", &[("x-forwarded-for", "10.0.8.3")]), "{deny}");
    }
    assert!(!passes("0.0.0.0/0", "10.0.8.2", &[]) && !passes("10.0.8.2", "10.0.8.2", &[]));
}
