//! Times and durations as options.

use jiff::Timestamp;
use serde::de::{Deserialize, Deserializer, Error as _};
use serde::{Serialize, Serializer};

use super::bound::{Time, time_text};
use super::duration::duration_secs;
use crate::core::given::TextOrNumber;

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let expected = TextOrNumber("a datetime, ISO 8601 text or an epoch number");
        Self::parse(&from.deserialize_any(expected)?).map_err(D::Error::custom)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Nanos(nanos) => {
                let [least, most] = [Timestamp::MIN, Timestamp::MAX].map(Timestamp::as_nanosecond);
                to.serialize_str(&time_text(nanos.clamp(least, most)))
            }
            Self::Number(number) => to.collect_str(&number),
        }
    }
}

/// A duration in whole seconds, from a number or from text such as "1h30m".
#[derive(Clone, Copy, Debug)]
pub struct Seconds(pub u64);

impl Seconds {
    /// Reads a `u64` or an `Option<u64>` field.
    pub fn field<'de, D: Deserializer<'de>, T: From<u64>>(from: D) -> Result<T, D::Error> {
        Ok(Self::deserialize(from)?.0.into())
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = from.deserialize_any(TextOrNumber("seconds, or a duration such as \"15m\""))?;
        duration_secs(&text).map(Self).map_err(D::Error::custom)
    }
}
