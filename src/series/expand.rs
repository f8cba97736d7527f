//! Plain strings from dictionary codes, at a cost per run.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, NullBufferBuilder, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Int32Type;

use super::NULL;
use super::cells::repeat_tail;
use crate::{Error, Result};

/// The rows of `(code, length)` runs. `text` gives a code's bytes; none for a null.
#[allow(unsafe_code)]
#[inline]
pub fn expand<'a>(runs: &[(u32, u32)], text: impl Fn(u32) -> Option<&'a [u8]>) -> Result<ArrayRef> {
    let (mut rows, mut size) = (0, 0);
    for &(code, length) in runs {
        rows += length as usize;
        size += text(code).map_or(0, <[u8]>::len) * length as usize;
    }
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
    let (offsets, bytes, nulls) = (offsets.into(), bytes.into(), nulls.finish());
    Ok(Arc::new(if is_sound {
        // Arrow's checks visit every row, and double the time of reading a split.
        // SAFETY: The offsets start at 0, never fall, and end at `bytes.len()`, which is `size` and
        // so fits them. There is one more of them than rows, and one bit in `nulls` for each row.
        // All bytes are ASCII, so they are UTF-8 wherever they are cut.
        unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets), bytes, nulls) }
    } else {
        StringArray::try_new(OffsetBuffer::new(offsets), bytes, nulls)?
    }))
}

/// A dictionary array of `values` as plain strings.
pub fn expand_dictionary(
    array: &DictionaryArray<Int32Type>,
    values: &StringArray,
) -> Result<ArrayRef> {
    let (keys, mut runs, mut done) = (array.keys(), Vec::new(), 0);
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
    expand(&runs, |code| {
        let is_valid = code != NULL && values.is_valid(code as usize);
        is_valid.then(|| values.value(code as usize).as_bytes())
    })
}
