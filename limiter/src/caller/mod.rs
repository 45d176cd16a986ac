//! What a caller can prove: a token, a tier key, the app's word, a solved puzzle or a cookie.

mod jwt;
mod keyring;
mod sessions;
mod signer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use http::header::{ACCEPT, SET_COOKIE, USER_AGENT};
use http::{HeaderMap, HeaderName};
use serde_json::Value;

use self::keyring::Keyring;
pub use self::keyring::{SIGNING_KEY, Secrets};
use self::sessions::Sessions;
pub(crate) use self::sessions::Verified;
use self::signer::Holder;
pub use self::signer::{
    COOKIE_LIFETIME, COOKIE_NAME, Cookie, PASS_NAME, PUZZLE_BITS, PUZZLE_PARTS, solve,
};
use crate::fleet::Vouch;
use crate::plan::{Jwt, Membership, Session, Tier, When};
use crate::request::Request;
use crate::rules::Rules;
use crate::standing::Proof;
use crate::{Moment, Plan, Seed, Tag};

/// With `true`, the app vouches for the session that the request named or the response sets.
/// With `false` it takes that back.
pub const VOUCH_HEADER: HeaderName = HeaderName::from_static("weir-vouch");

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    /// What its history is kept by.
    pub(crate) client: u64,
    pub(crate) proof: Proof,
    pub(crate) verified: Option<Verified>,
    /// The session that it named, proven or not.
    pub(crate) session: Option<Tag>,
}

/// How a refused caller can do better next time.
#[derive(Clone, Debug, PartialEq)]
pub enum Invitation {
    Cookie(Cookie),
    /// For a page that solves it, and keeps the result in [`PASS_NAME`] for so many seconds.
    Puzzle {
        puzzle: String,
        seconds: u64,
    },
}

pub(crate) struct Callers {
    seed: Seed,
    keyring: ArcSwap<Keyring>,
    sessions: Sessions,
    puzzles: AtomicU64,
}

fn holder<'a>(request: &Request<'a>) -> Holder<'a> {
    Holder {
        address: request.subscriber,
        user_agent: request.header(&USER_AGENT).unwrap_or_default(),
    }
}

/// A browser loading a page. Over plain HTTP it sends no `Sec-Fetch` headers.
fn is_navigation(request: &Request) -> bool {
    let wants_html = || {
        let accept = request.header(&ACCEPT).unwrap_or_default();
        accept.split(|byte| *byte == b',').any(|kind| kind.trim_ascii().starts_with(b"text/html"))
    };
    let mode = request.head.values(&HeaderName::from_static("sec-fetch-mode")).next();
    request.head.method() == "GET" && mode.map_or_else(wants_html, |mode| mode == b"navigate")
}

fn session_tag(credential: &[u8]) -> Tag {
    Tag::of_text(b's', credential)
}

fn tier_of(tiers: &[Tier], fits: impl Fn(&Membership) -> bool) -> Option<u8> {
    tiers.iter().position(|tier| fits(&tier.membership)).and_then(|index| index.try_into().ok())
}

impl Callers {
    pub(crate) fn new(seed: Seed, now: Moment) -> Self {
        let keyring = ArcSwap::from_pointee(Keyring::new(&seed));
        Self { seed, keyring, sessions: Sessions::new(now), puzzles: AtomicU64::new(0) }
    }

    pub(crate) fn install(&self, secrets: &Secrets) {
        self.keyring.rcu(|keyring| Arc::new(keyring.succeed(secrets, &self.seed)));
    }

    pub(crate) fn trouble(&self, plan: &Plan) -> Option<String> {
        self.keyring.load().trouble(plan)
    }

    /// `is_known` says whether a client has a calm history.
    #[inline(always)]
    pub(crate) fn identify(
        &self,
        rules: &Rules,
        request: &Request,
        is_known: impl FnOnce(u64) -> bool,
        now: Moment,
    ) -> Caller {
        if rules.plan.client.session.is_none() && !request.head.may_have("cookie") {
            return Caller {
                client: request.key.exact,
                proof: Proof::None,
                verified: None,
                session: None,
            };
        }
        self.examine(rules, request, is_known, now)
    }

