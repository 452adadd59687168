//! Converts a BSON value to a column's type, if that loses nothing.

use super::json::{date_text, decimal_text, double_text, put_hex};
use super::key::put_uuid;
use crate::base::decimal::Decimal;
use crate::base::document::Value;
use crate::base::kind::{self, ColumnType, TIMESTAMP_RANGE};
use crate::model::config::Payload;

pub(super) const DAY_MILLIS: i64 = 86_400_000;

/// Appends the value in the column's form: text and bytes as they are, numbers and times little-endian, decimals as
/// big-endian scaled integers. Returns `None`, with nothing appended, for a misfit. JSON is not written here.
#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: Value, r#type: ColumnType, form: Payload) -> Option<()> {
    match (r#type, value) {
        (ColumnType::String, Value::String(text)) => out.extend(simdutf8::basic::from_utf8(text).ok()?.as_bytes()),
        (ColumnType::String, Value::ObjectId(id)) => put_hex(out, id),
        (ColumnType::String, Value::Binary { subtype: 4, bytes }) if bytes.len() == 16 => put_uuid(out, bytes),
        // A date gets the same text as in the payload.
        (ColumnType::String, Value::Date(millis)) if form == Payload::Relaxed => {
            out.extend(date_text(millis)?.as_bytes())
        }
        (ColumnType::String, _) => out.extend(printed(value)?.as_bytes()),
        (ColumnType::Bytes, Value::Binary { bytes, .. }) => out.extend(bytes),
        (ColumnType::Bool, Value::Bool(flag)) => out.push(flag.into()),
        (ColumnType::Int64, _) => out.extend(integer(value)?.to_le_bytes()),
        (ColumnType::Float64, _) => out.extend(double(value)?.to_le_bytes()),
        (ColumnType::Numeric, Value::Object(_) | Value::String(_)) => out.extend(&scaled_text(value, 29, 9)?[16..]),
        (ColumnType::BigNumeric, Value::Object(_) | Value::String(_)) => out.extend(scaled_text(value, 38, 38)?),
        (ColumnType::Numeric, _) => out.extend(&scaled(decimal(value)?, 29, 9)?[16..]),
        (ColumnType::BigNumeric, _) => out.extend(scaled(decimal(value)?, 38, 38)?),
        (ColumnType::Timestamp, _) => out.extend(micros(value)?.to_le_bytes()),
        (ColumnType::Date, _) => out.extend(day(value)?.to_le_bytes()),
        _ => return None,
    }
    Some(())
}

fn printed(value: Value) -> Option<String> {
    Some(match value {
        Value::Bool(flag) => flag.to_string(),
        Value::Int32(n) => n.to_string(),
        Value::Int64(n) => n.to_string(),
        Value::Double(n) => double_text(n),
        Value::Decimal(bytes) => decimal_text(bytes),
        Value::Object(_) => number_text(value)?.to_owned(),
        _ => return None,
    })
}

