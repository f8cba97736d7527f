//! The fields of points as samples.

use std::collections::BTreeSet;

use crate::model::{LabelName, names};
use crate::source::cells::{CellType, Fault, shown};
use crate::source::dictionary::TextDictionary;
use crate::source::tags::Tag;
use crate::source::text::rows::ParsedRows;
use crate::{Error, Job, Result};

const TIME: usize = 0;
const VALUE: usize = 1;
/// Every field's sample repeats the tags of its point, so their number is bounded.
const MAX_TAGS: usize = 1000;
/// How many text fields a message names.
const NAMED_FIELDS: usize = 10;

/// The value of a field.
#[derive(Clone, Copy)]
pub enum FieldValue {
    Float(f64),
    Integer(i128),
    /// A string, which is no sample.
    Text,
}

impl FieldValue {
    /// True is 1, and false is 0.
    #[inline]
    pub fn boolean(text: &str) -> Option<Self> {
        match text {
            "t" | "T" | "true" | "True" | "TRUE" => Some(Self::Float(1.0)),
            "f" | "F" | "false" | "False" | "FALSE" => Some(Self::Float(0.0)),
            _ => None,
        }
    }

    /// A signed or an unsigned integer of 64 bits.
    #[inline]
    pub fn integer(digits: &str) -> Option<Self> {
        let signed = digits.parse::<i64>().map(i128::from);
        let integer = signed.or_else(|_| digits.parse::<u64>().map(i128::from));
        integer.ok().map(Self::Integer)
    }

    #[inline]
    pub fn float(text: &str) -> Option<Self> {
        fast_float2::parse(text).ok().map(Self::Float)
    }
}

/// The samples of one block.
pub struct Samples {
    pub rows: ParsedRows,
    /// Tag names, and the key of each.
    labels: (TextDictionary, Vec<u32>),
    /// The measurement and the tags of the point in hand.
    measurement: String,
    tags: Vec<Tag>,
}

impl Default for Samples {
    fn default() -> Self {
        Self {
            rows: ParsedRows::with_columns(&[
                (names::TIMESTAMP, CellType::Nanos),
                (names::VALUE, CellType::Value),
            ]),
            labels: Default::default(),
            measurement: String::new(),
            tags: Vec::new(),
        }
    }
}

impl Samples {
    /// Begins a point without tags.
    pub fn begin(&mut self, measurement: &str) {
        measurement.clone_into(&mut self.measurement);
        self.tags.clear();
    }

    /// Gives the point a tag.
    pub fn tag(&mut self, name: &str, value: &str) -> Result<(), Fault> {
        if self.tags.len() == MAX_TAGS {
            return Err(format!("the point has more tags than the limit of {MAX_TAGS}").into());
        }
        let (tags, (labels, keys)) = (&mut self.rows.tags, &mut self.labels);
        let known = labels.code(name) as usize;
        if known == keys.len() {
            keys.push(tags.label_key(LabelName::new(name)));
        }
        self.tags.push(tags.tag(keys[known], value));
        Ok(())
    }

    /// A new tag set, for the series of one of the point's fields.
    pub fn series(&mut self, field: &str) -> Result<u32, Fault> {
        let (tags, name) = (&mut self.rows.tags, &mut self.measurement);
        let (key, length) = (tags.key(names::METRIC_NAME), name.len());
        if length > 0 && !field.is_empty() {
            name.push('_');
        }
        name.push_str(field);
        if !name.is_empty() {
            tags.push(key, name);
        }
        name.truncate(length);
        if let Some(tag) = self.tags.iter().find(|tag| !tags.put(**tag)) {
            let cause = format!("the tag {} appears twice", shown(tags.column_of(*tag)));
            tags.abandon_set();
            return Err(cause.into());
        }
        Ok(tags.end_set())
    }

    /// Adds a sample, unless the value is text.
    #[inline]
    pub fn add(&mut self, series: u32, nanos: i64, value: FieldValue) {
        match value {
            FieldValue::Float(float) => self.rows.set(VALUE, float.to_bits() as i64),
            FieldValue::Integer(integer) => self.rows.set_rounded(VALUE, integer),
            FieldValue::Text => return,
        }
        self.rows.set(TIME, nanos);
        self.rows.end_row(series);
    }
}

/// The fields of a file that were left out, since they hold text.
#[derive(Default)]
pub struct TextFields {
    names: BTreeSet<String>,
    /// Whether the file has a sample.
    pub has_samples: bool,
}

impl TextFields {
    pub fn note(&mut self, field: &str) {
        if self.names.len() < NAMED_FIELDS && !self.names.contains(field) {
            self.names.insert(field.to_owned());
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.names.iter().for_each(|field| self.note(field));
        self.has_samples |= other.has_samples;
    }

    /// Warns of them, or fails if the file has nothing else.
    pub fn report(&self, job: &Job) -> Result<()> {
        let names: Vec<_> = self.names.iter().map(|name| shown(name)).collect();
        let cause = format!(
            "InfluxDB fields that hold text, such as {}, are no samples",
            names.join(", ")
        );
        let way_out = "to keep them, export that measurement as plain CSV or JSON Lines";
        match (names.is_empty(), self.has_samples) {
            (true, _) => {}
            (false, true) => job.warn(format!("{cause} and were left out; {way_out}")),
            (false, false) => {
                return Err(Error::Source(format!(
                    "{cause}, and it has no others; {way_out}"
                )));
            }
        }
        Ok(())
    }
}
