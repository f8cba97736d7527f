//! Distinct texts, numbered in order of first sight.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::Result;
use crate::series::bytes::same_bytes;

/// The code of a row that has no text.
pub(crate) const NULL: i32 = -1;

/// The type of the text columns that are parsed here.
pub(crate) fn text_type() -> DataType {
    DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
}

/// A column with one text, or null, in every row.
pub(crate) fn constant(text: Option<&str>, rows: usize) -> Result<ArrayRef> {
    let mut dictionary = TextDictionary::default();
    let code = text.map_or(NULL, |text| dictionary.code(text));
    dictionary.into_column(vec![code; rows])
}

/// The texts of one block, which is far smaller than the 2 GiB that the offsets can address.
pub(crate) struct TextDictionary {
    bytes: Vec<u8>,
    offsets: Vec<i32>,
    codes: HashTable<i32>,
    hasher: RandomState,
    /// The code that was last asked for, and where its text stands.
    last: (i32, Range<usize>),
}

impl Default for TextDictionary {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            offsets: vec![0],
            codes: HashTable::new(),
            hasher: RandomState::default(),
            last: (NULL, 0..0),
        }
    }
}

#[inline]
fn entry<'a>(bytes: &'a [u8], offsets: &[i32], code: i32) -> &'a [u8] {
    &bytes[offsets[code as usize] as usize..offsets[code as usize + 1] as usize]
}

#[inline]
fn hash(hasher: &RandomState, bytes: &[u8]) -> u64 {
    let mut state = hasher.build_hasher();
    state.write(bytes);
    state.finish()
}

impl TextDictionary {
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub fn get(&self, code: i32) -> &[u8] {
        entry(&self.bytes, &self.offsets, code)
    }

    #[inline(always)]
    pub fn find(&self, text: &str) -> Option<i32> {
        let text = text.as_bytes();
        self.codes
            .find(hash(&self.hasher, text), |&code| {
                same_bytes(self.get(code), text)
            })
            .copied()
    }

    /// The code of `text`; the next free one if it is new. Telemetry comes in runs, so the last
    /// answer is tried first.
    #[inline(always)]
    pub fn code(&mut self, text: &str) -> i32 {
        if !same_bytes(&self.bytes[self.last.1.clone()], text.as_bytes()) || self.last.0 == NULL {
            self.look_up(text);
        }
        self.last.0
    }

    #[inline(never)]
    fn look_up(&mut self, text: &str) {
        let code = self.find(text).unwrap_or_else(|| self.insert(text));
        let start = self.offsets[code as usize] as usize;
        self.last = (code, start..start + text.len());
    }

    /// A new code for `text`, which [`Self::find`] will not know. It spares hashing texts that
    /// seldom repeat.
    #[inline]
    pub fn append(&mut self, text: &str) -> i32 {
        self.bytes.extend_from_slice(text.as_bytes());
        self.offsets.push(self.bytes.len() as i32);
        self.len() as i32 - 1
    }

    #[inline(never)]
    fn insert(&mut self, text: &str) -> i32 {
        let code = self.len() as i32;
        let Self {
            bytes,
            offsets,
            codes,
            hasher,
            ..
        } = self;
        bytes.extend_from_slice(text.as_bytes());
        offsets.push(bytes.len() as i32);
        codes.insert_unique(hash(hasher, text.as_bytes()), code, |&code| {
            hash(hasher, entry(bytes, offsets, code))
        });
        code
    }

    /// The column whose rows have these codes.
    pub fn into_column(mut self, mut codes: Vec<i32>) -> Result<ArrayRef> {
        let nulls = codes.contains(&NULL).then(|| {
            let valid = BooleanBuffer::collect_bool(codes.len(), |row| codes[row] != NULL);
            codes.iter_mut().for_each(|code| *code = (*code).max(0));
            NullBuffer::new(valid)
        });
        codes.shrink_to_fit();
        self.bytes.shrink_to_fit();
        self.offsets.shrink_to_fit();
        let values = StringArray::try_new(
            OffsetBuffer::new(self.offsets.into()),
            self.bytes.into(),
            None,
        )?;
        Ok(Arc::new(DictionaryArray::try_new(
            Int32Array::new(codes.into(), nulls),
            Arc::new(values),
        )?))
    }
}
