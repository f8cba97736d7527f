//! Options that users give as text or as numbers, such as sizes.
//!
//! A plain field is read with `#[serde(deserialize_with = "Size::field")]`.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error as _, Unexpected, Visitor};

/// Reads text, or a number as text. It holds the words for what is expected.
pub struct TextOrNumber(pub &'static str);

impl TextOrNumber {
    /// Reads an `Option<String>` field that users may also give as a number.
    pub fn field<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
        from.deserialize_any(Self("text or a number")).map(Some)
    }
}

impl Visitor<'_> for TextOrNumber {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

/// Bytes, from a number or from text such as "2GiB" or "500 MB".
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl Size {
    /// Reads a `u64` or an `Option<u64>` field.
    pub fn field<'de, D: Deserializer<'de>, T: From<u64>>(from: D) -> Result<T, D::Error> {
        Ok(Self::deserialize(from)?.0.into())
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "bytes, or a size such as \"512MiB\"";
        let text = from.deserialize_any(TextOrNumber(EXPECTED))?;
        match parse_size::parse_size(text.trim()) {
            Ok(bytes) if (1..1 << 63).contains(&bytes) => Ok(Self(bytes)),
            _ => Err(D::Error::invalid_value(Unexpected::Str(&text), &EXPECTED)),
        }
    }
}
