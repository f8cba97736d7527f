//! The values in OTLP's messages, and their JSON encoding.

use std::borrow::Cow;
use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::source::cells::shown;
use crate::source::json::records::Text;

/// The lengths of a span's id and of a trace's.
const ID_BYTES: [usize; 2] = [8, 16];

/// A number, which JSON has bare or in quotes. Absent means zero.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Number<T>(pub T);

impl<'de, T: std::str::FromStr + Default> Deserialize<'de> for Number<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        match text.trim_matches('"') {
            "null" => Ok(Self::default()),
            text => (text.parse().or_else(|_| whole(text).parse()).map(Self)).map_err(|_| {
                let text = shown(text);
                D::Error::custom(format!("{text} is not a number that fits this field"))
            }),
        }
    }
}

/// Integers of 64 bits are written in quotes.
impl<T: Copy + Display + Into<i128>> Serialize for Number<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match size_of::<T>() {
            8 => to.collect_str(&self.0),
            _ => to.serialize_i128(self.0.into()),
        }
    }
}

/// `10` for `10.0`, which the protocol takes for an integer.
fn whole(number: &str) -> &str {
    let parts = number.split_once('.');
    let parts = parts.filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    parts.map_or(number, |(whole, _)| whole)
}

/// The value of an enumeration, which JSON has as its number or its name.
#[derive(Clone, Copy)]
pub enum EnumValue<'a> {
    Number(i64),
    Name(&'a str),
}

impl Default for EnumValue<'_> {
    fn default() -> Self {
        Self::Number(0)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for EnumValue<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        let text = text.trim_matches('"');
        Ok(whole(text).parse().map_or(Self::Name(text), Self::Number))
    }
}

impl<'a> EnumValue<'a> {
    /// Its position among `names`, which are given without their common prefix.
    pub fn position(self, names: &[&str]) -> Option<usize> {
        match self {
            Self::Number(number) => number.try_into().ok(),
            Self::Name(text) => {
                let last = text.rsplit('_').next()?;
                (names.iter()).position(|name| last.eq_ignore_ascii_case(name))
            }
        }
    }

    /// Its name; empty for the first, which means unspecified. A newer choice stays as it is.
    pub fn name(self, names: &[&'a str]) -> Cow<'a, str> {
        match (self.position(names), self) {
            (Some(0), _) => "".into(),
            (Some(known), _) if known < names.len() => names[known].into(),
            (_, Self::Number(number)) => number.to_string().into(),
            (_, Self::Name(text)) => text.into(),
        }
    }
}

/// The id of a trace or a span.
pub enum Id<'a> {
    Bytes(&'a [u8]),
    Text(Cow<'a, str>),
}

impl Default for Id<'_> {
    fn default() -> Self {
        Self::Bytes(&[])
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Id<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::Text(Text::deserialize(deserializer)?.0))
    }
}

impl Serialize for Id<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.hex())
    }
}

impl Id<'_> {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Bytes([])) || matches!(self, Self::Text(text) if text.is_empty())
    }

    /// In lower-case hexadecimal digits, as OTLP asks. Protobuf's own JSON writers use base64,
    /// which is decoded. Any other text stays as it is.
    pub fn hex(&self) -> Cow<'_, str> {
        let text = match self {
            Self::Bytes(bytes) => return hex::encode(bytes).into(),
            Self::Text(text) => &**text,
        };
        if text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return text.to_ascii_lowercase().into();
        }
        let decoded = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
            .iter()
            .find_map(|alphabet| alphabet.decode(text.trim_end_matches('=')).ok());
        let id = decoded.filter(|bytes| ID_BYTES.contains(&bytes.len()));
        id.map_or(text.into(), |bytes| hex::encode(bytes).into())
    }
}
