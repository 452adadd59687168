//! Expressions that read a typed value out of Extended JSON. None fails on a value of another type: it gives NULL.

use std::fmt::{self, Display};

use crate::config::Payload;
use crate::kind::{ColumnType, Kind, TIMESTAMP_RANGE};
use crate::quote;
use crate::spec::Leaf;

/// An expression of type JSON.
#[derive(Clone)]
pub(super) struct Json(pub String);

impl Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Json {
    /// A subscript takes any key as it is, where a JSONPath has characters that it cannot escape. But tools that
    /// translate GoogleSQL misread a subscript of digits, or with a quote in it, and a JSONPath can say those.
    pub fn member(&self, key: &str) -> Self {
        let misread = key.contains('"') || key.parse::<i64>().is_ok();
        if misread && !key.contains('\\') {
            return Self(format!("JSON_QUERY({self}, {})", quote::sql(&format!("$.\"{}\"", key.replace('"', "\\\"")))));
        }
        Self(format!("{self}[{}]", quote::sql(key)))
    }

    fn text(&self, keys: &[&str]) -> String {
        format!("JSON_VALUE({})", keys.iter().fold(self.clone(), |json, key| json.member(key)))
    }

    fn cast(&self, keys: &[&str], r#type: ColumnType) -> String {
        format!("SAFE_CAST({} AS {type})", self.text(keys))
    }

    fn bytes(&self) -> String {
        format!("SAFE.FROM_BASE64({})", self.text(&["$binary", "base64"]))
    }

    fn integer(&self, payload: Payload) -> Vec<String> {
        match payload {
            Payload::Relaxed => vec![format!("SAFE.INT64({self})")],
            Payload::Canonical => ["$numberInt", "$numberLong"].map(|key| self.cast(&[key], ColumnType::Int64)).into(),
        }
    }

    fn timestamp(&self, payload: Payload) -> Vec<String> {
        // Relaxed JSON writes the years 1970 to 9999 as text, and all others as milliseconds.
        let millis = self.cast(&["$date", "$numberLong"], ColumnType::Int64);
        let (first, last) = (TIMESTAMP_RANGE.start(), TIMESTAMP_RANGE.end());
        let counted = format!("CASE WHEN {millis} BETWEEN {first} AND {last}\n  THEN TIMESTAMP_MILLIS({millis}) END");
        match payload {
            Payload::Relaxed => vec![self.cast(&["$date"], ColumnType::Timestamp), counted],
            Payload::Canonical => vec![counted],
        }
    }
}

pub(super) fn scalar(json: &Json, leaf: &Leaf, payload: Payload) -> String {
    let Leaf { r#type, kinds } = leaf;
    let seen = |test: fn(Kind) -> bool| kinds.iter().copied().any(test);
    let relaxed = payload == Payload::Relaxed;
    let mut ways: Vec<String> = Vec::new();
    match r#type {
        ColumnType::Json => ways.push(json.to_string()),
        ColumnType::Bool => ways.push(format!("SAFE.BOOL({json})")),
        ColumnType::Bytes => ways.push(json.bytes()),
        ColumnType::Int64 => {
            ways.extend(json.integer(payload));
            let wrapped = [
                (seen(Kind::is_decimal), "$numberDecimal"),
                (!relaxed && seen(|kind| kind == Kind::Double), "$numberDouble"),
            ];
            for (_, key) in wrapped.into_iter().filter(|(seen, _)| *seen) {
                ways.push(format!(
                    "SAFE_CAST(REGEXP_EXTRACT({}, r'^(-?\\d+)(?:\\.0*)?$') AS INT64)",
                    json.text(&[key])
                ));
            }
        }
        ColumnType::Float64 => {
            ways.extend(if relaxed { vec![format!("SAFE.FLOAT64({json})")] } else { json.integer(payload) });
            ways.push(json.cast(&["$numberDouble"], *r#type));
        }
        ColumnType::Numeric | ColumnType::BigNumeric => {
            ways.push(json.cast(&["$numberDecimal"], *r#type));
            ways.extend(json.integer(payload));
            if seen(|kind| kind == Kind::Double) {
                ways.push(json.cast(if relaxed { &[] } else { &["$numberDouble"] }, *r#type));
            }
        }
        ColumnType::Timestamp => {
            if seen(|kind| kind == Kind::TimeString) {
                ways.push(json.cast(&[], *r#type));
            }
            if ways.is_empty() || seen(|kind| kind == Kind::Date) {
                ways.extend(json.timestamp(payload));
            }
        }
        ColumnType::Date => {
            ways.push(json.cast(&[], *r#type));
            if seen(|kind| kind == Kind::Date) {
                ways.push(format!("DATE({})", first_of(json.timestamp(payload))));
            }
        }
        ColumnType::String => {
            let as_text = seen(Kind::is_printable);
            ways.push(if as_text { json.text(&[]) } else { format!("SAFE.STRING({json})") });
            if seen(|kind| kind == Kind::ObjectId) {
                ways.push(json.text(&["$oid"]));
            }
            if seen(|kind| kind == Kind::Uuid) {
                let groups = r"r'^(.{8})(.{4})(.{4})(.{4})(.{12})$', r'\1-\2-\3-\4-\5'";
                ways.push(format!("REGEXP_REPLACE(TO_HEX({}), {groups})", json.bytes()));
            }
            let wrappers = ["$numberDecimal", "$numberDouble", "$numberInt", "$numberLong"];
            let wrappers = &wrappers[..if relaxed { 2 } else { 4 }];
            ways.extend(wrappers.iter().filter(|_| as_text).map(|key| json.text(&[key])));
        }
    }
    first_of(ways)
}

pub(super) fn first_of(ways: Vec<String>) -> String {
    match &ways[..] {
        [only] => only.clone(),
        _ => call("COALESCE", &ways),
    }
}

/// A function call, on one line if it is short.
pub(super) fn call(function: &str, arguments: &[String]) -> String {
    let line = arguments.join(", ");
    if line.len() <= 90 && !line.contains('\n') {
        return format!("{function}({line})");
    }
    format!("{function}(\n  {}\n)", indent(&arguments.join(",\n")))
}

/// Indents every line but the first. Literals hold no line break: `quote` escapes them.
pub(super) fn indent(sql: &str) -> String {
    sql.replace('\n', "\n  ")
}
