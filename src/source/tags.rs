//! Sets of tags, stored once each, and their expansion into dictionary columns.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, MapBuilder, MapFieldNames, StringBuilder};
use parking_lot::Mutex;

use super::dictionary::{NULL, TextDictionary};
use crate::Result;
use crate::model::{LabelName, MAX_LABEL_COLUMNS, names};

const LEADING: [&str; 3] = [names::METRIC_NAME, names::METRIC_TYPE, names::METRIC_UNIT];

/// Columns by name.
pub type NamedArrays = Vec<(String, ArrayRef)>;

/// Which tag keys have a column: first come, first served. The rest live in the `attributes` map.
/// Clones share their decisions.
#[derive(Clone)]
pub struct KeyColumns(Arc<Mutex<HashSet<String>>>, usize);

impl KeyColumns {
    /// Gives each of `wanted` a column, and leaves room for 256 more less the `taken` ones.
    pub fn new(wanted: impl IntoIterator<Item = String>, taken: &[String]) -> Self {
        let mut columns: HashSet<_> = wanted
            .into_iter()
            .chain(LEADING.map(String::from))
            .collect();
        let limit = columns.len() + MAX_LABEL_COLUMNS;
        columns.extend(taken.iter().cloned());
        Self(Arc::new(Mutex::new(columns)), limit)
    }

    /// For each key of `tags`, whether it has a column.
    pub fn settle(&self, tags: &TagSets) -> Vec<bool> {
        let mut columns = self.0.lock();
        let has_column = |key: &TagKey| {
            // In a map, a reserved column's text would become a label.
            columns.contains(&key.name)
                || (names::is_reserved(&key.name) && !names::is_exemplar(&key.name))
                || (columns.len() < self.1 && columns.insert(key.name.clone()))
        };
        tags.keys.iter().map(has_column).collect()
    }
}

pub(crate) fn string_map() -> MapBuilder<StringBuilder, StringBuilder> {
    let names = MapFieldNames {
        entry: "entries".into(),
        key: "key".into(),
        value: "value".into(),
    };
    MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new())
}

struct TagKey {
    name: String,
    values: TextDictionary,
    /// Where in `entries` this key was last put.
    slot: usize,
}

/// A key and a value, as numbers that one [`TagSets`] gave out.
#[derive(Clone, Copy)]
pub struct Tag {
    key: u32,
    value: i32,
}

/// Sets of tags, built one after another.
#[derive(Default)]
pub struct TagSets {
    names: TextDictionary,
    keys: Vec<TagKey>,
    entries: Vec<Tag>,
    ends: Vec<usize>,
}

impl TagSets {
    /// The number of the key whose column is `name`.
    pub fn key(&mut self, name: &str) -> u32 {
        let key = self.names.code(name) as usize;
        if key == self.keys.len() {
            self.keys.push(TagKey {
                name: name.to_owned(),
                values: TextDictionary::default(),
                slot: usize::MAX,
            });
        }
        key as u32
    }

    /// The number of a label's key.
    pub fn label_key(&mut self, label: LabelName) -> u32 {
        self.key(label.column().as_str())
    }

    /// A tag that can be put in many sets.
    #[inline]
    pub fn tag(&mut self, key: u32, value: &str) -> Tag {
        Tag {
            key,
            value: self.keys[key as usize].values.code(value),
        }
    }

