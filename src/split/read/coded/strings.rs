//! Arrays of plain strings from runs of dictionary codes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullBufferBuilder, StringArray};
use arrow::buffer::OffsetBuffer;

use super::codes::{Coded, Codes};
use super::entries::Texts;
use super::pages::Sink;
use crate::Result;
use crate::series::NULL;
use crate::series::cells::repeat_tail;

/// An array of plain strings ends early at this size, far below what its offsets can address.
const MAX_ARRAY_BYTES: usize = 64 << 20;

/// `(code, length)`; the code may be [`NULL`].
#[derive(Default)]
pub struct Runs {
    runs: Vec<(u32, u32)>,
    /// The last array that was a single run. A constant column needs no more memory than this.
    constant: Option<(u32, ArrayRef)>,
}

impl Sink<Codes<Texts>> for Runs {
    #[inline(always)]
    fn nulls(&mut self, count: usize) {
        self.push(NULL, count);
    }

    #[inline(always)]
    fn values(&mut self, codes: &mut Codes<Texts>, count: usize) -> Result<()> {
        codes.read(count, |coded, _| match coded {
            Coded::Run { code, length } => self.push(code, length),
            Coded::Each(codes) => self.runs.extend(codes.iter().map(|&code| (code, 1))),
        })
    }
}

impl Runs {
    #[inline(always)]
    fn push(&mut self, code: u32, length: usize) {
        match self.runs.last_mut() {
            Some(last) if last.0 == code => last.1 += length as u32,
            _ => self.runs.push((code, length as u32)),
        }
    }

    pub fn as_slice(&self) -> &[(u32, u32)] {
        &self.runs
    }

    /// Removes as many rows as fit one array.
    pub fn take_strings(&mut self, entries: &Texts) -> Result<Option<ArrayRef>> {
        let mut room = MAX_ARRAY_BYTES;
        let fits = |run: &&(u32, u32)| {
            let left = room.checked_sub(text(entries, run.0).len() * run.1 as usize);
            left.map(|left| room = left).is_some()
        };
        let (code, length) = match self.runs.iter().take_while(fits).count() {
            0 if self.runs.is_empty() => return Ok(None),
            0 | 1 => self.runs[0],
            count => {
                let strings = expand(&self.runs[..count], entries);
                self.runs.drain(..count);
                return strings.map(Some);
            }
        };
        let fitting = MAX_ARRAY_BYTES / text(entries, code).len().max(1);
        let rows = (length as usize).min(fitting.max(1));
        self.runs[0].1 -= rows as u32;
        if self.runs[0].1 == 0 {
            self.runs.remove(0);
        }
        let known = self.constant.take();
        let array = match known.filter(|known| known.0 == code && known.1.len() >= rows) {
            Some((_, array)) => array,
            None => expand(&[(code, rows as u32)], entries)?,
        };
        Ok(Some(self.constant.insert((code, array)).1.slice(0, rows)))
    }
}

#[inline(always)]
fn text(entries: &Texts, code: u32) -> &[u8] {
    match code {
        NULL => &[],
        _ => entries.get(code),
    }
}

/// The rows of `runs`, none of which is empty.
#[allow(unsafe_code)]
pub fn expand(runs: &[(u32, u32)], entries: &Texts) -> Result<ArrayRef> {
    let (mut rows, mut size) = (0, 0);
    for &(code, length) in runs {
        rows += length as usize;
        assert!(length > 0, "a run has rows");
        size += text(entries, code).len() * length as usize;
    }
    assert!(
        i32::try_from(size).is_ok(),
        "pages and arrays are under 2 GiB"
    );
    let (mut bytes, mut offsets) = (Vec::with_capacity(size), Vec::with_capacity(rows + 1));
    let (mut nulls, mut is_ascii) = (NullBufferBuilder::new(rows), true);
    offsets.push(0);
    for &(code, length) in runs {
        let (text, start) = (text(entries, code), bytes.len());
        match code {
            NULL => nulls.append_n_nulls(length as usize),
            _ => nulls.append_n_non_nulls(length as usize),
        }
        is_ascii &= text.is_ascii();
        bytes.extend_from_slice(text);
        if length == 1 {
            offsets.push(bytes.len() as i32);
            continue;
        }
        let (first, step) = (bytes.len() as i32, text.len() as i32);
        offsets.extend((0..length as i32).map(|row| first + row * step));
        repeat_tail(&mut bytes, start, length as usize);
    }
    let (offsets, bytes, nulls) = (offsets.into(), bytes.into(), nulls.finish());
    Ok(Arc::new(if is_ascii {
        // Arrow's checks visit every row, and double the time of a whole read.
        // SAFETY: The offsets start at 0, never fall, and end at `bytes.len()`, which is `size` and
        // so fits them. There is one more of them than rows, and one bit in `nulls` for each row.
        // All bytes are ASCII, so they are UTF-8 wherever they are cut.
        unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets), bytes, nulls) }
    } else {
        StringArray::try_new(OffsetBuffer::new(offsets), bytes, nulls)?
    }))
}
