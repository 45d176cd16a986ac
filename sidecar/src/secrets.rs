//! The folder that the pod's Secret is mounted in, with one file for each key.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tracing::warn;
use weir_limiter::Plan;
use weir_limiter::caller::{SIGNING_KEY, Secrets};
use weir_limiter::plan::{Membership, Session};
use weir_protocol::SigningKey;

use crate::stamp::{Stamp, stamp};
use crate::store::{Target, Wanted};

/// A whole Secret is at most this large.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct SecretFolder {
    path: Option<PathBuf>,
    stamps: BTreeMap<String, Stamp>,
    files: Secrets,
    /// The operator's. A file of the same name comes first.
    signing_key: Option<SigningKey>,
}

fn wanted(plan: &Plan) -> impl Iterator<Item = &str> {
    let key_set = match &plan.client.session {
        Some(Session::Jwt(jwt)) => Some(jwt.jwks_from.as_str()),
        _ => None,
    };
    let lists = plan.client.tiers.iter().filter_map(|tier| match &tier.membership {
        Membership::KeysFrom(name) => Some(name.as_str()),
        Membership::Claim { .. } => None,
    });
    let redis = plan.redis.iter().flat_map(|redis| redis.ca_from.iter().chain([&redis.url_from]));
    lists.chain(key_set).chain(redis.map(String::as_str)).chain([SIGNING_KEY])
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 > MAX_BYTES {
        true => Err(io::Error::other("it is over 1 MiB")),
        false => Ok(bytes),
    }
}

impl SecretFolder {
    pub(crate) fn new(path: Option<PathBuf>) -> Self {
        Self { path, ..Self::default() }
    }

    pub(crate) fn set_signing_key(&mut self, key: SigningKey) -> Secrets {
        self.signing_key = Some(key);
        self.secrets()
    }

    /// Reads what `plans` name. `None` if nothing has changed.
    pub(crate) fn refresh(&mut self, plans: &[&Plan]) -> Option<Secrets> {
        let folder = self.path.as_ref()?;
        let names = plans.iter().flat_map(|plan| wanted(plan));
        let stamps: BTreeMap<_, _> =
            names.map(|name| (name.to_string(), stamp(&folder.join(name)))).collect();
        if stamps == self.stamps {
            return None;
        }
        self.files.retain(|name, _| stamps.get(name).is_some_and(Option::is_some));
        for (name, _) in stamps.iter().filter(|(_, stamp)| stamp.is_some()) {
            match read(&folder.join(name)) {
                Ok(bytes) => _ = self.files.insert(name.clone(), bytes),
                Err(error) => {
                    warn!(key = name, %error, "cannot read a secret; its last value stays")
                }
            }
        }
        self.stamps = stamps;
        Some(self.secrets())
    }

    pub(crate) fn store(&self, plan: &Plan) -> Wanted {
        let redis = plan.redis.as_ref().filter(|_| plan.shared_limits().next().is_some())?;
        let file = |name: &String| {
            self.files.get(name).ok_or_else(|| format!("the secret key {name:?} is missing"))
        };
        let target = || {
            let url = String::from_utf8_lossy(file(&redis.url_from)?);
            Ok(Target {
                url: url.trim_start_matches('\u{feff}').trim().into(),
                ca: redis.ca_from.as_ref().map(file).transpose()?.cloned(),
                owner: redis.owner.clone(),
            })
        };
        Some(target())
    }

    fn secrets(&self) -> Secrets {
        let pushed =
            self.signing_key.iter().map(|key| (SIGNING_KEY.into(), key.0.clone().into_bytes()));
        pushed.chain(self.files.clone()).collect()
    }
}