    fn start(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Whether the open set has this key.
    #[inline]
    pub fn has(&self, key: u32) -> bool {
        let slot = self.keys[key as usize].slot;
        slot >= self.start() && self.entries.get(slot).is_some_and(|tag| tag.key == key)
    }

    /// Puts a tag in the open set. False if it replaced one of the same key.
    #[inline]
    pub fn put(&mut self, tag: Tag) -> bool {
        let is_new = !self.has(tag.key);
        let slot = &mut self.keys[tag.key as usize].slot;
        if is_new {
            *slot = self.entries.len();
            self.entries.push(tag);
        } else {
            self.entries[*slot] = tag;
        }
        is_new
    }

    /// Whether the open set has this key with this value.
    pub fn holds(&self, tag: Tag) -> bool {
        self.has(tag.key) && self.entries[self.keys[tag.key as usize].slot].value == tag.value
    }

    /// The column of a tag's key.
    pub fn column_of(&self, tag: Tag) -> &str {
        &self.keys[tag.key as usize].name
    }

    /// Puts a tag's value in the open set under `column`, with `prefix` before that as often as it
    /// takes to replace nothing. False if that is more often than any sound input needs.
    pub fn put_aside(&mut self, tag: Tag, mut column: String, prefix: &str) -> bool {
        const MAX_PREFIXES: usize = 8;
        let value = self.keys[tag.key as usize].values.get(tag.value);
        let value = String::from_utf8_lossy(value).into_owned();
        (0..MAX_PREFIXES).any(|_| {
            let key = self.key(&column);
            column.insert_str(0, prefix);
            let moved = self.tag(key, &value);
            self.holds(moved) || (!self.has(key) && self.put(moved))
        })
    }

    /// [`TagSets::tag`], then [`TagSets::put`].
    #[inline]
    pub fn push(&mut self, key: u32, value: &str) -> bool {
        let tag = self.tag(key, value);
        self.put(tag)
    }

    /// As [`TagSets::push`], for a value that is unlikely to repeat.
    #[inline]
    pub fn push_rare(&mut self, key: u32, value: &str) -> bool {
        let value = self.keys[key as usize].values.append(value);
        self.put(Tag { key, value })
    }

    /// Closes the open set and returns its number.
    pub fn end_set(&mut self) -> u32 {
        self.ends.push(self.entries.len());
        self.ends.len() as u32 - 1
    }

    /// Empties the open set.
    pub fn abandon_set(&mut self) {
        self.entries.truncate(self.start());
    }

    fn set(&self, set: usize) -> &[Tag] {
        &self.entries[set.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[set]]
    }

    /// How many tags all sets have together.
    pub fn num_tags(&self) -> usize {
        self.entries.len()
    }

    /// About how many bytes [`TagSets::into_columns`] would make, with each set's texts counted once.
    pub fn expanded_bytes(&self, rows: &[u32], has_column: &[bool]) -> usize {
        const CODE_BYTES: usize = size_of::<i32>();
        let bytes = |tag: &Tag| {
            let key = &self.keys[tag.key as usize];
            key.name.len() + key.values.get(tag.value).len()
        };
        let columns = has_column.iter().filter(|has| **has).count();
        let mut total = rows.len() * columns * CODE_BYTES;
        total += self.entries.iter().map(bytes).sum::<usize>();
        if columns < has_column.len() {
            for run in rows.chunk_by(|a, b| a == b) {
                let set = self.set(run[0] as usize).iter();
                let in_map = set.filter(|tag| !has_column[tag.key as usize]);
                total += run.len() * in_map.map(|tag| bytes(tag) + 2 * CODE_BYTES).sum::<usize>();
            }
        }
        total
    }

    /// The columns of rows that have the sets `rows`. `has_column` comes from [`KeyColumns::settle`].
    pub fn into_columns(self, rows: &[u32], has_column: &[bool]) -> Result<NamedArrays> {
        let mut by_set = vec![Vec::new(); self.keys.len()];
        let mut overflows = false;
        for set in 0..self.ends.len() {
            for tag in self.set(set) {
                let codes = &mut by_set[tag.key as usize];
                if !has_column[tag.key as usize] {
                    overflows = true;
                    continue;
                }
                if codes.is_empty() {
                    codes.resize(self.ends.len(), NULL);
                }
                codes[set] = tag.value;
            }
        }
        let overflow = overflows
            .then(|| self.overflow(rows, has_column))
            .transpose()?;
        let mut columns = NamedArrays::new();
        for (key, codes) in self
            .keys
            .into_iter()
            .zip(by_set)
            .filter(|(_, codes)| !codes.is_empty())
        {
            let codes = rows.iter().map(|&set| codes[set as usize]).collect();
            columns.push((key.name, key.values.into_column(codes)?));
        }
        columns.sort_by_key(|(name, _)| {
            LEADING
                .iter()
                .position(|leading| leading == name)
                .unwrap_or(LEADING.len())
        });
        columns.extend(overflow.map(|map| (names::ATTRIBUTES.to_owned(), map)));
        Ok(columns)
    }

    fn overflow(&self, rows: &[u32], has_column: &[bool]) -> Result<ArrayRef> {
        let mut map = string_map();
        for &set in rows {
            for tag in self
                .set(set as usize)
                .iter()
                .filter(|tag| !has_column[tag.key as usize])
            {
                let key = &self.keys[tag.key as usize];
                map.keys()
                    .append_value(LabelName::of_column(&key.name).as_str());
                map.values()
                    .append_value(String::from_utf8_lossy(key.values.get(tag.value)));
            }
            map.append(true)?;
        }
        Ok(Arc::new(map.finish()))
    }
}
