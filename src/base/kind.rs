//! The kinds of value that a field can hold, the column types, and which types can hold which kinds.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use jiff::civil;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::decimal::Decimal;
use crate::base::document::{Element, Flaw, Value, tag};
use crate::base::path::{FieldPath, Segment};

/// Years 1 to 9999, in milliseconds since 1970.
pub const TIMESTAMP_RANGE: RangeInclusive<i64> = -62_135_596_800_000..=253_402_300_799_999;

/// A BSON type, subdivided wherever a column type can hold only some of its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Null,
    Bool,
    /// A 32-bit integer. JavaScript stores small whole numbers this way, even in a field that also holds fractions.
    Integer,
    /// A 64-bit integer, which an application has to choose explicitly.
    Long,
    /// Beyond 2^53, so that a double cannot hold it.
    WideInteger,
    Double,
    Decimal,
    /// More digits than NUMERIC holds.
    WideDecimal,
    /// More digits than BIGNUMERIC holds, or not finite.
    HugeDecimal,
    String,
    /// A string in RFC 3339's form.
    TimeString,
    /// A string like `2024-01-31`.
    DayString,
    /// A string that is not UTF-8.
    BrokenString,
    ObjectId,
    Uuid,
    Binary,
    Date,
    /// Outside the years 1 to 9999.
    FarDate,
    Object,
    Array,
    /// Regular expressions, code, BSON timestamps and the like.
    Other,
    /// A string like `2024-01-31 09:00:00`, which has no offset. It is last, since a census stores the kinds' numbers.
    LocalTimeString,
}

impl Kind {
    pub const ALL: [Self; 22] = {
        use Kind::*;
        [
            Null,
            Bool,
            Integer,
            Long,
            WideInteger,
            Double,
            Decimal,
            WideDecimal,
            HugeDecimal,
            String,
            TimeString,
            DayString,
            BrokenString,
            ObjectId,
            Uuid,
            Binary,
            Date,
            FarDate,
            Object,
            Array,
            Other,
            LocalTimeString,
        ]
    };

    /// Like `of`, but the commonest kinds are told without decoding the value.
    #[inline(always)]
    pub fn of_element(element: &Element) -> Result<Self, Flaw> {
        #[inline(never)]
        fn decoded(element: &Element) -> Result<Kind, Flaw> {
            element.value().map(Kind::of)
        }
        match (element.tag, element.text()) {
            (_, Some(text)) => Ok(Self::of_string(text)),
            (tag::DOUBLE, _) => Ok(Self::Double),
            (tag::INT32, _) => Ok(Self::Integer),
            (tag::OBJECT, _) => Ok(Self::Object),
            (tag::ARRAY, _) => Ok(Self::Array),
            _ => decoded(element),
        }
    }

    #[inline]
    pub fn of(value: Value) -> Self {
        match value {
            Value::Null | Value::Undefined => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Int64(n) if n.unsigned_abs() > 1 << 53 => Self::WideInteger,
            Value::Int32(_) => Self::Integer,
            Value::Int64(_) => Self::Long,
            Value::Double(_) => Self::Double,
            Value::Decimal(bytes) => Self::of_decimal(bytes),
            Value::String(text) => Self::of_string(text),
            Value::ObjectId(_) => Self::ObjectId,
            Value::Binary { subtype: 4, bytes } if bytes.len() == 16 => Self::Uuid,
            Value::Binary { .. } => Self::Binary,
            Value::Date(millis) if TIMESTAMP_RANGE.contains(&millis) => Self::Date,
            Value::Date(_) => Self::FarDate,
            Value::Object(_) => Self::Object,
            Value::Array(_) => Self::Array,
            _ => Self::Other,
        }
    }

    fn of_decimal(bytes: &[u8; 16]) -> Self {
        match Decimal::finite(bytes) {
            Some(decimal) if decimal.fits(29, 9) => Self::Decimal,
            Some(decimal) if decimal.fits(38, 38) => Self::WideDecimal,
            _ => Self::HugeDecimal,
        }
    }

