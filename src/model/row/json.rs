//! Writes raw BSON as Extended JSON v2. Nothing is clamped, rounded or dropped.

use std::collections::HashSet;
use std::hash::BuildHasher;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::{SignedDuration, civil};

use crate::base::decimal::Decimal;
use crate::base::document::{Document, Element, Flaw, Value, has_byte};
use crate::base::kind::TIMESTAMP_RANGE;
use crate::model::config::Payload;

pub(super) struct Json<'a> {
    pub out: &'a mut Vec<u8>,
    canonical: bool,
    /// Set for Snowflake, which rejects duplicate keys and rounds a number that has an exponent.
    pub is_variant: bool,
    /// Set if JSON could not represent the input exactly: invalid UTF-8, or a duplicate key.
    pub inexact: bool,
    /// The hashes of the keys of the objects that are open.
    keys: &'a mut Vec<u64>,
}

impl<'a> Json<'a> {
    pub fn new(out: &'a mut Vec<u8>, form: Payload, scratch: &'a mut Vec<u64>) -> Self {
        Self { out, canonical: form == Payload::Canonical, is_variant: false, inexact: false, keys: scratch }
    }

    #[inline(always)]
    pub fn put(&mut self, text: impl AsRef<[u8]>) {
        self.out.extend_from_slice(text.as_ref());
    }

