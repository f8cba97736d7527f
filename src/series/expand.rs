//! Plain strings from dictionary codes, at a cost per run.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanBufferBuilder, DictionaryArray, NullBufferBuilder, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Int32Type;
use multiversion::multiversion;

use super::NULL;
use super::bytes::repeat_tail;
use crate::{Error, Result};

/// Short texts are copied as so many bytes whatever their length, which takes no call of `memcpy`.
const PADDED: usize = 32;
/// A run's offsets are written this many at a time.
const STEP_OFFSETS: usize = 8;
/// Where runs are shorter than this on average, finding them costs more than going row by row.
const SHORT_RUN: usize = 16;
/// Longer runs are filled by doubling copies.
const LONG_RUN: usize = 1024;

#[derive(Clone, Copy, Default)]
struct ShortText {
    /// The text, as many whole times as fit.
    repeated: [u8; PADDED],
    repeated_bytes: u8,
    length: u8,
}

/// A dictionary's texts. An empty one comes last, and stands for any code that is past the others.
struct ShortTexts(Vec<ShortText>);

impl ShortTexts {
    /// None unless all `count` texts are short and ASCII, and none is null. It must pay for itself
    /// over so many `runs`, and the offsets of `rows` must fit.
    fn new<'a>(
        count: usize,
        text: impl Fn(u32) -> Option<&'a [u8]>,
        runs: usize,
        rows: usize,
    ) -> Option<Self> {
        if count > runs || rows > i32::MAX as usize / PADDED - STEP_OFFSETS {
            return None;
        }
        let mut texts = Vec::with_capacity(count + 1);
        for code in 0..count as u32 {
            let text = text(code).filter(|text| text.len() <= PADDED && text.is_ascii())?;
            let (mut repeated, mut filled) = ([0; 2 * PADDED], 0);
            let mut once = [0; PADDED];
            once[..text.len()].copy_from_slice(text);
            while !text.is_empty() && filled + text.len() <= PADDED {
                repeated[filled..][..PADDED].copy_from_slice(&once);
                filled += text.len();
            }
            texts.push(ShortText {
                repeated: *repeated.first_chunk()?,
                repeated_bytes: filled as u8,
                length: text.len() as u8,
            });
        }
        texts.push(ShortText::default());
        Some(Self(texts))
    }

    #[inline(always)]
    fn get(&self, code: u32) -> &ShortText {
        &self.0[(self.0.len() - 1).min(code as usize)]
    }
}

/// The offsets and bytes of a row for each of `codes`.
#[multiversion(targets("x86_64+avx2"))]
fn copy_rows(texts: &ShortTexts, codes: &[u32]) -> (Vec<i32>, Vec<u8>) {
    let mut end = 0;
    let mut offsets = Vec::with_capacity(codes.len() + 1);
    offsets.push(0);
    offsets.extend(codes.iter().map(move |code| {
        end += i32::from(texts.get(*code).length);
        end
    }));
    let size = offsets[codes.len()] as usize;
    let mut bytes = vec![0; size + PADDED];
    for (code, start) in codes.iter().zip(&offsets) {
        bytes[*start as usize..][..PADDED].copy_from_slice(&texts.get(*code).repeated);
    }
    bytes.truncate(size);
    (offsets, bytes)
}