    #[inline(never)]
    fn examine(
        &self,
        rules: &Rules,
        request: &Request,
        is_known: impl FnOnce(u64) -> bool,
        now: Moment,
    ) -> Caller {
        let address = request.key;
        let (client, proof) = match self.solution(&rules.plan, request, now) {
            Some(puzzle) => {
                (self.seed.slot(Tag::of_text(b'p', &puzzle.to_be_bytes())), Proof::Solution)
            }
            None if self.has_cookie(request, now) => (address.exact, Proof::Cookie),
            None => (address.exact, Proof::None),
        };
        let credential = rules.identifier().credential(request);
        let session = credential.map(session_tag);
        let verified = credential.zip(session).and_then(|(credential, tag)| {
            // What proves a caller is compared by a secret hash.
            let hash = self.seed.hash(credential);
            let (client_rules, keyring) = (&rules.plan.client, self.keyring.load());
            let listed = tier_of(&client_rules.tiers, |membership| {
                matches!(membership, Membership::KeysFrom(name) if keyring.lists(name, hash))
            });
            match &client_rules.session {
                _ if listed.is_some() => Some(Verified { identity: tag, tier: listed }),
                Some(Session::Jwt(wanted)) => {
                    let (keys, keys_hash) = keyring.key_set(&wanted.jwks_from)?;
                    let check = || {
                        let token = keys.verify(credential, wanted, now)?;
                        Some((self.bearer(&token.claims, wanted, &client_rules.tiers)?, token.expires))
                    };
                    // A new key set or new rules void every earlier verdict.
                    let key = self.seed.hash((hash, keys_hash, rules.identifier().session_rules));
                    let familiarity = || match proof {
                        _ if proof >= Proof::Solution || is_known(client) => 2,
                        Proof::Cookie => 1,
                        _ => 0,
                    };
                    self.sessions.verify(key, address, familiarity, check, now)
                }
                _ => self.sessions.recall(self.seed.slot(tag), now).flatten(),
            }
        });
        match verified {
            Some(who) => Caller {
                client: self.seed.slot(who.identity),
                proof: Proof::Verified,
                verified,
                session,
            },
            None => Caller { client, proof, verified, session },
        }
    }

    fn bearer(&self, claims: &Value, wanted: &Jwt, tiers: &[Tier]) -> Option<Verified> {
        let name = match jwt::claim(claims, &wanted.claim) {
            Value::String(name) => name.clone(),
            Value::Number(number) => number.to_string(),
            _ => return None,
        };
        let tier = tier_of(tiers, |membership| {
            matches!(membership, Membership::Claim { name, value }
                if jwt::has_value(jwt::claim(claims, name), value))
        });
        Some(Verified { identity: Tag::of_text(b'c', name.as_bytes()), tier })
    }

    fn has_cookie(&self, request: &Request, now: Moment) -> bool {
        let is_good = |text| self.keyring.load().signer.is_cookie(text, request.subscriber, now);
        request.cookie(COOKIE_NAME).is_some_and(is_good)
    }

    fn solution(&self, plan: &Plan, request: &Request, now: Moment) -> Option<u128> {
        if plan.challenge.when == When::Never {
            return None;
        }
        self.keyring.load().signer.solution(request.cookie(PASS_NAME)?, holder(request), now)
    }

    pub(crate) fn invite(
        &self,
        plan: &Plan,
        request: &Request,
        proof: Proof,
        is_pressed: bool,
        now: Moment,
    ) -> Option<Invitation> {
        let signer = self.keyring.load().signer;
        let challenges = match plan.challenge.when {
            When::Never => false,
            When::UnderPressure => is_pressed,
            When::Always => true,
        };
        if challenges && proof < Proof::Solution && is_navigation(request) {
            let id = self.seed.hash(("puzzle", self.puzzles.fetch_add(1, Relaxed)));
            let lifetime = plan.challenge.valid_for;
            let puzzle = signer.puzzle(id, holder(request), now + lifetime);
            return Some(Invitation::Puzzle { puzzle, seconds: lifetime.as_secs() });
        }
        (proof == Proof::None).then(|| Invitation::Cookie(signer.cookie(request.subscriber, now)))
    }

    /// Acts on [`VOUCH_HEADER`] in a response. `session` is the request's.
    /// Says whether other pods should hear of it.
    pub(crate) fn hear_app(
        &self,
        plan: &Plan,
        session: Option<Tag>,
        response: &HeaderMap,
        now: Moment,
    ) -> bool {
        let Some(word) = response.get(VOUCH_HEADER) else { return false };
        let is_good =
            ["true", "1"].iter().any(|yes| word.as_bytes().eq_ignore_ascii_case(yes.as_bytes()));
        // A login sets a new session. The one that the caller came with may be a stranger's.
        let issued = match &plan.client.session {
            Some(Session::Cookie(name)) if is_good => {
                let lines = response.get_all(SET_COOKIE).into_iter().rev();
                let mut pairs =
                    lines.filter_map(|line| line.as_bytes().split(|b| *b == b';').next());
                pairs.find_map(|pair| crate::request::cookie_value(pair, name))
            }
            Some(Session::Cookie(_) | Session::Header(_)) => None,
            Some(Session::Jwt(_)) | None => return false,
        };
        let Some(session) = issued.map(session_tag).or(session) else { return false };
        self.sessions.vouch(self.seed.slot(session), session, is_good, now)
    }

    pub(crate) fn take_new_vouches(&self, most: usize) -> Vec<Vouch> {
        self.sessions.take_new_vouches(most)
    }

    pub(crate) fn vouches(&self, most: usize, now: Moment) -> Vec<Vouch> {
        self.sessions.vouches(most, &self.seed, now)
    }

    pub(crate) fn hear_vouch(&self, vouch: Vouch, now: Moment) {
        self.sessions.hear(self.seed.slot(vouch.session), vouch, now);
    }
}
