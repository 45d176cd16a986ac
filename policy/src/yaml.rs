//! YAML or JSON documents as JSON values that remember their line numbers.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

pub(crate) struct Document {
    pub(crate) value: Value,
    /// By field path, as in [`crate::FieldError`].
    lines: HashMap<String, u64>,
}

impl Document {
    /// The line of a field, or of the nearest parent that is there.
    pub(crate) fn line_of(&self, mut field: &str) -> Option<u64> {
        loop {
            if let Some(line) = self.lines.get(field) {
                return Some(*line);
            }
            if field.is_empty() {
                return None;
            }
            field = &field[..field.rfind(['.', '[']).unwrap_or(0)];
        }
    }
}

/// An error is a line, if one is known, and a message.
pub(crate) fn parse(text: &str) -> Result<Vec<Document>, (Option<u64>, String)> {
    let roots: Vec<Spanned<Node>> = serde_saphyr::from_multiple(text).map_err(|error| {
        (error.location().map(|location| location.line()), error.without_snippet().to_string())
    })?;
    let document = |root: Spanned<Node>| {
        let mut lines = HashMap::from([(String::new(), root.referenced.line())]);
        Document { value: root.value.into_json("", &mut lines), lines }
    };
    Ok(roots.into_iter().map(document).collect())
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn into_json(self, path: &str, lines: &mut HashMap<String, u64>) -> Value {
        let mut child = |node: Self, path: String, line| {
            let value = node.into_json(&path, lines);
            lines.insert(path, line);
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(n, item)| child(item.value, format!("{path}[{n}]"), item.referenced.line()))
                .collect(),
            Self::Map(fields) => (fields.into_iter())
                .map(|(key, node)| {
                    let dot = if path.is_empty() { "" } else { "." };
                    let field = format!("{path}{dot}{}", key.value);
                    (key.value, child(node, field, key.referenced.line()))
                })
                // The API server drops a field with no value, too.
                .filter(|(_, value)| !value.is_null())
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    /// `20.0` is an integer to kubectl.
    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        let whole = value as u32;
        Ok(Node::Scalar(if f64::from(whole) == value { whole.into() } else { value.into() }))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