/// The same for `runs`, which have so many `rows` together. Each may write past its end, into the
/// room of those that follow. Clearing that room first would add half to the time.
#[multiversion(targets("x86_64+avx2"))]
#[allow(unsafe_code)]
fn copy_runs(texts: &ShortTexts, runs: &[(u32, u32)], rows: usize) -> (Vec<i32>, Vec<u8>) {
    let run_bytes = |run: &(u32, u32)| usize::from(texts.get(run.0).length) * run.1 as usize;
    let mut offsets = Vec::with_capacity(rows + 1 + STEP_OFFSETS);
    let mut bytes = Vec::with_capacity(runs.iter().map(run_bytes).sum::<usize>() + PADDED);
    let (offset_room, byte_room) = (offsets.spare_capacity_mut(), bytes.spare_capacity_mut());
    offset_room[0].write(0);
    let (mut row, mut start) = (1, 0);
    for run in runs {
        let (text, end_row, end) = (
            texts.get(run.0),
            row + run.1 as usize,
            start + run_bytes(run),
        );
        let length = i32::from(text.length);
        let mut ends: [i32; STEP_OFFSETS] =
            std::array::from_fn(|at| start as i32 + (at as i32 + 1) * length);
        while row < end_row {
            offset_room[row..][..STEP_OFFSETS].write_copy_of_slice(&ends);
            ends = ends.map(|end| end.wrapping_add(STEP_OFFSETS as i32 * length));
            row += STEP_OFFSETS;
        }
        while start < end {
            byte_room[start..][..PADDED].write_copy_of_slice(&text.repeated);
            start += usize::from(text.repeated_bytes);
        }
        (row, start) = (end_row, end);
    }
    // SAFETY: Neither position has ever moved further than what was written at it.
    unsafe {
        offsets.set_len(row);
        bytes.set_len(start);
    }
    (offsets, bytes)
}

/// Which of the `rows` of `runs` are not null.
fn nulls_of(runs: &[(u32, u32)], rows: usize) -> Option<NullBuffer> {
    let greatest = runs.iter().fold(0, |greatest, run| run.0.max(greatest));
    (greatest == NULL).then(|| {
        let mut valid = BooleanBufferBuilder::new(rows);
        for alike in runs.chunk_by(|a, b| (a.0 == NULL) == (b.0 == NULL)) {
            let length = alike.iter().map(|run| run.1 as usize).sum();
            valid.append_n(length, alike[0].0 != NULL);
        }
        NullBuffer::new(valid.finish())
    })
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
        // SAFETY: All callers make each offset by adding a text's length to the one before, within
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
    if rows <= LONG_RUN * runs.len()
        && let Some(texts) = ShortTexts::new(entries, &text, runs.len(), rows)
    {
        let (offsets, bytes) = copy_runs(&texts, runs, rows);
        return strings(offsets, bytes, nulls_of(runs, rows), true);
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
        && codes.len() <= SHORT_RUN * changes as usize
        && let Some(texts) = ShortTexts::new(values.len(), text, changes as usize, codes.len())
    {
        let (offsets, bytes) = copy_rows(&texts, codes);
        return strings(offsets, bytes, None, true);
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
    runs.retain(|run| run.1 > 0);
    expand(&runs, values.len(), text)
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int32Array};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn runs_and_keys_give_the_texts_of_their_codes(
            texts in prop_oneof![vec("[a-z]{0,32}", 1..6), vec("[a-zé]{0,40}", 1..6)],
            picks in vec((0..7_usize, prop_oneof![1..3_u32, 1..80_u32]), 0..60),
            has_nulls: bool,
        ) {
            let code = |pick: usize| match pick {
                0 if has_nulls => NULL,
                _ => (pick % texts.len()) as u32,
            };
            let runs: Vec<_> = picks.iter().map(|run| (code(run.0), run.1)).collect();
            let codes = || runs.iter().flat_map(|run| (0..run.1).map(|_| run.0));
            let expected: StringArray = codes().map(|code| texts.get(code as usize)).collect();

            let text = |code: u32| texts.get(code as usize).map(String::as_bytes);
            let keys: Int32Array = codes().map(|code| i32::try_from(code).ok()).collect();
            let values = StringArray::from(texts.clone());
            let dictionary = DictionaryArray::new(keys, Arc::new(values.clone()));
            for found in [expand(&runs, texts.len(), text), expand_dictionary(&dictionary, &values)] {
                let found = found.unwrap();
                found.to_data().validate_full().unwrap();
                prop_assert_eq!(found.as_string::<i32>(), &expected);
            }
        }
    }
}
