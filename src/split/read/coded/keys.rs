//! Dictionary arrays from dictionary codes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, Int32Array, NullBufferBuilder};

use super::codes::{Codes, Sink};
use super::entries::{Entries, Texts};
use super::strings;
use crate::Result;

struct Keys {
    keys: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Sink<Texts> for Keys {
    #[inline(always)]
    fn run(&mut self, code: Option<u32>, length: usize, _: &Texts) {
        let key = code.unwrap_or(0) as i32;
        self.keys.resize(self.keys.len() + length, key);
        super::mark(&mut self.nulls, code.is_some(), length);
    }

    #[inline(always)]
    fn each(&mut self, codes: &[u32], _: &Texts) {
        self.keys.extend_from_slice(bytemuck::cast_slice(codes));
        self.nulls.append_n_non_nulls(codes.len());
    }
}

/// The next `rows` rows. All arrays of a chunk share their `values`.
#[allow(unsafe_code)]
pub fn next(
    codes: &mut Codes<Texts>,
    rows: usize,
    values: &mut Option<ArrayRef>,
) -> Result<ArrayRef> {
    let mut keys = Keys {
        keys: Vec::with_capacity(rows),
        nulls: NullBufferBuilder::new(rows),
    };
    codes.read(rows, &mut keys)?;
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
