//! Counts distinct values in fixed memory, whatever their order, by keeping the smallest hashes.

use xxhash_rust::xxh3::xxh3_64;

use crate::base::document::Value;
use crate::base::figure;

const KEPT: usize = 256;

#[derive(Debug, Default)]
pub struct Sketch(Vec<u64>);

impl Sketch {
    #[inline(always)]
    pub fn add(&mut self, value: Value) {
        // Numbers are hashed as doubles, so that an export, which may change their types, counts the same as a dump.
        let number = |n: f64| xxh3_64(&n.to_le_bytes());
        let hash = match value {
            Value::String(bytes) | Value::Binary { bytes, .. } => xxh3_64(bytes),
            Value::ObjectId(bytes) => xxh3_64(bytes),
            Value::Decimal(bytes) => xxh3_64(bytes),
            Value::Int64(n) | Value::Date(n) if n.unsigned_abs() > 1 << 53 => xxh3_64(&n.to_le_bytes()),
            Value::Int64(n) | Value::Date(n) => number(n as f64),
            Value::Int32(n) => number(n.into()),
            Value::Double(n) => number(n),
            Value::Bool(flag) => xxh3_64(&[flag.into()]),
            _ => return,
        };
        if self.0.get(KEPT - 1).is_some_and(|largest| hash >= *largest) {
            return;
        }
        // Few values repeat often, and comparing with all of them is faster than a search.
        if self.0.len() <= 16 && self.0.iter().fold(false, |found, kept| found | (*kept == hash)) {
            return;
        }
        if let Err(index) = self.0.binary_search(&hash) {
            self.0.truncate(KEPT - 1);
            self.0.insert(index, hash);
        }
    }

    pub fn estimate(&self) -> u64 {
        match self.0.get(KEPT - 1) {
            Some(largest) => figure::roughly(((KEPT - 1) as f64 * u64::MAX as f64 / *largest as f64) as u64),
            None => self.0.len() as u64,
        }
    }
}
