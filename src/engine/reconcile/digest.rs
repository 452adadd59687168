//! Hashes JSON text so that every spelling of a value has one digest.
//!
//! A reconcile does this to each payload on both sides, so the text is only cut into tokens. Its grammar needs no
//! check, since the encoder or the warehouse wrote it.

use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::json::whole;

/// BigQuery's limit. MongoDB's is lower.
const MAX_DEPTH: usize = 500;

/// Equal digests mean equal values. A double above 2^53 counts as its exact integer, or with `is_shortest` as its
/// shortest digits padded with zeros. A warehouse may give it back as either.
pub fn digest(text: &[u8], is_shortest: bool) -> u64 {
    let digest = simdutf8::basic::from_utf8(text).ok().and_then(|text| {
        let mut reader = Reader { text, at: 0, is_shortest };
        reader.value(0).filter(|_| reader.peek().is_none())
    });
    digest.unwrap_or_else(|| xxh3_64_with_seed(text, 5))
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    is_shortest: bool,
}

impl Reader<'_> {
    /// Returns the first byte of the next token.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                ..=b' ' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn skip(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Option<u64> {
        match self.peek()? {
            b'"' => self.string(),
            b'{' | b'[' if depth > MAX_DEPTH => None,
            b'{' => self.object(depth + 1),
            b'[' => self.array(depth + 1),
            _ => self.word(),
        }
    }

    fn array(&mut self, depth: usize) -> Option<u64> {
        self.at += 1;
        let mut digest = 3;
        while !self.skip(b']') {
            digest = pair(digest, self.value(depth)?, 3);
            self.skip(b',');
        }
        Some(digest)
    }

    fn object(&mut self, depth: usize) -> Option<u64> {
        self.at += 1;
        let mut members = SmallVec::<[(u64, u64); 24]>::new();
        // Keys can only repeat if their digests share a slot.
        let (mut taken, mut may_repeat) = ([0u64; 16], false);
        while !self.skip(b'}') {
            let key = (self.peek()? == b'"').then(|| self.string())??;
            let (slot, bit) = (&mut taken[(key >> 6) as usize % 16], 1 << (key % 64));
            (may_repeat, *slot) = (may_repeat | (*slot & bit != 0), *slot | bit);
            self.skip(b':');
            members.push((key, self.value(depth)?));
            self.skip(b',');
        }
        if may_repeat {
            // The sort is stable, so the first of equal keys wins.
            members.sort_by_key(|(key, _)| *key);
            members.dedup_by_key(|(key, _)| *key);
        }
        Some(members.iter().fold(4, |sum, (key, value)| sum.wrapping_add(pair(*key, *value, 4))))
    }

    #[inline(always)]
    fn string(&mut self) -> Option<u64> {
        let rest = self.text.as_bytes().get(self.at + 1..)?;
        let length = plain_length(rest)?;
        if rest[length] == b'\\' {
            return self.escaped_string();
        }
        self.at += length + 2;
        Some(xxh3_64(&rest[..length]))
    }

    #[cold]
    fn escaped_string(&mut self) -> Option<u64> {
        let mut strings = serde_json::Deserializer::from_str(self.text.get(self.at..)?).into_iter::<String>();
        let digest = xxh3_64(strings.next()?.ok()?.as_bytes());
        self.at += strings.byte_offset();
        Some(digest)
    }

    /// Reads a number, `true`, `false` or `null`.
    fn word(&mut self) -> Option<u64> {
        let rest = self.text.get(self.at..)?;
        let length = rest.bytes().position(|byte| matches!(byte, 0..=b' ' | b',' | b']' | b'}')).unwrap_or(rest.len());
        self.at += length;
        Some(match rest.get(..length)? {
            "null" => 0,
            "false" => 1,
            "true" => 2,
            number if let Ok(n) = number.parse::<i64>() => integer(n.into()),
            number
                if length >= 19
                    && let Ok(n) = number.parse::<u64>() =>
            {
                integer(n.into())
            }
            number => self.double(number.parse().ok().filter(|n: &f64| n.is_finite())?),
        })
    }

    fn double(&self, n: f64) -> u64 {
        let spelled = |exact: i128| if self.is_shortest { n.to_string().parse().unwrap_or(exact) } else { exact };
        whole(n).map_or_else(|| xxh3_64_with_seed(&n.to_le_bytes(), 2), |exact| integer(spelled(exact)))
    }
}

/// Returns the place of the first quote or backslash. Most strings are too short to repay a call to `memchr`.
#[inline(always)]
fn plain_length(text: &[u8]) -> Option<usize> {
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let (word, each) = (u64::from_le_bytes(*word), |byte| u64::from_le_bytes([byte; 8]));
        let equals = |byte| (word ^ each(byte)).wrapping_sub(each(1)) & !word;
        let found = (equals(b'"') | equals(b'\\')) & each(0x80);
        if found != 0 {
            return Some(index * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    Some(words.len() * 8 + tail.iter().position(|byte| matches!(byte, b'"' | b'\\'))?)
}

fn integer(n: i128) -> u64 {
    pair(n as u64, (n >> 64) as u64, 1)
}

#[inline(always)]
fn pair(a: u64, b: u64, seed: u64) -> u64 {
    xxh3_64_with_seed([a, b].map(u64::to_le_bytes).as_flattened(), seed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::super::json::{differences, parse};
    use super::*;

    /// Few leaves and keys, so that two values are often equal.
    fn value() -> impl Strategy<Value = Value> {
        let text = "[a\"\\\\é\n]{0,2}(12345678)?";
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            (-1..2).prop_map(Value::from),
            prop::sample::select(&[0.5, 1.0, -0.0, 1e300][..]).prop_map(Value::from),
            Just(u64::MAX.into()),
            text.prop_map(Value::from),
        ];
        leaf.prop_recursive(2, 4, 2, move |inner| {
            let members = prop::collection::vec(("[a\"]?", inner.clone()), 0..3).prop_map(Value::from_iter);
            prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), members]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn digests_are_equal_exactly_when_the_parsed_values_are(values in prop::collection::vec(value(), 12)) {
            for (a, b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
                let (texts, mut is_same) = ([format!("{a}"), format!("{b:#}")], true);
                let [a, b] = texts.each_ref().map(|text| parse(text.as_bytes()));
                differences(&Default::default(), [Some(&a), Some(&b)], &mut |_, _| is_same = false);
                let [a, b] = texts.each_ref().map(|text| digest(text.as_bytes(), false));
                prop_assert_eq!(a == b, is_same, "{:?}", texts);
            }
        }

        #[test]
        fn text_that_is_not_json_has_a_digest_too(text in r#"[\[\]{}:,"\\ 1eé]{0,12}"#) {
            prop_assert_ne!(digest(text.as_bytes(), false), digest(b"true", false));
        }
    }
}
