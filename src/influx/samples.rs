//! The fields of points as samples.

use crate::model::{LabelName, names};
use crate::source::cells::{CellType, Fault, shown};
use crate::source::dictionary::TextDictionary;
use crate::source::tags::Tag;
use crate::source::text::rows::ParsedRows;

const TIME: usize = 0;
const VALUE: usize = 1;
/// Every field's sample repeats the tags of its point, so their number is bounded.
const MAX_TAGS: usize = 1000;

/// The value of a field.
#[derive(Clone, Copy)]
pub enum FieldValue<'a> {
    Float(f64),
    Integer(i128),
    Text(&'a str),
}

impl FieldValue<'_> {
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
    /// Whether the column of text is dropped, which leaves nothing of its rows.
    drops_text: bool,
}

impl Samples {
    pub fn new(drops_text: bool) -> Self {
        Self {
            rows: ParsedRows::with_columns(&[
                (names::TIMESTAMP, CellType::Nanos),
                (names::VALUE, CellType::Value),
            ]),
            labels: Default::default(),
            measurement: String::new(),
            tags: Vec::new(),
            drops_text,
        }
    }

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
        self.open_series(field)?;
        Ok(self.rows.tags.end_set())
    }

    /// Adds the row of one of the point's fields that holds text. It has no value.
    pub fn add_text(&mut self, field: &str, nanos: i64, text: &str) -> Result<(), Fault> {
        self.open_series(field)?;
        let key = self.rows.tags.key(names::INFLUX_TEXT);
        self.rows.tags.push(key, text);
        let set = self.rows.tags.end_set();
        // The set alone makes the column exist, as `drop` needs it to.
        if !self.drops_text {
            self.add(set, nanos, FieldValue::Text(text));
        }
        Ok(())
    }

    fn open_series(&mut self, field: &str) -> Result<(), Fault> {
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
        Ok(())
    }

    /// Adds a row. Text is no value, and is part of the tag set that [`Self::add_text`] makes.
    #[inline]
    pub fn add(&mut self, series: u32, nanos: i64, value: FieldValue) {
        match value {
            FieldValue::Float(float) => self.rows.set(VALUE, float.to_bits() as i64),
            FieldValue::Integer(integer) => self.rows.set_rounded(VALUE, integer),
            FieldValue::Text(_) => {}
        }
        self.rows.set(TIME, nanos);
        self.rows.end_row(series);
    }
}