    #[inline(always)]
    fn of_string(text: &[u8]) -> Self {
        if text.get(4) != Some(&b'-') && text.is_ascii() { Self::String } else { Self::of_unusual_string(text) }
    }

    #[inline(never)]
    fn of_unusual_string(text: &[u8]) -> Self {
        match () {
            _ if day_string(text).is_some() => Self::DayString,
            _ if time_string(text).is_some() => Self::TimeString,
            _ if is_local_time(text) => Self::LocalTimeString,
            _ if simdutf8::basic::from_utf8(text).is_ok() => Self::String,
            _ => Self::BrokenString,
        }
    }

    /// Returns the kind's name in reports.
    pub fn label(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Integer | Self::Long | Self::WideInteger => "integer",
            Self::Double => "double",
            Self::Decimal => "decimal",
            Self::WideDecimal => "wide decimal",
            Self::HugeDecimal => "decimal beyond BIGNUMERIC",
            Self::String => "string",
            Self::TimeString => "time as string",
            Self::DayString => "day as string",
            Self::LocalTimeString => "local time as string",
            Self::BrokenString => "invalid UTF-8",
            Self::ObjectId => "ObjectId",
            Self::Uuid => "UUID",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::FarDate => "date beyond TIMESTAMP",
            Self::Object => "object",
            Self::Array => "array",
            Self::Other => "other",
        }
    }

    pub fn is_string(self) -> bool {
        matches!(self, Self::String | Self::TimeString | Self::DayString | Self::LocalTimeString)
    }

    pub fn is_decimal(self) -> bool {
        matches!(self, Self::Decimal | Self::WideDecimal | Self::HugeDecimal)
    }

    pub fn is_number(self) -> bool {
        self.is_decimal() || matches!(self, Self::Integer | Self::Long | Self::WideInteger | Self::Double)
    }

    /// Returns whether this is a number or a boolean, which a STRING column shows as text.
    pub fn is_printable(self) -> bool {
        self.is_number() || self == Self::Bool
    }
}

/// Returns the kinds that a view reads at `path`; `kinds_at` gives the kinds seen at any path. Where an array is
/// expected, the view reads a single value as an array of one.
pub fn read_at(path: &FieldPath, kinds_at: impl Fn(&FieldPath) -> Option<BTreeSet<Kind>>) -> BTreeSet<Kind> {
    let lone = (path.segments().last() == Some(&Segment::Element)).then(|| kinds_at(&path.parent())).flatten();
    let lone = lone.into_iter().flatten().filter(|kind| !matches!(kind, Kind::Array | Kind::Null));
    kinds_at(path).into_iter().flatten().chain(lone).collect()
}

/// Returns whether `text` matches `pattern`, in which `0` stands for any digit.
#[inline]
pub fn is_shaped(text: &[u8], pattern: &[u8]) -> bool {
    text.len() == pattern.len()
        && text.iter().zip(pattern).all(|(byte, want)| if *want == b'0' { byte.is_ascii_digit() } else { byte == want })
}

/// Returns the number that some ASCII digits spell.
#[inline]
fn number(digits: &[u8]) -> i64 {
    digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
}

/// Parses a string like `2024-01-31` into days since 1970.
#[inline]
pub fn day_string(text: &[u8]) -> Option<i32> {
    if !is_shaped(text, b"0000-00-00") {
        return None;
    }
    let day = civil::Date::new(number(&text[..4]) as i16, number(&text[5..7]) as i8, number(&text[8..]) as i8).ok()?;
    (day.year() >= 1).then(|| (day.duration_since(civil::date(1970, 1, 1)).as_hours() / 24) as i32)
}

/// Parses a string like `09:30:00` into seconds since midnight.
#[inline]
fn clock_string(text: &[u8]) -> Option<i64> {
    let [hours, minutes, seconds] =
        is_shaped(text, b"00:00:00").then(|| [0, 3, 6].map(|at| number(&text[at..][..2])))?;
    (hours < 24 && minutes < 60 && seconds < 60).then_some(hours * 3600 + minutes * 60 + seconds)
}

