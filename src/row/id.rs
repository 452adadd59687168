//! An id by itself, as `_id_type` and `_id` have it.

use super::{HashKey, id_of, key};
use crate::diagnostic::Result;
use crate::document::Document;
use crate::name;

#[derive(Clone, PartialEq, Eq)]
pub struct IdText {
    pub class: &'static str,
    pub text: String,
}

impl IdText {
    pub const CLASSES: [&str; 11] =
        ["objectId", "string", "number", "uuid", "object", "binary", "date", "bool", "null", "brokenString", "other"];

    pub fn of(document: Document) -> Result<Self> {
        let mut text = Vec::new();
        let class = key::put_text(&mut text, id_of(document)?)?;
        Ok(Self { class, text: String::from_utf8_lossy(&text).into_owned() })
    }

    /// The ids that a person may mean by `typed`.
    pub fn readings(typed: &str) -> impl Iterator<Item = Self> {
        let is_json = serde_json::from_str::<serde_json::Value>(typed).is_ok_and(|json| !json.is_number());
        // An object may be typed with plain numbers.
        let object = serde_json::from_str::<serde_json::Value>(typed).ok().and_then(|json| {
            let bytes = bson::doc! { "_id": bson::Bson::try_from(json).ok()? }.to_vec().ok()?;
            Self::of(Document::new(&bytes).ok()?).ok().filter(|own| own.class == "object" && own.text != typed)
        });
        let as_typed = Self::CLASSES.into_iter().filter_map(move |class| {
            let text = match class {
                "objectId" => typed.parse::<bson::oid::ObjectId>().ok().map(|id| id.to_hex()),
                "uuid" => bson::Uuid::parse_str(typed).ok().map(|id| id.to_string()),
                "number" => typed.parse::<f64>().ok().map(|_| typed.to_owned()),
                _ => (class == "string" || is_json).then(|| typed.to_owned()),
            };
            Some(Self { class, text: text? })
        });
        as_typed.chain(object)
    }

    /// As a table that hashes `_id` has it.
    pub fn hashed(&self, key: &HashKey) -> Self {
        Self { class: self.class, text: key.hash_text(self.class, self.text.as_bytes()) }
    }

    /// As erase.sql makes it.
    pub fn sha256(&self) -> String {
        name::sha256(format!("{}:{}", self.class, self.text))
    }
}
