//! Who is calling: what each can prove, what each has asked for, and from that its place.

mod arrival;
mod assess;
mod conduct;
mod cookies;
mod crowds;
mod explain;
mod footing;
mod history;
mod jwt;
mod keyring;
mod keys;
mod kinds;
mod patience;
mod proofs;
mod reply;
mod reputation;
mod sessions;
mod sharing;
mod signer;
mod token;
mod visit;

pub(crate) use self::arrival::{Arrival, Assessment, FollowUp, Purpose};
pub(crate) use self::cookies::Renewal;
pub use self::cookies::{Scope, SetCookie};
pub use self::keyring::{SIGNING_KEY, Secrets};
pub(crate) use self::kinds::KindKeys;
pub(crate) use self::patience::Patience;
pub use self::proofs::VOUCH_HEADER;
pub(crate) use self::proofs::{Caller, Callers};
pub(crate) use self::reply::Terms;
pub use self::reply::{Page, Puzzle, Reply, brand_url};
pub use self::reputation::MAX_CLIENTS;
pub(crate) use self::reputation::Reputations;
pub use self::sessions::Vouch;
pub use self::sharing::{Ban, Regular};
pub use self::signer::{
    COOKIE_NAME, Cookie, PASS_NAME, PUZZLE_BITS, PUZZLE_PARTS, is_own_cookie, seal, solve,
};
pub(crate) use self::visit::VISIT_LASTS;
