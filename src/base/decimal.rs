//! Decimal128, decoded.

/// A finite number as `coefficient * 10^exponent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    pub negative: bool,
    pub coefficient: u128,
    pub exponent: i32,
}

impl Decimal {
    /// Decodes a Decimal128, keeping trailing zeros. The error is `NaN`, `Infinity` or `-Infinity`.
    pub fn stored(bytes: &[u8; 16]) -> Result<Self, &'static str> {
        let bits = u128::from_le_bytes(*bytes);
        let negative = bits >> 127 == 1;
        let (exponent, coefficient) = match (bits >> 122) & 0b11111 {
            0b11111 => return Err("NaN"),
            0b11110 => return Err(if negative { "-Infinity" } else { "Infinity" }),
            0b11000.. => (bits >> 111, 0),
            _ => (bits >> 113, bits & ((1 << 113) - 1)),
        };
        // IEEE 754 reads a coefficient of more than 34 digits as zero.
        let coefficient = if coefficient < 10u128.pow(34) { coefficient } else { 0 };
        Ok(Self { negative, coefficient, exponent: (exponent & 0x3fff) as i32 - 6176 })
    }

    /// Encodes a number as a Decimal128, if that is exact. The bson crate does the same, but too slowly for every row.
    pub fn encode(text: &str) -> Option<[u8; 16]> {
        let size = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if whole.is_empty() || size.len() > 34 || !digits().all(|digit| digit.is_ascii_digit()) {
            return text.parse().ok().map(|decimal: bson::Decimal128| decimal.bytes());
        }
        let coefficient = digits().fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
        let (sign, exponent) = (u128::from(size.len() < text.len()), 6176 - fraction.len() as u128);
        Some((sign << 127 | exponent << 113 | coefficient).to_le_bytes())
    }

    /// Decodes a Decimal128 and drops its trailing zeros. Returns `None` if it is not finite.
    pub fn finite(bytes: &[u8; 16]) -> Option<Self> {
        Self::stored(bytes).ok().map(Self::trimmed)
    }

    pub fn trimmed(mut self) -> Self {
        if self.coefficient == 0 {
            return Self { negative: false, coefficient: 0, exponent: 0 };
        }
        while self.coefficient.is_multiple_of(10) {
            self.coefficient /= 10;
            self.exponent += 1;
        }
        self
    }

    /// Returns whether the number fits in this many digits before and after the decimal point.
    pub fn fits(self, before: i32, after: i32) -> bool {
        -self.exponent <= after && self.coefficient.max(1).ilog10() as i32 + 1 + self.exponent <= before
    }
}
