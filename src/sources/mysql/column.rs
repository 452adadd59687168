//! A MySQL column: its type in the table, how it is selected, and its values as BSON and back as SQL.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::base::decimal::Decimal;
use crate::base::document::{Value, tag, write_document, write_key, write_string};
use crate::base::kind::{self, ColumnType, Kind};
use crate::base::quote;
use crate::model::row;

/// Prefixes text that could not be converted to Unicode. This byte never occurs in UTF-8.
const UNCONVERTED: u8 = 0xff;

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Integer,
    /// BIGINT UNSIGNED and BIT(64), which may exceed INT64.
    Unsigned,
    Decimal {
        before: u32,
        after: u32,
    },
    Float,
    Double,
    Date,
    /// A wall clock's time, without a zone.
    DateTime,
    Timestamp,
    Text {
        charset: String,
        collation: String,
    },
    /// TIME and JSON, which are kept as the server prints them.
    Printed,
    Bytes,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// Its name in a document.
    pub name: String,
    /// Its name in MySQL, which differs only for a column `_id` that is not the key.
    pub source_name: String,
    /// As in CREATE TABLE, but without an ENUM's or a SET's values.
    pub declared: String,
    pub nullable: bool,
    pub is_key: bool,
    form: Form,
    data_type: String,
}

/// Settings for converting values.
pub struct Reading {
    pub zone: TimeZone,
    /// A profile keeps no values, so a long decimal is truncated in order to count as a decimal.
    pub for_profile: bool,
    /// A decimal that is too wide for NUMERIC lands as text.
    pub has_text_decimals: bool,
}

impl Column {
    /// The columns of information_schema.COLUMNS that `new` takes.
    pub const FACTS: &str = "COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, NUMERIC_PRECISION, NUMERIC_SCALE, CHARACTER_SET_NAME, \
                             COLLATION_NAME, IS_NULLABLE";

    pub fn new([name, data_type, declared, precision, scale, charset, collation, nullable]: [String; 8]) -> Self {
        let [precision, after] = [precision, scale].map(|number| number.parse::<u32>().unwrap_or(0));
        let form = match &*data_type {
            "bigint" if declared.contains("unsigned") => Form::Unsigned,
            "bit" if precision == 64 => Form::Unsigned,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" | "year" => Form::Integer,
            "decimal" => Form::Decimal { before: precision - after, after },
            "float" => Form::Float,
            "double" => Form::Double,
            "date" => Form::Date,
            "datetime" => Form::DateTime,
            "timestamp" => Form::Timestamp,
            "time" | "json" => Form::Printed,
            _ if !charset.is_empty() && charset != "binary" => Form::Text { charset, collation },
            _ => Form::Bytes,
        };
        let declared = if ["enum", "set"].contains(&&*data_type) { data_type.clone() } else { declared };
        Self { source_name: name.clone(), name, declared, nullable: nullable == "YES", is_key: false, form, data_type }
    }

