//! Formats values as merge keys, so that two keys are equal exactly when MongoDB considers the values equal.

use smallvec::SmallVec;

use super::json::{Json, double_text, plain, put_hex};
use crate::base::decimal::Decimal;
use crate::base::document::{Document, Flaw, Value};
use crate::model::config::Payload;

/// The values of a row's merge key columns, `_id` first, each followed by a byte that UTF-8 never contains.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub Box<[u8]>);

impl Key {
    pub(super) const END: u8 = 0xff;

    pub fn new<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut key = SmallVec::<[u8; 64]>::new();
        for part in parts {
            key.extend_from_slice(part);
            key.push(Self::END);
        }
        Self(key[..].into())
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.0[..self.0.len().saturating_sub(1)].split(|byte| *byte == Self::END)
    }

    pub fn id(&self) -> &str {
        self.parts().next().and_then(|id| str::from_utf8(id).ok()).unwrap_or_default()
    }

    /// Whether `to_id` gives an id. The common types need no trial.
    pub(super) fn has_id(&self) -> bool {
        match self.parts().nth(1) {
            Some(b"objectId" | b"string" | b"uuid") => true,
            Some(b"number") if self.id().parse::<i64>().is_ok() => true,
            _ => self.to_id().is_some(),
        }
    }

    /// Parses the id back into the document `{_id: value}`, accepting only a value that formats as this key again.
    pub(super) fn to_id(&self) -> Option<Vec<u8>> {
        let (text, class) = (self.id(), self.parts().nth(1)?);
        let guesses: Vec<Option<bson::Bson>> = match class {
            b"objectId" => vec![text.parse::<bson::oid::ObjectId>().ok().map(Into::into)],
            b"string" => vec![Some(text.into())],
            b"uuid" => vec![bson::Uuid::parse_str(text).ok().map(Into::into)],
            b"number" if text.parse::<i64>().is_ok() => vec![text.parse::<i64>().ok().map(Into::into)],
            b"number" => {
                vec![text.parse::<f64>().ok().map(Into::into), text.parse::<bson::Decimal128>().ok().map(Into::into)]
            }
            _ => vec![serde_json::from_str::<serde_json::Value>(text).ok().and_then(|json| json.try_into().ok())],
        };
        guesses.into_iter().flatten().filter_map(|id| bson::doc! { "_id": id }.to_vec().ok()).find(|bytes| {
            let mut spelled = Vec::new();
            let id = Document::new(bytes).ok().and_then(|document| document.get("_id").ok()?);
            id.and_then(|id| put_text(&mut spelled, id).ok()).is_some_and(|found| found.as_bytes() == class)
                && spelled == text.as_bytes()
        })
    }
}

/// Matches the order in which BigQuery sorts the key columns.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.parts().cmp(other.parts())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// Appends the value as people write it, and returns its type class. Only the two together tell values apart.
pub(super) fn put_text(out: &mut Vec<u8>, value: Value) -> Result<&'static str, Flaw> {
    if let Some(number) = exact_number(value) {
        out.extend(number.as_bytes());
        return Ok("number");
    }
    match value {
        Value::ObjectId(id) => put_hex(out, id),
        Value::String(text) | Value::Symbol(text) if str::from_utf8(text).is_ok() => out.extend(text),
        Value::String(_) | Value::Symbol(_) => return put_json(out, value).map(|()| "brokenString"),
        Value::Binary { subtype: 4, bytes } if bytes.len() == 16 => put_uuid(out, bytes),
        _ => put_json(out, value)?,
    }
    Ok(match value {
        Value::ObjectId(_) => "objectId",
        Value::String(_) | Value::Symbol(_) => "string",
        Value::Binary { subtype: 4, bytes } if bytes.len() == 16 => "uuid",
        Value::Binary { .. } => "binary",
        Value::Object(_) => "object",
        Value::Date(_) => "date",
        Value::Bool(_) => "bool",
        Value::Null => "null",
        _ => "other",
    })
}

/// Appends canonical Extended JSON, with one spelling for each number.
pub(super) fn put_json(out: &mut Vec<u8>, value: Value) -> Result<(), Flaw> {
    fn write(json: &mut Json, value: Value) -> Result<(), Flaw> {
        // The commonest numbers need no text to be parsed.
        let value = match value {
            Value::Int64(n) if let Ok(n) = n.try_into() => Value::Int32(n),
            value => value,
        };
        if let Value::Int32(_) | Value::Int64(_) = value {
            return json.value(value);
        }
        match (value, exact_number(value)) {
            (_, Some(number)) if number.parse::<i32>().is_ok() => json.wrapped("$numberInt", &number),
            (_, Some(number)) if number.parse::<i64>().is_ok() => json.wrapped("$numberLong", &number),
            (_, Some(number)) => json.wrapped("$numberDecimal", &number),
            (Value::Object(object), _) => json.object(object, |json, element| write(json, element.value()?))?,
            (Value::Array(array), _) => json.array(array, |json, element| write(json, element.value()?))?,
            // As `$binary` it would equal the binary value with the same bytes.
            (Value::String(text) | Value::Symbol(text), _) if str::from_utf8(text).is_err() => {
                json.wrapped("$brokenString", &hex::encode(text))
            }
            (Value::Symbol(text), _) => json.value(Value::String(text))?,
            _ => json.value(value)?,
        }
        Ok(())
    }
    write(&mut Json::new(out, Payload::Canonical, &mut Vec::new()), value)
}

pub(super) fn put_uuid(out: &mut Vec<u8>, bytes: &[u8]) {
    for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
        out.extend((group.start > 0).then_some(b'-'));
        put_hex(out, &bytes[group]);
    }
}

/// Formats a number exactly, so that the double 0.1 differs from the decimal 0.1, while 1.0 equals 1.
pub fn exact_number(value: Value) -> Option<String> {
    Some(match value {
        Value::Int32(n) => itoa::Buffer::new().format(n).to_owned(),
        Value::Int64(n) => itoa::Buffer::new().format(n).to_owned(),
        Value::Double(0.0) => "0".to_owned(),
        Value::Double(n) if !n.is_finite() => double_text(n),
        Value::Double(n) if n.fract() == 0.0 => format!("{n:.0}"),
        // No double has more digits than this after its point.
        Value::Double(n) => format!("{n:.1074}").trim_end_matches('0').to_owned(),
        Value::Decimal(bytes) => match Decimal::stored(bytes).map(Decimal::trimmed) {
            Err(name) => name.to_owned(),
            Ok(decimal) if decimal.exponent.abs() <= 400 => plain(decimal),
            // No double equals a decimal with such an exponent, so scientific notation is safe.
            Ok(decimal) => format!("{}E{:+}", plain(Decimal { exponent: 0, ..decimal }), decimal.exponent),
        },
        _ => return None,
    })
}
