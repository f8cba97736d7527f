//! What users ask of a new index. It becomes the stored [`Settings`].

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

use crate::core::given::{Size, TextOrNumber};
use crate::core::time::{Seconds, TimeUnit};
use crate::index::Settings;
use crate::model::SortSchema;
use crate::sort::Duplicates;
use crate::split::WriteOptions;

#[derive(Clone, Copy, Default)]
pub(in crate::index) enum Window {
    /// The layout's own, or else a day.
    #[default]
    Auto,
    None,
    Secs(u64),
}

impl Window {
    /// The length that was asked for, or else `usual`.
    pub fn or(self, usual: Option<u64>) -> Option<u64> {
        match self {
            Self::Auto => usual,
            Self::None => None,
            Self::Secs(secs) => Some(secs),
        }
    }
}

impl<'de> Deserialize<'de> for Window {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = from.deserialize_any(TextOrNumber("a duration such as \"1d\", or None"))?;
        Ok(match text.to_lowercase().as_str() {
            "auto" => Self::Auto,
            "none" => Self::None,
            _ => Self::Secs(Seconds::field(text.into_deserializer())?),
        })
    }
}

/// The options of a new index, each of which may be left out. [`Settings`] says what they mean.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct IndexOptions {
    window: Window,
    options: Option<WriteOptions>,
    time_column: Option<String>,
    time_unit: Option<TimeUnit>,
    tags: Option<Vec<String>>,
    duplicates: Option<Duplicates>,
    max_age: Option<Seconds>,
    target_split_size: Option<Size>,
}

impl IndexOptions {
    /// The settings of a new index.
    pub fn settings(&self, schema: SortSchema) -> Settings {
        self.over(Settings::new(
            schema,
            self.options.clone().unwrap_or_default(),
        ))
    }

    /// A sentence for each thing that was asked for, and that an index with `kept` does not have.
    pub fn differences(&self, schema: SortSchema, kept: &Settings) -> Vec<String> {
        kept.differences(self.over(Settings {
            schema,
            ..kept.clone()
        }))
    }

    /// `base`, with each option that was given in the place of its setting.
    fn over(&self, base: Settings) -> Settings {
        let given = self.clone();
        Settings {
            schema: base.schema,
            window_secs: given.window.or(base.window_secs),
            options: given.options.unwrap_or(base.options),
            time_column: given.time_column.or(base.time_column),
            time_unit: given.time_unit.or(base.time_unit),
            tags: given.tags.or(base.tags),
            duplicates: given.duplicates.unwrap_or(base.duplicates),
            max_age_secs: given.max_age.map(|age| age.0).or(base.max_age_secs),
            target_split_bytes: (given.target_split_size).map_or(base.target_split_bytes, |s| s.0),
        }
    }
}