    /// Returns the narrowest type that holds every value that the column can have.
    pub fn r#type(&self) -> ColumnType {
        match self.form {
            Form::Integer => ColumnType::Int64,
            Form::Unsigned | Form::Decimal { before: ..=29, after: ..=9 } => ColumnType::Numeric,
            Form::Decimal { before: ..=38, .. } => ColumnType::BigNumeric,
            Form::Float | Form::Double => ColumnType::Float64,
            Form::Date => ColumnType::Date,
            Form::DateTime | Form::Timestamp => ColumnType::Timestamp,
            Form::Decimal { .. } | Form::Text { .. } | Form::Printed => ColumnType::String,
            Form::Bytes => ColumnType::Bytes,
        }
    }

    /// Returns the kind that the column's values count as in a profile.
    pub fn kind(&self) -> Kind {
        match self.r#type() {
            ColumnType::Int64 => Kind::Long,
            ColumnType::Numeric => Kind::Decimal,
            ColumnType::BigNumeric => Kind::WideDecimal,
            ColumnType::Float64 => Kind::Double,
            ColumnType::Date => Kind::DayString,
            ColumnType::Timestamp => Kind::TimeString,
            ColumnType::Bytes => Kind::Binary,
            _ => Kind::String,
        }
    }

    /// Whether `<` agrees with the column's index order. An ENUM is sorted by its number, but compared by its text.
    pub fn is_ordered(&self) -> bool {
        !["enum", "set", "bit", "float", "double"].contains(&&*self.data_type)
    }

    pub fn quoted(&self) -> String {
        quote::mysql_name(&self.source_name)
    }

    /// Returns SQL for the value as bytes. Both the scan and the checksum use this expression.
    pub fn selected(&self) -> String {
        let (name, bytes) = (self.quoted(), |value: &str| format!("CAST({value} AS BINARY)"));
        match &self.form {
            _ if self.data_type == "bit" => bytes(&format!("{name} + 0")),
            Form::Decimal { .. } if self.declared.contains("zerofill") => bytes(&format!("{name} + 0")),
            // A bare FLOAT is rounded to six digits. From MySQL 8 on, a cast to text cuts a double to 22 characters,
            // and a cast to JSON does not.
            Form::Float | Form::Double => bytes(&format!("/*!80000 CAST( */ {name} * 1e0 /*!80000 AS JSON) */")),
            // The server would put a question mark for a byte that the character set does not have.
            Form::Text { charset, .. } if !charset.starts_with("utf8") => {
                let (raw, unicode) = (bytes(&name), format!("CONVERT({name} USING utf8mb4)"));
                let back = bytes(&format!("CONVERT({unicode} USING {})", quote::mysql_name(charset)));
                // Some character sets have two codes for one character. A key must convert back to the same bytes.
                let [before, after] = [&name, &unicode].map(|text| format!("CHAR_LENGTH(REPLACE({text}, '?', ''))"));
                let is_lossless = if self.is_key { format!("{back} = {raw}") } else { format!("{before} = {after}") };
                format!("IF({is_lossless}, {}, CONCAT(x'{UNCONVERTED:x}', {raw}))", bytes(&unicode))
            }
            _ => bytes(&name),
        }
    }

    /// Appends a value as the BSON element `key`. Without a `reading`, it takes the form for `_id`, which `literal` can
    /// read back. A value that does not fit the column's type, like a zero date, stays text.
    pub fn put(&self, out: &mut Vec<u8>, key: &str, cell: Option<&[u8]>, reading: Option<&Reading>) {
        let Some(cell) = cell else { return write_key(out, tag::NULL, key.as_bytes()) };
        let mut put = |type_tag, bytes: &[&[u8]]| {
            write_key(out, type_tag, key.as_bytes());
            bytes.iter().for_each(|bytes| out.extend_from_slice(bytes));
        };
        let text = match (&self.form, simdutf8::basic::from_utf8(cell)) {
            (Form::Bytes, _) | (_, Err(_)) => {
                let is_marked = matches!(&self.form, Form::Text { charset, .. } if !charset.starts_with("utf8"));
                let bytes = cell.strip_prefix(&[UNCONVERTED]).filter(|_| is_marked).unwrap_or(cell);
                return put(tag::BINARY, &[&(bytes.len() as u32).to_le_bytes(), &[0], bytes]);
            }
            (_, Ok(text)) => text,
        };
        let mut time = None;
        match (&self.form, reading) {
            (Form::Integer | Form::Unsigned, _) if let Ok(n) = text.parse::<i64>() => {
                return put(tag::INT64, &[&n.to_le_bytes()]);
            }
            (Form::Double, _) if let Ok(n) = text.parse::<f64>() => return put(tag::DOUBLE, &[&n.to_le_bytes()]),
            // The shortest decimal that gives the FLOAT back is the one that someone typed.
            (Form::Float, _) if let Ok(Ok(n)) = text.parse::<f64>().map(|n| (n as f32).to_string().parse::<f64>()) => {
                return put(tag::DOUBLE, &[&n.to_le_bytes()]);
            }
            (Form::Unsigned | Form::Decimal { before: ..=38, .. }, _) => {
                let short = || text.contains('.').then(|| text.trim_end_matches('0').trim_end_matches('.'));
                let leading = || reading.filter(|reading| reading.for_profile).and(text.get(..34));
                let mut spellings = [Some(text), short(), leading()].into_iter().flatten();
                // As a Decimal128, 0.0000000001 would be printed as 1E-10.
                let is_text =
                    reading.is_some_and(|own| own.has_text_decimals) && self.r#type() == ColumnType::BigNumeric;
                let is_plain =
                    |bytes: &[u8; 16]| !is_text || !bson::Decimal128::from_bytes(*bytes).to_string().contains('E');
                if let Some(bytes) = spellings.find_map(Decimal::encode).filter(is_plain) {
                    return put(tag::DECIMAL, &[&bytes]);
                }
                // Decimal128 has only 34 digits. This wrapper looks the same in the JSON payload.
                if reading.is_some() {
                    put(tag::OBJECT, &[]);
                    let Ok(()) = write_document(out, |out| {
                        write_key(out, tag::STRING, b"$numberDecimal");
                        write_string(out, text.as_bytes());
                        Ok::<_, std::convert::Infallible>(())
                    });
                    return;
                }
            }
            (Form::Timestamp, Some(_)) => time = instant(text, &TimeZone::UTC),
            (Form::DateTime, Some(reading)) => time = instant(text, &reading.zone),
            _ => {}
        }
        put(tag::STRING, &[]);
        write_string(out, time.as_deref().unwrap_or(text).as_bytes());
    }

    /// Returns an SQL literal for a value of `_id`, or None if the column cannot hold it.
    pub fn literal(&self, value: Value) -> Option<String> {
        let only = |text: &[u8], signs: &[u8]| {
            let is_plain =
                text.iter().any(u8::is_ascii_digit) && text.iter().all(|b| b.is_ascii_digit() || signs.contains(b));
            str::from_utf8(text).ok().filter(|_| is_plain).map(str::to_owned)
        };
        let number = || only(row::exact_number(value)?.as_bytes(), b"-.");
        match (&self.form, value) {
            (Form::Decimal { .. }, Value::String(text)) => only(text, b"-.").filter(|text| text.parse::<f64>().is_ok()),
            (Form::Integer | Form::Unsigned | Form::Decimal { .. }, _) => number(),
            (Form::Float, _) => Some(format!("{:e}", f64::from(number()?.parse::<f32>().ok()?))),
            (Form::Double, _) => Some(format!("{:e}", number()?.parse::<f64>().ok()?)),
            (Form::Date | Form::DateTime | Form::Timestamp | Form::Printed, Value::String(text)) => {
                Some(format!("'{}'", only(text, b"-:. ")?))
            }
            (Form::Bytes, Value::Binary { bytes, .. }) => Some(format!("x'{}'", hex::encode(bytes))),
            (Form::Text { charset, collation }, Value::String(bytes) | Value::Binary { bytes, .. }) => {
                let introducer = if let Value::String(_) = value { "_utf8mb4 " } else { "" };
                let (charset, collation) = (quote::mysql_name(charset), quote::mysql_name(collation));
                Some(format!("CONVERT({introducer}x'{}' USING {charset}) COLLATE {collation}", hex::encode(bytes)))
            }
            _ => None,
        }
    }
}

