//! Times and durations as options.

use serde::de::{Deserialize, Deserializer, Error as _};

use super::Time;
use super::duration::duration_secs;
use crate::core::given::TextOrNumber;

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let expected = TextOrNumber("a datetime, ISO 8601 text or an epoch number");
        Self::parse(&from.deserialize_any(expected)?).map_err(D::Error::custom)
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
