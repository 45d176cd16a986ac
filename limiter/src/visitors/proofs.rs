//! What a caller can prove: a token, a tier key, the app's word, a solved puzzle or a cookie.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use http::header::{SET_COOKIE, USER_AGENT};
use http::{HeaderMap, HeaderName};
use serde_json::Value;

use super::jwt;
use super::keyring::{Keyring, Secrets};
use super::sessions::{Sessions, Vouch};
use super::signer::{COOKIE_NAME, PASS_NAME, Pass, Signer};
use super::token::Token;
use crate::Moment;
use crate::class::Rung;
use crate::plan::{Jwt, Membership, Plan, Session, Tier};
use crate::request::client::Identifier;
use crate::request::{Request, Seed, Tag, Verified};

/// With `true`, the app vouches for the session that the request named or the response sets.
/// With `false` it takes that back.
pub const VOUCH_HEADER: HeaderName = HeaderName::from_static("weir-vouch");

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    /// What its history is kept by: its verified session or its solution, or else its address.
    pub(crate) client: u64,
    /// Its address is that of an ingress, so its cookie or its user agent stands in for that.
    pub(crate) is_hidden: bool,
    /// As far as the request alone shows.
    pub(crate) rung: Rung,
    /// Its cookie, and what the history of that name is kept by.
    pub(crate) token: Option<(u64, Token)>,
    pub(crate) pass: Option<Pass>,
    pub(crate) verified: Option<Verified>,
    /// The session that it named, proven or not.
    pub(crate) session: Option<Tag>,
    /// What the history of that session is kept by, under `client`, where it is not proven.
    pub(crate) key: Option<u64>,
}

impl Caller {
    /// The narrowest name that it has.
    pub(crate) fn flow(&self) -> u64 {
        self.key.unwrap_or(self.client)
    }
}

pub(crate) struct Callers {
    seed: Seed,
    keyring: ArcSwap<Keyring>,
    sessions: Sessions,
    issued: AtomicU64,
}

pub(super) fn user_agent<'a>(request: &Request<'a>) -> &'a [u8] {
    request.header(&USER_AGENT).unwrap_or_default()
}

fn tier_of(tiers: &[Tier], fits: impl Fn(&Membership) -> bool) -> Option<u8> {
    tiers.iter().position(|tier| fits(&tier.membership)).and_then(|index| index.try_into().ok())
}

impl Callers {
    pub(crate) fn new(seed: Seed, now: Moment) -> Self {
        let keyring = ArcSwap::from_pointee(Keyring::new(&seed));
        Self { seed, keyring, sessions: Sessions::new(now), issued: AtomicU64::new(0) }
    }

    pub(crate) fn install(&self, secrets: &Secrets) {
        self.keyring.rcu(|keyring| Arc::new(keyring.succeed(secrets, &self.seed)));
    }

    pub(crate) fn trouble(&self, plan: &Plan) -> Option<String> {
        self.keyring.load().trouble(plan)
    }

    pub(super) fn signer(&self) -> Signer {
        self.keyring.load().signer
    }

    /// A number that no other call, on any pod, gives. It is never zero.
    pub(super) fn unique(&self) -> u64 {
        self.seed.hash(("issued", self.issued.fetch_add(1, Relaxed)))
    }

    /// `is_known` says whether a client has a calm history.
    pub(crate) fn identify(
        &self,
        plan: &Plan,
        identifier: &Identifier,
        request: &Request,
        is_known: impl FnOnce(u64) -> bool,
        now: Moment,
    ) -> Caller {
        let name = |kind, bytes: &[u8]| self.seed.slot(Tag::of_text(kind, bytes));
        let address = request.key;
        let token =
            self.token(request, now).map(|token| (name(b'v', &token.name.to_be_bytes()), token));
        let is_hidden = identifier.hides_caller(request);
        let own = match token {
            _ if !is_hidden => address.exact,
            Some((_, token)) => name(b'h', &token.name.to_be_bytes()),
            // A browser is about to get a name. A program has only its own to go by.
            None if request.head.is_navigation() => self.unique(),
            None => name(b'u', user_agent(request)),
        };
        let pass = self.solution(plan, request, now);
        let (client, rung) = match (pass, token) {
            (Some(pass), _) => (name(b'p', &pass.id.to_be_bytes()), Rung::Solved),
            (None, Some((_, token))) => (own, token.rung),
            (None, None) => (own, Rung::Nothing),
        };
        let credential = identifier.credential(request);
        let session = credential.map(Tag::of_session);
        let verified = credential.zip(session).and_then(|(credential, tag)| {
            // What proves a caller is compared by a secret hash.
            let hash = self.seed.hash(credential);
            let (client_rules, keyring) = (&plan.client, self.keyring.load());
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
                    let key = self.seed.hash((hash, keys_hash, identifier.session_rules));
                    let familiarity = || match rung {
                        _ if rung >= Rung::Solved || is_known(client) => 2,
                        Rung::Nothing => 0,
                        _ => 1,
                    };
                    self.sessions.verify(key, address, familiarity, check, now)
                }
                _ => self.sessions.recall(self.seed.slot(tag), now).flatten(),
            }
        });
        let (client, rung) =
            verified.map_or((client, rung), |who| (self.seed.slot(who.identity), Rung::Verified));
        let key = session.filter(|_| verified.is_none()).map(|session| {
            name(b'k', [self.seed.tag(client).0, session.0].map(u64::to_be_bytes).as_flattened())
        });
        Caller { client, is_hidden, rung, token, pass, verified, session, key }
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
        Some(Verified { identity: Tag::of_claim(&name), tier })
    }

    /// The newest, since a site that is also shown in frames has a partitioned one beside it.
    pub(super) fn token(&self, request: &Request, now: Moment) -> Option<Token> {
        let tokens =
            request.cookies(COOKIE_NAME).take(2).filter_map(|text| self.signer().token(text, now));
        tokens.reduce(|a, b| if b.issued.seconds_since(a.issued) > 0.0 { b } else { a })
    }

    fn solution(&self, plan: &Plan, request: &Request, now: Moment) -> Option<Pass> {
        let texts = request.cookies(PASS_NAME).take(2).filter(|_| plan.has_challenge());
        let passes = texts.filter_map(|it| self.signer().solution(it, user_agent(request), now));
        passes.max_by_key(|pass| pass.expiry)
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
        let Some(session) = issued.map(Tag::of_session).or(session) else { return false };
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