/// Parses an RFC 3339 string into microseconds since 1970, if a TIMESTAMP can hold it exactly.
#[inline]
pub fn time_string(text: &[u8]) -> Option<i64> {
    let (local, rest) = text.split_at_checked(19).filter(|(local, _)| local[10] == b'T')?;
    let (fraction, offset) = match *rest {
        [ref fraction @ .., b'Z'] => (fraction, 0),
        [ref fraction @ .., sign @ (b'+' | b'-'), a, b, b':', c, d] => {
            let offset = clock_string(&[a, b, b':', c, d, b':', b'0', b'0']).filter(|offset| *offset < 14 * 3600)?;
            (fraction, if sign == b'-' { -offset } else { offset })
        }
        _ => return None,
    };
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) => {
            number(digits) * 10i64.pow(6 - digits.len() as u32)
        }
        _ => return None,
    };
    let seconds = i64::from(day_string(&local[..10])?) * 86_400 + clock_string(&local[11..])? - offset;
    TIMESTAMP_RANGE.contains(&(seconds * 1000)).then_some(seconds * 1_000_000 + micros)
}

/// Whether a DATETIME holds the text exactly: a day and a time, with no offset and nothing below a microsecond.
#[inline]
fn is_local_time(text: &[u8]) -> bool {
    let Some((clock, fraction)) = text.split_at_checked(19) else { return false };
    let has_fraction = |most: &[u8]| {
        fraction.len() > 1 && is_shaped(fraction, most) && fraction.iter().skip(7).all(|digit| *digit == b'0')
    };
    matches!(clock[10], b'T' | b' ')
        && clock_string(&clock[11..]).is_some()
        && (fraction.is_empty() || b".000000000".get(..fraction.len()).is_some_and(has_fraction))
        && day_string(&clock[..10]).is_some()
}

/// A BigQuery type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ColumnType {
    String,
    Int64,
    Float64,
    Numeric,
    BigNumeric,
    Bool,
    Timestamp,
    Date,
    Bytes,
    Json,
}

/// How many of a kind's values a type holds without changing them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    All,
    Some,
    None,
}

impl ColumnType {
    /// The types that inference chooses from, narrowest first.
    pub const INFERRED: [Self; 9] = {
        use ColumnType::*;
        [Bool, Int64, Float64, Numeric, BigNumeric, Timestamp, Date, String, Bytes]
    };

    /// Returns how many values of `kind` this type holds natively. Printing a number as text does not count.
    pub fn holds(self, kind: Kind) -> Holds {
        use Kind as K;
        match (self, kind) {
            (Self::Json, _)
            | (_, K::Null)
            | (Self::Bool, K::Bool)
            | (Self::Int64, K::Integer | K::Long | K::WideInteger)
            | (Self::Float64, K::Integer | K::Long | K::Double)
            | (Self::Numeric, K::Integer | K::Long | K::WideInteger | K::Decimal)
            | (Self::BigNumeric, K::Integer | K::Long | K::WideInteger | K::Decimal | K::WideDecimal)
            | (Self::Timestamp, K::Date | K::TimeString)
            | (Self::Date, K::DayString)
            | (Self::String, K::String | K::TimeString | K::DayString | K::LocalTimeString | K::ObjectId | K::Uuid)
            | (Self::Bytes, K::Binary | K::Uuid) => Holds::All,
            (Self::Int64, K::Double | K::Decimal)
            | (Self::Float64, K::WideInteger)
            | (Self::Numeric | Self::BigNumeric, K::Double)
            | (Self::Date, K::Date) => Holds::Some,
            _ => Holds::None,
        }
    }

    /// Returns whether this type represents every value of `kind` exactly, counting numbers and booleans as text.
    pub fn represents_exactly(self, kind: Kind) -> bool {
        self.holds(kind) == Holds::All || self == Self::String && kind.is_printable()
    }

    /// Returns the narrowest type that holds all of `kinds`, or `None` if there is none or only nulls were seen.
    pub fn holding(kinds: impl Iterator<Item = Kind> + Clone) -> Option<Self> {
        kinds.clone().find(|kind| *kind != Kind::Null)?;
        Self::INFERRED.into_iter().find(|column| kinds.clone().all(|kind| column.holds(kind) == Holds::All))
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Int64 | Self::Float64 | Self::Numeric | Self::BigNumeric)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Timestamp | Self::Date)
    }

    pub fn can_cluster(self) -> bool {
        !matches!(self, Self::Float64 | Self::Bytes | Self::Json)
    }
}

