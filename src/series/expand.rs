//! Plain strings from dictionary codes, at a cost per run.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, NullBufferBuilder, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::Int32Type;

use super::NULL;
use super::bytes::repeat_tail;
use crate::{Error, Result};

/// A short text is copied as so many bytes whatever its length, which takes no call of `memcpy`.
const PADDED: usize = 32;
/// Longer runs are filled by doubling copies.
const SHORT_RUN: u32 = 16;

/// A dictionary's texts, each padded, with its length in the last byte. A null comes last.
struct ShortTexts(Vec<[u8; PADDED]>);

impl ShortTexts {
    /// None unless all `count` texts are short and ASCII, and none is null.
    fn new<'a>(count: usize, text: impl Fn(u32) -> Option<&'a [u8]>) -> Option<Self> {
        let mut padded = vec![[0; PADDED]; count + 1];
        for (code, padded) in (0..count as u32).zip(&mut padded) {
            let text = text(code).filter(|text| text.len() < PADDED && text.is_ascii())?;
            padded[..text.len()].copy_from_slice(text);
            padded[PADDED - 1] = text.len() as u8;
        }
        Some(Self(padded))
    }

    /// A row for each of `codes`. One that is past the dictionary gives no text.
    fn gather(&self, codes: &[u32], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let (texts, null) = (&self.0[..], self.0.len() - 1);
        let entry = |code: &u32| &texts[null.min(*code as usize)];
        let mut end = 0;
        let mut offsets = Vec::with_capacity(codes.len() + 1);
        offsets.push(0);
        offsets.extend(codes.iter().map(move |code| {
            end += i32::from(entry(code)[PADDED - 1]);
            end
        }));
        let size = offsets[codes.len()] as usize;
        let mut bytes = vec![0; size + PADDED];
        for (code, start) in codes.iter().zip(&offsets) {
            bytes[*start as usize..][..PADDED].copy_from_slice(entry(code));
        }
        bytes.truncate(size);
        strings(offsets, bytes, nulls, true)
    }
}

/// Whether [`ShortTexts`] pays for so many `runs`, and its offsets cannot overflow.
fn suits_short_texts(rows: usize, runs: usize, entries: usize) -> bool {
    rows <= runs * SHORT_RUN as usize && entries <= runs && rows <= i32::MAX as usize / PADDED
}

/// `offsets` start at 0, never fall and end at the length of `bytes`. There is one more of them than
/// bits in `nulls`.
#[allow(unsafe_code)]
fn strings(
    offsets: Vec<i32>,
    bytes: Vec<u8>,
    nulls: Option<NullBuffer>,
    is_ascii: bool,
) -> Result<ArrayRef> {
    let (offsets, bytes) = (offsets.into(), bytes.into());
    Ok(Arc::new(if is_ascii {
        // Arrow's checks visit every row, and double the time of reading a split.
        // SAFETY: Both callers make each offset by adding a text's length to the one before, within
        // a size that they have checked to fit, and copy just those texts. All bytes are ASCII, so
        // they are UTF-8 wherever they are cut.
        unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets), bytes, nulls) }
    } else {
        StringArray::try_new(OffsetBuffer::new(offsets), bytes, nulls)?
    }))
}

/// The rows of `(code, length)` runs. `text` gives the bytes of each of `entries` codes; none for a
/// null.
#[inline]
pub fn expand<'a>(
    runs: &[(u32, u32)],
    entries: usize,
    text: impl Fn(u32) -> Option<&'a [u8]>,
) -> Result<ArrayRef> {
    let rows = runs.iter().map(|run| run.1 as usize).sum();
    if suits_short_texts(rows, runs.len(), entries)
        && let Some(texts) = ShortTexts::new(entries, &text)
    {
        const SPARE: usize = 4;
        let (mut codes, mut done) = (vec![0; rows + SPARE], 0);
        for &(code, length) in runs {
            match length as usize {
                ..=SPARE => codes[done..][..SPARE].fill(code),
                length => codes[done..][..length].fill(code),
            }
            done += length as usize;
        }
        let has_nulls = runs.iter().any(|run| run.0 == NULL);
        let valid = has_nulls.then(|| BooleanBuffer::collect_bool(rows, |row| codes[row] != NULL));
        return texts.gather(&codes[..rows], valid.map(NullBuffer::new));
    }
    let run_bytes = |run: &(u32, u32)| text(run.0).map_or(0, <[u8]>::len) * run.1 as usize;
    let size: usize = runs.iter().map(run_bytes).sum();
    if i32::try_from(size).is_err() {
        return Err(Error::Limit(format!(
            "{rows} rows hold over 2 GiB of text; read them as dictionaries"
        )));
    }
    let (mut bytes, mut offsets) = (Vec::with_capacity(size), Vec::with_capacity(rows + 1));
    let (mut nulls, mut is_ascii) = (NullBufferBuilder::new(rows), true);
    offsets.push(0);
    for &(code, length) in runs.iter().filter(|run| run.1 > 0) {
        let (text, start) = (text(code), bytes.len());
        match text {
            Some(_) => nulls.append_n_non_nulls(length as usize),
            None => nulls.append_n_nulls(length as usize),
        }
        let text = text.unwrap_or_default();
        is_ascii &= text.is_ascii();
        bytes.extend_from_slice(text);
        if length == 1 {
            offsets.push(bytes.len() as i32);
            continue;
        }
        let (first, step) = (bytes.len() as i32, text.len() as i32);
        offsets.extend((0..length).map(|row| first + row as i32 * step));
        repeat_tail(&mut bytes, start, length as usize);
    }
    let is_sound = is_ascii && bytes.len() == size;
    strings(offsets, bytes, nulls.finish(), is_sound)
}

/// A dictionary array of `values` as plain strings.
pub fn expand_dictionary(
    array: &DictionaryArray<Int32Type>,
    values: &StringArray,
) -> Result<ArrayRef> {
    let (keys, mut runs, mut done) = (array.keys(), Vec::new(), 0);
    let text = |code: u32| {
        let is_valid = code != NULL && values.is_valid(code as usize);
        is_valid.then(|| values.value(code as usize).as_bytes())
    };
    let codes: &[u32] = bytemuck::cast_slice(keys.values());
    let pairs = codes.iter().zip(codes.get(1..).unwrap_or_default());
    let changes = pairs.fold(0_u32, |sum, (a, b)| sum.wrapping_add(u32::from(a != b)));
    if keys.null_count() == 0
        && suits_short_texts(codes.len(), changes as usize, values.len())
        && let Some(texts) = ShortTexts::new(values.len(), text)
    {
        return texts.gather(codes, None);
    }
    let valid = keys.nulls().map_or(vec![(0, keys.len())], |nulls| {
        nulls.valid_slices().collect()
    });
    for (start, end) in valid {
        runs.push((NULL, (start - done) as u32));
        let mut rest = &keys.values()[start..end];
        while let Some(&key) = rest.first() {
            let blocks = rest
                .as_chunks::<8>()
                .0
                .iter()
                .take_while(|&&block| block == [key; 8]);
            let whole = 8 * blocks.count();
            let length = whole
                + rest[whole..]
                    .iter()
                    .take_while(|&&next| next == key)
                    .count();
            runs.push((key.cast_unsigned(), length as u32));
            rest = &rest[length..];
        }
        done = end;
    }
    runs.push((NULL, (keys.len() - done) as u32));
    expand(&runs, values.len(), text)
}
