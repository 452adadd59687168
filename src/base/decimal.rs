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

    /// Parses digits with an optional sign and point, keeping trailing zeros. Returns `None` past 34 digits.
    pub fn parse_plain(text: &str) -> Option<Self> {
        let size = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        let add_digit = |sum: u128, digit: u8| {
            (digit.is_ascii_digit() && sum < 10u128.pow(33)).then(|| sum * 10 + u128::from(digit - b'0'))
        };
        let coefficient = whole.bytes().chain(fraction.bytes()).try_fold(0, add_digit)?;
        let exponent = -i32::from(u8::try_from(fraction.len()).ok()?);
        (!whole.is_empty()).then_some(Self { negative: size.len() < text.len(), coefficient, exponent })
    }

    /// Encodes a number of up to 34 digits as a Decimal128.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.negative) << 127 | ((self.exponent + 6176) as u128) << 113 | self.coefficient).to_le_bytes()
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