/// Returns a string that is clearly a number, like "12.50" but not "02134". Also accepts a `$numberDecimal` object,
/// which stands for a decimal too long for BSON.
fn number_text(value: Value<'_>) -> Option<&str> {
    let text = match value {
        Value::Object(long) if let Value::String(text) = long.get("$numberDecimal").ok()?? => text,
        Value::String(text) => text,
        _ => return None,
    };
    let text = str::from_utf8(text).ok()?;
    let size = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = size.split_once('.').unwrap_or((size, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    (is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0'))).then_some(text)
}

/// Whether the payload writes the number with an exponent.
pub(super) fn has_exponent(value: Value) -> bool {
    matches!(value, Value::Double(_) | Value::Decimal(_))
        && printed(value).is_some_and(|text| text.contains(['e', 'E']))
}

fn integer(value: Value) -> Option<i64> {
    match value {
        Value::Int32(n) => Some(n.into()),
        Value::Int64(n) => Some(n),
        Value::Double(n) if n.fract() == 0.0 => i64::try_from(n as i128).ok(),
        Value::Decimal(bytes) => {
            let whole = Decimal::finite(bytes).filter(|decimal| decimal.fits(19, 0))?;
            let size = whole.coefficient as i128 * 10i128.pow(whole.exponent as u32);
            i64::try_from(if whole.negative { -size } else { size }).ok()
        }
        Value::String(_) => {
            let text = number_text(value)?;
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
        }
        _ => None,
    }
}

fn double(value: Value) -> Option<f64> {
    match value {
        Value::Double(n) => Some(n),
        Value::Int32(n) => Some(n.into()),
        Value::Int64(n) => Some(n as f64).filter(|double| *double as i128 == n.into()),
        Value::String(_) => exact_double(number_text(value)?),
        Value::Decimal(bytes) if Decimal::finite(bytes).is_some() => exact_double(&decimal_text(bytes)),
        _ => None,
    }
}

/// Parses a number only if a double round-trips it: up to 15 digits, and neither very large nor very small.
fn exact_double(text: &str) -> Option<f64> {
    let (digits, exponent) = text.split_once('E').unwrap_or((text, ""));
    text.parse().ok().filter(|_| digits.trim_start_matches('-').len() <= 15 && exponent.len() <= 3)
}

/// Converts a number to a decimal. A double becomes the shortest decimal that round-trips, which is what someone typed.
fn decimal(value: Value) -> Option<Decimal> {
    let (negative, coefficient, exponent) = match value {
        Value::Decimal(bytes) => return Decimal::finite(bytes),
        Value::Double(n) => {
            let text = format!("{:e}", n.abs());
            let (digits, exponent) = text.split_once('e')?;
            let digits = digits.replace('.', "");
            (n < 0.0, digits.parse().ok()?, exponent.parse::<i32>().ok()? + 1 - digits.len() as i32)
        }
        _ => integer(value).map(|n| (n < 0, n.unsigned_abs().into(), 0))?,
    };
    Some(Decimal { negative, coefficient, exponent }.trimmed())
}

/// Returns the decimal times 10^`after`, as a 256-bit integer in two's complement.
fn scaled(decimal: Decimal, before: i32, after: i32) -> Option<[u8; 32]> {
    if !decimal.fits(before, after) {
        return None;
    }
    let mut limbs = [decimal.coefficient as u64, (decimal.coefficient >> 64) as u64, 0, 0];
    let multiply_and_add = |limbs: &mut [u64; 4], factor: u64, mut carry: u128| {
        for limb in limbs {
            carry += u128::from(*limb) * u128::from(factor);
            (*limb, carry) = (carry as u64, carry >> 64);
        }
    };
    let zeros = (decimal.exponent + after) as u32;
    for step in std::iter::repeat_n(19, zeros as usize / 19).chain([zeros % 19]) {
        multiply_and_add(&mut limbs, 10u64.pow(step), 0);
    }
    if decimal.negative {
        limbs = limbs.map(|limb| !limb);
        multiply_and_add(&mut limbs, 1, 1);
    }
    limbs.reverse();
    limbs.map(u64::to_be_bytes).as_flattened().try_into().ok()
}

/// Like `scaled`, for a number that is written as text.
fn scaled_text(value: Value, before: usize, after: usize) -> Option<[u8; 32]> {
    let text = number_text(value)?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    if whole.trim_start_matches(['-', '0']).len() > before || fraction.len() > after {
        return None;
    }
    arrow_buffer::i256::from_string(&format!("{whole}{fraction:0<after$}")).map(|number| number.to_be_bytes())
}

pub(super) fn micros(value: Value) -> Option<i64> {
    match value {
        Value::Date(millis) if TIMESTAMP_RANGE.contains(&millis) => Some(millis * 1000),
        Value::String(text) => kind::time_string(text),
        _ => None,
    }
}

fn day(value: Value) -> Option<i32> {
    match value {
        Value::Date(millis) if TIMESTAMP_RANGE.contains(&millis) && millis % DAY_MILLIS == 0 => {
            Some((millis / DAY_MILLIS) as i32)
        }
        Value::String(text) => kind::day_string(text),
        _ => None,
    }
}

/// Returns the day of a DATE or TIMESTAMP cell, counted from 1970.
pub fn day_of(cell: &[u8]) -> i64 {
    let as_date = || i32::from_le_bytes(cell.try_into().expect("a DATE has four bytes")).into();
    cell.try_into().map_or_else(|_| as_date(), |micros| i64::from_le_bytes(micros).div_euclid(DAY_MILLIS * 1000))
}

/// Formats a day counted from 1970, like `2024-01-31`.
pub fn day_text(day: i64) -> String {
    let date = jiff::civil::date(1970, 1, 1).checked_add(jiff::SignedDuration::from_hours(day * 24));
    date.map_or_else(|_| format!("day {day}"), |date| date.to_string())
}

/// Formats a cell for display.
pub fn cell_text(cell: &[u8], r#type: ColumnType) -> String {
    let eight = || cell.try_into().expect("the type has eight bytes");
    match r#type {
        ColumnType::String => crate::base::quote::string(&String::from_utf8_lossy(cell)),
        ColumnType::Json => String::from_utf8_lossy(cell).into_owned(),
        ColumnType::Bytes => format!("0x{}", hex::encode(cell)),
        ColumnType::Bool => (cell == [1]).to_string(),
        ColumnType::Int64 => i64::from_le_bytes(eight()).to_string(),
        ColumnType::Float64 => double_text(f64::from_le_bytes(eight())),
        ColumnType::Date => day_text(day_of(cell)),
        ColumnType::Timestamp => {
            let since_midnight =
                jiff::SignedDuration::from_micros(i64::from_le_bytes(eight()).rem_euclid(DAY_MILLIS * 1000));
            format!("{}T{}Z", day_text(day_of(cell)), jiff::civil::Time::midnight() + since_midnight)
        }
        ColumnType::Numeric | ColumnType::BigNumeric => {
            let mut wide = [if cell[0] >= 0x80 { 0xff } else { 0 }; 32];
            wide[32 - cell.len()..].copy_from_slice(cell);
            let (number, scale) =
                (arrow_buffer::i256::from_be_bytes(wide), if r#type == ColumnType::Numeric { 9 } else { 38 });
            let digits = format!("{:0>1$}", number.wrapping_abs().to_string(), scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            let text = format!("{}{whole}.{fraction}", if number.is_negative() { "-" } else { "" });
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
    }
}
