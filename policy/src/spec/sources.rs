//! Reads and writes the specs in which `list:NAME` stands among networks.
//!
//! Those fields hold only networks, so the names are kept apart, in `listed`.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;
use serde_path_to_error::Track;
use weir_plan::Listed;

use super::{RateLimitOverrideSpec, RateLimitPolicySpec};
use crate::{FieldError, Source};

fn fields(listed: &mut Listed) -> [(&'static str, &mut Vec<String>); 3] {
    [
        ("/client/trustedProxies", &mut listed.trusted_proxies),
        ("/exempt", &mut listed.exempt),
        ("/deny", &mut listed.deny),
    ]
}

fn take_lists(spec: &mut Value) -> Result<Listed, FieldError> {
    let mut listed = Listed::default();
    for (pointer, names) in fields(&mut listed) {
        let Some(Value::Array(entries)) = spec.pointer_mut(pointer) else { continue };
        for (index, entry) in std::mem::take(entries).into_iter().enumerate() {
            match Source::deserialize(&entry) {
                Ok(Source::List(name)) => names.push(name),
                Ok(Source::Network(_)) => entries.push(entry),
                Err(error) => {
                    let field = format!("{}[{index}]", pointer[1..].replace('/', "."));
                    return Err(FieldError::new(field, error.to_string()));
                }
            }
        }
    }
    Ok(listed)
}

fn put_lists(spec: &mut Value, mut listed: Listed) {
    for (pointer, names) in fields(&mut listed) {
        if let Some(Value::Array(entries)) = spec.pointer_mut(pointer) {
            entries.extend(names.drain(..).map(|name| Source::List(name).to_string().into()));
        }
    }
}

// With `remote = "Self"`, serde's derived code is in inherent functions of the traits' names.
macro_rules! names_lists {
    ($($spec:ident),*) => {$(
        impl $spec {
            pub(crate) fn read(mut spec: Value) -> Result<Self, FieldError> {
                let (listed, mut track) = (take_lists(&mut spec)?, Track::new());
                match Self::deserialize(serde_path_to_error::Deserializer::new(spec, &mut track)) {
                    Ok(spec) => Ok(Self { listed, ..spec }),
                    Err(error) => Err(FieldError::from_serde(
                        &serde_path_to_error::Error::new(track.path(), error),
                    )),
                }
            }
        }

        impl<'de> Deserialize<'de> for $spec {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::read(Value::deserialize(deserializer)?).map_err(de::Error::custom)
            }
        }

        impl Serialize for $spec {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let spec = Self::serialize(self, serde_json::value::Serializer);
                let mut spec = spec.map_err(ser::Error::custom)?;
                put_lists(&mut spec, self.listed.clone());
                spec.serialize(serializer)
            }
        }
    )*};
}

names_lists!(RateLimitPolicySpec, RateLimitOverrideSpec);