/// Converts a local time to RFC 3339. An ambiguous time takes its first offset, and a skipped time gives None.
fn instant(text: &str, zone: &TimeZone) -> Option<String> {
    let is_time = |text: &String| kind::time_string(text.as_bytes()).is_some();
    if *zone == TimeZone::UTC {
        let (day, clock) = text.split_once(' ')?;
        let clock = if clock.contains('.') { clock.trim_end_matches('0').trim_end_matches('.') } else { clock };
        return Some([day, "T", clock, "Z"].concat()).filter(is_time);
    }
    let clock: DateTime = text.parse().ok()?;
    let offset = match zone.to_ambiguous_timestamp(clock).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => offset,
        AmbiguousOffset::Gap { .. } => return None,
    };
    let (sign, minutes) = (if offset.is_negative() { '-' } else { '+' }, offset.seconds().abs() / 60);
    let local = format!("{clock}{sign}{:02}:{:02}", minutes / 60, minutes % 60);
    // RFC 3339 has no offsets with seconds, which local mean times have.
    let local = Some(local).filter(|text| offset != Offset::UTC && offset.seconds() % 60 == 0 && is_time(text));
    local.or_else(|| {
        Some(format!("{}Z", clock.checked_sub(jiff::SignedDuration::from_secs(offset.seconds().into())).ok()?))
            .filter(is_time)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::base::document::Document;

    const TYPES: [&str; 10] =
        ["int", "bigint", "decimal", "float", "double", "date", "datetime", "timestamp", "time", "blob"];
    const CELL: &str = r"-?[0-9]{1,40}(\.[0-9]{0,30})?(e-?[0-9]{1,3})?|[0-9]{4}-[01][0-9]-[0-3][0-9]( [0-2][0-9]:[0-6]0:[0-6]0(\.[0-9]{1,9})?)?|[-0-9.:'\\ é]{0,8}";

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn any_cell_is_one_bson_value_and_its_literal_is_one_sql_value(
            r#type in select(&TYPES[..]),
            zone in select(&["UTC", "Europe/Amsterdam", "Pacific/Kiritimati", "America/Adak"][..]),
            cell in prop_oneof![4 => CELL.prop_map(String::into_bytes), 1 => any::<Vec<u8>>()],
        ) {
            let column = Column::new(["a", r#type, "unsigned", "38", "2", "", "", "YES"].map(str::to_owned));
            let reading = Reading { zone: jiff::tz::TimeZoneDatabase::bundled().get(zone).unwrap(), for_profile: false, has_text_decimals: false };
            for reading in [None, Some(&reading)] {
                let mut bson = Vec::new();
                write_document(&mut bson, |out| {
                    column.put(out, "a", Some(&cell), reading);
                    Ok::<_, ()>(())
                })
                .unwrap();
                let document = Document::new(&bson).unwrap();
                prop_assert_eq!((document.check(), document.elements().count()), (Ok(()), 1));
                if let Some(literal) = column.literal(document.get("a").unwrap().unwrap()) {
                    let inner = literal.trim_start_matches('x').strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
                    prop_assert!(!inner.unwrap_or(&literal).contains(['\'', '\\']), "{}", literal);
                }
            }
        }
    }
}
