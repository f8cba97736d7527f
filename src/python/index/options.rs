//! The options of `Index.create`, which become an index's stored settings.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

use crate::index::{AppendOptions, CompactOptions, Settings};
use crate::schema::SortSchema;
use crate::sort::Duplicates;
use crate::split::WriteOptions;
use crate::time::{Seconds, Size, TextOrNumber, TimeUnit};

#[derive(Clone, Copy, Default)]
enum Window {
    /// The layout's own, or else a day.
    #[default]
    Auto,
    None,
    Secs(u64),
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

    /// `base`, with each option that was given in the place of its setting.
    pub fn over(&self, base: Settings) -> Settings {
        let given = self.clone();
        Settings {
            schema: base.schema,
            window_secs: match given.window {
                Window::Auto => base.window_secs,
                Window::None => None,
                Window::Secs(secs) => Some(secs),
            },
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

#[derive(Deserialize)]
pub struct Appending {
    #[serde(default, deserialize_with = "TextOrNumber::field")]
    batch_id: Option<String>,
    memory_limit: Option<Size>,
    time_unit: Option<TimeUnit>,
}

impl From<Appending> for AppendOptions {
    fn from(given: Appending) -> Self {
        Self {
            batch_id: given.batch_id,
            memory_limit_bytes: given.memory_limit.map(|size| size.0),
            time_unit: given.time_unit,
            ..Self::default()
        }
    }
}

#[derive(Deserialize)]
pub struct Compacting {
    target_split_size: Option<Size>,
    #[serde(default)]
    full: bool,
}

impl From<Compacting> for CompactOptions {
    fn from(given: Compacting) -> Self {
        Self {
            target_split_bytes: given.target_split_size.map(|size| size.0),
            full: given.full,
        }
    }
}