impl Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

/// The type of a view's field. A view has types that no column can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ViewType {
    Struct,
    Array,
    /// An object whose keys are data, as an array of its keys and their typed values.
    Map,
    DateTime,
    Geography,
    /// In version 1 of schemas/: the name of the `_misfit` field beside the typed field for the same path.
    Misfit,
    #[serde(untagged)]
    Scalar(ColumnType),
}

impl ViewType {
    pub const JSON: Self = Self::Scalar(ColumnType::Json);
}

impl Display for ViewType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scalar(r#type) => r#type.fmt(f),
            other => f.pad(&format!("{other:?}").to_uppercase()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_is_listed_at_its_own_number() {
        assert!(Kind::ALL.iter().enumerate().all(|(index, kind)| *kind as usize == index));
        assert_eq!(Kind::LocalTimeString as usize + 1, Kind::ALL.len());
    }

    #[test]
    fn decimals_are_split_where_bigquery_would_round() {
        let kind = |text: &str| Kind::of(Value::Decimal(&text.parse::<bson::Decimal128>().unwrap().bytes()));
        for text in ["0", "-0E+6000", "12.50", "0.000000001", "1.50000000000000", "99999999999999999999999999999"] {
            assert_eq!(kind(text), Kind::Decimal, "{text}");
        }
        for text in ["0.0000000001", "1E+29", "1E-38", "9E+37"] {
            assert_eq!(kind(text), Kind::WideDecimal, "{text}");
        }
        for text in ["1E-39", "1E+38", "NaN", "-Infinity"] {
            assert_eq!(kind(text), Kind::HugeDecimal, "{text}");
        }
    }

    #[test]
    fn only_exact_times_count_as_times() {
        assert_eq!(time_string(b"1970-01-01T01:00:00.25+01:00"), Some(250_000));
        assert_eq!(time_string(b"9999-12-31T23:59:59.999999Z"), Some(253_402_300_799_999_999));
        assert_eq!(time_string(b"9999-12-31T23:59:59-00:01"), None);
        assert_eq!(day_string(b"1969-12-31"), Some(-1));
        let kind = |text: &str| Kind::of(Value::String(text.as_bytes()));
        for text in ["2024-01-01T00:00:00", "2015-08-26 23:59:59.133000000"] {
            assert_eq!(kind(text), Kind::LocalTimeString, "{text}");
        }
        let inexact = ["2024-01-01T00:00:00.1234567Z", "2016-12-31T23:59:60Z", "2024-02-30", "0000-01-01"];
        let local =
            ["2024-01-01 24:00:00", "2024-02-30 00:00:00", "2024-01-01 00:00:00.", "2024-01-01 00:00:00.0000001"];
        for text in inexact.into_iter().chain(local) {
            assert_eq!(kind(text), Kind::String, "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_text_that_counts_as_a_time_is_the_time_that_jiff_reads(
            text in r"[0-8][0-9]{3}-[01][0-9]-[0-3][0-9][T ][0-2][0-9]:[0-6][09]:[0-6][09](\.[0-9]{0,9})?(Z|z|[-+][0-2][0-9]:[0-6]0|é)?",
        ) {
            if let Some(micros) = time_string(text.as_bytes()) {
                proptest::prop_assert_eq!(text.parse::<jiff::Timestamp>().unwrap().as_nanosecond(), i128::from(micros) * 1000);
            }
        }

        #[test]
        fn every_time_that_jiff_reads_counts_as_a_time_if_a_timestamp_holds_it(
            text in r"[1-8][0-9]{3}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6][09]:[0-5][09](\.[0-9]{0,6})?(Z|[-+](0[0-9]|1[0-3]):[0-6]0)",
        ) {
            let expected = text.parse::<jiff::Timestamp>().ok().map(|time| time.as_microsecond());
            proptest::prop_assert_eq!(time_string(text.as_bytes()), expected);
        }
    }
}