    #[inline(always)]
    pub fn wrapped(&mut self, wrapper: &str, text: &str) {
        self.put(r#"{""#);
        self.put(wrapper);
        self.put(r#"":""#);
        self.put(text);
        self.put(r#""}"#);
    }

    #[inline(always)]
    pub fn element(&mut self, element: &Element) -> Result<(), Flaw> {
        #[inline(never)]
        fn decoded(json: &mut Json, element: &Element) -> Result<(), Flaw> {
            json.value(element.value()?)
        }
        let Some(text) = element.text() else { return decoded(self, element) };
        self.text(text);
        Ok(())
    }

    #[inline(always)]
    pub fn value(&mut self, value: Value) -> Result<(), Flaw> {
        match value {
            Value::String(text) => self.text(text),
            Value::Object(object) => self.object(
                object,
                #[inline(always)]
                |json, element| json.element(element),
            )?,
            Value::Array(array) => self.array(
                array,
                #[inline(always)]
                |json, element| json.element(element),
            )?,
            Value::Int32(n) => self.integer("$numberInt", n.into()),
            Value::Int64(n) => self.integer("$numberLong", n),
            Value::Double(n) if n.is_finite() && !self.canonical => match zmij::Buffer::new().format_finite(n) {
                text if self.is_variant && text.contains('e') => self.wrapped("$numberDouble", text),
                text => self.put(text),
            },
            Value::Bool(flag) => self.put(if flag { "true" } else { "false" }),
            Value::Null => self.put("null"),
            Value::Date(millis) => self.date(millis),
            Value::ObjectId(id) => {
                self.put(r#"{"$oid":""#);
                put_hex(self.out, id);
                self.put(r#""}"#);
            }
            rare => self.rare(rare)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn rare(&mut self, value: Value) -> Result<(), Flaw> {
        match value {
            Value::Double(n) => self.wrapped("$numberDouble", &double_text(n)),
            Value::Decimal(bytes) => self.wrapped("$numberDecimal", &decimal_text(bytes)),
            Value::Binary { subtype, bytes } => self.binary(subtype, bytes),
            Value::Undefined => self.put(r#"{"$undefined":true}"#),
            Value::MinKey => self.put(r#"{"$minKey":1}"#),
            Value::MaxKey => self.put(r#"{"$maxKey":1}"#),
            Value::Timestamp { seconds, increment } => {
                self.put(format!(r#"{{"$timestamp":{{"t":{seconds},"i":{increment}}}}}"#))
            }
            Value::Code(code) => self.texts(&[(r#"{"$code":"#, code)], "}"),
            Value::Symbol(symbol) => self.texts(&[(r#"{"$symbol":"#, symbol)], "}"),
            Value::Regex { pattern, options } => {
                self.texts(&[(r#"{"$regularExpression":{"pattern":"#, pattern), (r#","options":"#, options)], "}}");
            }
            Value::DbPointer { namespace, id } => {
                self.texts(&[(r#"{"$dbPointer":{"$ref":"#, namespace)], r#","$id":"#);
                self.wrapped("$oid", &hex::encode(id));
                self.put("}}");
            }
            Value::CodeWithScope { code, scope } => {
                self.texts(&[(r#"{"$code":"#, code)], r#","$scope":"#);
                self.object(scope, Self::element)?;
                self.put("}");
            }
            _ => unreachable!("`value` writes the common types"),
        }
        Ok(())
    }

    fn texts(&mut self, parts: &[(&str, &[u8])], end: &str) {
        for (prefix, text) in parts {
            self.put(prefix);
            self.text(text);
        }
        self.put(end);
    }

    #[inline(never)]
    pub fn object(
        &mut self,
        object: Document,
        member: impl Fn(&mut Self, &Element) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        let first_key = self.keys.len();
        let mut seen = self.is_variant.then(|| HashSet::with_hasher(foldhash::fast::FixedState::default()));
        // Keys can only repeat if their hashes share a slot.
        let (mut taken, mut may_repeat) = ([false; 128], false);
        self.put("{");
        for element in object.elements() {
            let element @ Element { key, .. } = element?;
            if seen.as_mut().is_some_and(|seen| !seen.insert(key)) {
                self.inexact = true;
                continue;
            }
            if self.keys.len() > first_key {
                self.put(",");
            }
            let hash = foldhash::fast::FixedState::default().hash_one(key);
            may_repeat |= std::mem::replace(&mut taken[hash as u8 as usize / 2], true);
            self.keys.push(hash);
            if !put_string(self.out, key) {
                self.binary_key(key);
            }
            self.put(":");
            member(self, &element)?;
        }
        self.put("}");
        if may_repeat {
            let keys = &mut self.keys[first_key..];
            self.inexact |= if keys.len() <= 24 {
                (1..keys.len()).any(|last| keys[..last].contains(&keys[last]))
            } else {
                keys.sort_unstable();
                keys.windows(2).any(|pair| pair[0] == pair[1])
            };
        }
        self.keys.truncate(first_key);
        Ok(())
    }

    #[inline(never)]
    pub fn array(
        &mut self,
        array: Document,
        item: impl Fn(&mut Self, &Element) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        self.put("[");
        for (index, element) in array.elements().enumerate() {
            if index > 0 {
                self.put(",");
            }
            item(self, &element?)?;
        }
        self.put("]");
        Ok(())
    }

    #[inline(always)]
    fn text(&mut self, text: &[u8]) {
        if !put_string(self.out, text) {
            self.inexact = true;
            self.binary(0, text);
        }
    }

    #[cold]
    fn binary_key(&mut self, key: &[u8]) {
        self.inexact = true;
        self.put(format!(r#""$binary:{}""#, STANDARD.encode(key)));
    }

    fn binary(&mut self, subtype: u8, bytes: &[u8]) {
        self.put(r#"{"$binary":{"base64":""#);
        self.put(STANDARD.encode(bytes));
        self.put(format!(r#"","subType":"{subtype:02x}"}}}}"#));
    }

    fn integer(&mut self, wrapper: &str, n: i64) {
        let mut digits = itoa::Buffer::new();
        if self.canonical { self.wrapped(wrapper, digits.format(n)) } else { self.put(digits.format(n)) }
    }

    fn date(&mut self, millis: i64) {
        self.put(r#"{"$date":"#);
        match date_digits(millis).filter(|_| !self.canonical) {
            Some((text, length)) => {
                self.put("\"");
                self.put(&text[..length]);
                self.put(r#"Z"}"#);
            }
            None => {
                self.wrapped("$numberLong", itoa::Buffer::new().format(millis));
                self.put("}");
            }
        }
    }
}

/// Formats a date from 1970 to 9999 as relaxed JSON does, without the `Z`. Returns the buffer and the length used.
#[inline]
fn date_digits(millis: i64) -> Option<([u8; 23], usize)> {
    if !(0..=*TIMESTAMP_RANGE.end()).contains(&millis) {
        return None;
    }
    let day = civil::date(1970, 1, 1) + SignedDuration::from_hours(millis / 86_400_000 * 24);
    let (year, seconds, fraction) = (day.year() as u32, (millis / 1000 % 86_400) as u32, (millis % 1000) as u32);
    let mut text = *b"0000-00-00T00:00:00.000";
    let pairs = [
        (0, year / 100),
        (2, year % 100),
        (5, day.month() as u32),
        (8, day.day() as u32),
        (11, seconds / 3600),
        (14, seconds / 60 % 60),
        (17, seconds % 60),
        (21, fraction % 100),
    ];
    for (at, number) in pairs {
        (text[at], text[at + 1]) = (b'0' + (number / 10) as u8, b'0' + (number % 10) as u8);
    }
    text[20] += (fraction / 100) as u8;
    Some((text, if millis % 1000 == 0 { 19 } else { 23 }))
}

pub(super) fn date_text(millis: i64) -> Option<String> {
    date_digits(millis).map(|(text, length)| format!("{}Z", String::from_utf8_lossy(&text[..length])))
}

/// Appends a JSON string, or nothing if `text` is not UTF-8.
#[inline(always)]
fn put_string(out: &mut Vec<u8>, text: &[u8]) -> bool {
    let is_put = match text.len() {
        2..4 => put_short::<2>(out, text),
        4..8 => put_short::<4>(out, text),
        8..=16 => put_short::<8>(out, text),
        _ => false,
    };
    is_put || put_any(out, text)
}

/// Whether up to eight bytes are all ASCII that needs no escape. A subtraction that underflows sets a byte's high bit.
#[inline(always)]
fn is_plain(bytes: &[u8]) -> bool {
    let mut word = [b' '; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    let (word, each) = (u64::from_le_bytes(word), |byte| u64::from_le_bytes([byte; 8]));
    let equals = |byte| (word ^ each(byte)).wrapping_sub(each(1));
    (word | word.wrapping_sub(each(b' ')) | equals(b'"') | equals(b'\\')) & each(0x80) == 0
}

/// Fast path for plain text of `N` to `2 * N` bytes: two overlapping fixed-size copies need no loop and no call.
#[inline(always)]
fn put_short<const N: usize>(out: &mut Vec<u8>, text: &[u8]) -> bool {
    let (Some(head), Some(tail)) = (text.first_chunk::<N>(), text.last_chunk::<N>()) else { return false };
    if !(is_plain(head) & is_plain(tail)) {
        return false;
    }
    let start = out.len();
    out.extend_from_slice(&[b'"'; 18]);
    let slot = &mut out[start + 1..][..text.len()];
    slot[..N].copy_from_slice(head);
    slot[text.len() - N..].copy_from_slice(tail);
    out.truncate(start + text.len() + 2);
    true
}

#[inline(never)]
fn put_any(out: &mut Vec<u8>, text: &[u8]) -> bool {
    let needs_escape = |byte| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if has_byte(text, |byte| needs_escape(byte) | (byte >= 0x80)) {
        let Ok(valid) = simdutf8::basic::from_utf8(text) else { return false };
        if has_byte(text, needs_escape) {
            return serde_json::to_writer(out, valid).is_ok();
        }
    }
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
    true
}

#[inline]
pub(super) fn put_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("there is room for it");
}

pub(super) fn double_text(n: f64) -> String {
    match n {
        f64::INFINITY => "Infinity".to_owned(),
        f64::NEG_INFINITY => "-Infinity".to_owned(),
        _ => zmij::Buffer::new().format(n).to_owned(),
    }
}

/// Formats a Decimal128 as its specification says. The bson crate gives the same text, but too slowly for every row.
pub(super) fn decimal_text(bytes: &[u8; 16]) -> String {
    let decimal = match Decimal::stored(bytes) {
        Ok(decimal) => decimal,
        Err(name) => return name.to_owned(),
    };
    let magnitude = decimal.coefficient.max(1).ilog10() as i32 + decimal.exponent;
    if decimal.exponent <= 0 && magnitude >= -6 {
        return plain(decimal);
    }
    format!("{}E{magnitude:+}", plain(Decimal { exponent: decimal.exponent - magnitude, ..decimal }))
}

/// Formats the number without an exponent.
pub(super) fn plain(decimal: Decimal) -> String {
    let mut text = itoa::Buffer::new().format(decimal.coefficient).to_owned();
    let zeros = decimal.exponent.unsigned_abs() as usize;
    if decimal.exponent >= 0 {
        text.extend(std::iter::repeat_n('0', zeros));
    } else {
        text.insert_str(0, &"0".repeat((zeros + 1).saturating_sub(text.len())));
        text.insert(text.len() - zeros, '.');
    }
    if decimal.negative {
        text.insert(0, '-');
    }
    text
}
