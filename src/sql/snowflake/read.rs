//! Expressions that read a view's field out of Extended JSON in a VARIANT. A value of another type gives NULL.

use super::type_name;
use crate::config::Payload;
use crate::kind::{ColumnType, Kind, TIMESTAMP_RANGE};
use crate::quote;
use crate::spec::{Leaf, Shape, ViewColumn};
use crate::sql::read::{call, first_of};

fn member<'a>(variant: &str, keys: impl IntoIterator<Item = &'a str>) -> String {
    keys.into_iter().fold(variant.to_owned(), |variant, key| format!("{variant}[{}]", quote::sql(key)))
}

pub fn field(column: &ViewColumn, alias: &str, payload: Payload) -> String {
    let variant = member(&format!("{alias}._PAYLOAD"), column.path.iter().flat_map(|path| path.keys()));
    value(&column.shape, &variant, payload)
}

fn value(shape: &Shape, variant: &str, payload: Payload) -> String {
    let only = |condition: String, value: String| call("IFF", &[condition, value, "NULL".to_owned()]);
    match shape {
        Shape::Column(_) => unreachable!("a column is passed through, not read"),
        Shape::Scalar(leaf) => scalar(variant, leaf, payload),
        Shape::Struct(members) => {
            let pair = |own: &ViewColumn| {
                let key = own.path.as_ref().and_then(|path| path.last_key());
                format!("{}, {}", quote::sql(&own.name), value(&own.shape, &member(variant, key), payload))
            };
            let pairs = Vec::from_iter(members.iter().map(pair));
            only(format!("IS_OBJECT({variant})"), call("OBJECT_CONSTRUCT_KEEP_NULL", &pairs))
        }
        Shape::Array { lone: true, .. } => format!("TO_ARRAY(STRIP_NULL_VALUE({variant}))"),
        Shape::Array { .. } => format!("AS_ARRAY({variant})"),
        Shape::Misfit(typed) => {
            only(format!("{} IS NULL", value(typed, variant, payload)), format!("STRIP_NULL_VALUE({variant})"))
        }
    }
}

fn scalar(variant: &str, Leaf { r#type, kinds }: &Leaf, payload: Payload) -> String {
    let seen = |test: fn(Kind) -> bool| kinds.iter().copied().any(test);
    let text = |keys: &[&str]| format!("AS_VARCHAR({})", member(variant, keys.iter().copied()));
    let cast = |text: String, r#type| format!("TRY_CAST({text} AS {})", type_name(r#type));
    let bytes = || format!("TRY_BASE64_DECODE_BINARY({})", text(&["$binary", "base64"]));
    // A number's text, however it is wrapped. A double with an exponent always is.
    let number = || {
        let own: &[&str] = if payload == Payload::Relaxed { &[] } else { &["$numberInt", "$numberLong"] };
        let wrappers = own.iter().chain(&["$numberDouble", "$numberDecimal"]).map(|key| text(&[key]));
        first_of([format!("IFF(IS_DOUBLE({variant}), TO_JSON({variant}), NULL)")].into_iter().chain(wrappers).collect())
    };
    let timestamp = || {
        let millis = cast(text(&["$date", "$numberLong"]), ColumnType::Int64);
        let (first, last) = (TIMESTAMP_RANGE.start(), TIMESTAMP_RANGE.end());
        let counted =
            format!("CASE WHEN {millis} BETWEEN {first} AND {last}\n  THEN TO_TIMESTAMP_LTZ({millis}, 3) END");
        vec![cast(text(&["$date"]), ColumnType::Timestamp), counted]
    };
    // Snowflake would take digits for a time too, and one without a zone in the reader's.
    let form = if *r#type == ColumnType::Date { "[0-9]{2}-[0-9]{2}" } else { ".*([Zz]|[+-][0-9]{2}:[0-9]{2})" };
    let spelled = || cast(format!("REGEXP_SUBSTR({}, '^[0-9]{{4}}-{form}$')", text(&[])), *r#type);
    let mut ways = Vec::new();
    match r#type {
        ColumnType::Json => ways.push(variant.to_owned()),
        ColumnType::Bool => ways.push(format!("AS_BOOLEAN({variant})")),
        ColumnType::Bytes => ways.push(bytes()),
        ColumnType::Int64 if payload == Payload::Relaxed && !seen(|kind| kind == Kind::Double || kind.is_decimal()) => {
            ways.push(format!("AS_INTEGER({variant})"));
        }
        ColumnType::Int64 => {
            ways.push(cast(format!("REGEXP_SUBSTR({}, '^(-?[0-9]+)([.]0*)?$', 1, 1, 'e', 1)", number()), *r#type));
        }
        ColumnType::Float64 | ColumnType::Numeric => ways.push(cast(number(), *r#type)),
        ColumnType::BigNumeric => ways.push(number()),
        ColumnType::Timestamp => {
            ways.extend(seen(|kind| kind == Kind::TimeString).then(spelled));
            if ways.is_empty() || seen(|kind| kind == Kind::Date) {
                ways.extend(timestamp());
            }
        }
        ColumnType::Date => {
            ways.push(spelled());
            let day = || format!("CONVERT_TIMEZONE('UTC', {})::DATE", first_of(timestamp()));
            ways.extend(seen(|kind| kind == Kind::Date).then(day));
        }
        ColumnType::String => {
            ways.push(text(&[]));
            ways.extend(seen(|kind| kind == Kind::ObjectId).then(|| text(&["$oid"])));
            let groups = r"'^(.{8})(.{4})(.{4})(.{4})(.{12})$', '\\1-\\2-\\3-\\4-\\5'";
            let uuid = || format!("REGEXP_REPLACE(LOWER(HEX_ENCODE({})), {groups})", bytes());
            ways.extend(seen(|kind| kind == Kind::Uuid).then(uuid));
            if seen(Kind::is_printable) {
                ways.extend([number(), format!("TO_VARCHAR(AS_BOOLEAN({variant}))")]);
            }
        }
    }
    first_of(ways)
}
