//! Dictionary arrays from dictionary codes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, Int32Array, NullBufferBuilder};

use super::codes::{CodeStretch, Codes};
use super::entries::{Entries, Texts};
use super::pages::{PageWalker, RowSink};
use super::strings;
use crate::Result;

struct Keys {
    keys: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl RowSink<Codes<Texts>> for Keys {
    #[inline(always)]
    fn nulls(&mut self, count: usize) {
        self.keys.resize(self.keys.len() + count, 0);
        self.nulls.append_n_nulls(count);
    }

    #[inline(always)]
    fn values(&mut self, codes: &mut Codes<Texts>, count: usize) -> Result<()> {
        self.nulls.append_n_non_nulls(count);
        let keys = &mut self.keys;
        codes.read(count, |coded, _| match coded {
            CodeStretch::Run { code, length } => keys.resize(keys.len() + length, code as i32),
            CodeStretch::Each(codes) => keys.extend_from_slice(bytemuck::cast_slice(codes)),
        })
    }
}

/// The next `rows` rows. All arrays of a chunk share their `values`.
#[allow(unsafe_code)]
pub fn next(
    pages: &mut PageWalker<Codes<Texts>>,
    rows: usize,
    values: &mut Option<ArrayRef>,
) -> Result<ArrayRef> {
    let mut keys = Keys {
        keys: Vec::with_capacity(rows),
        nulls: NullBufferBuilder::new(rows),
    };
    pages.read(rows, &mut keys)?;
    let codes = &pages.values;
    let count = codes.entries.len();
    let known = match values.take().filter(|values| values.len() == count) {
        Some(known) => known,
        None => {
            let once_each: Vec<_> = (0..count as u32).map(|code| (code, 1)).collect();
            strings::expand(&once_each, &codes.entries)?
        }
    };
    let keys = Int32Array::new(keys.keys.into(), keys.nulls.finish());
    let values = values.insert(known).clone();
    // Arrow's check visits every row, and adds half to the time of a whole read.
    // SAFETY: `Codes` lets no code through that is not less than the number of entries. That number
    // changes only from 0, it is under 2^30 since a page is under 4 GiB, and `values` has as many.
    Ok(Arc::new(unsafe {
        DictionaryArray::new_unchecked(keys, values)
    }))
}
