//! Arrays of 8-byte numbers from dictionary codes.

use arrow::array::{ArrayData, ArrayRef, NullBufferBuilder, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::codes::{Codes, Sink};
use super::entries::Words;
use crate::Result;

struct Numbers {
    bits: Vec<u64>,
    nulls: NullBufferBuilder,
}

impl Sink<Words> for Numbers {
    #[inline(always)]
    fn run(&mut self, code: Option<u32>, length: usize, entries: &Words) {
        let bits = code.map_or(0, |code| {
            u64::from_le_bytes(entries.as_slice()[code as usize])
        });
        self.bits.resize(self.bits.len() + length, bits);
        super::mark(&mut self.nulls, code.is_some(), length);
    }

    #[inline(always)]
    fn each(&mut self, codes: &[u32], entries: &Words) {
        let entries = entries.as_slice();
        (self.bits).extend(
            codes
                .iter()
                .map(|&code| u64::from_le_bytes(entries[code as usize])),
        );
        self.nulls.append_n_non_nulls(codes.len());
    }
}

/// The next `rows` rows.
pub fn next(codes: &mut Codes<Words>, rows: usize, data_type: &DataType) -> Result<ArrayRef> {
    let mut numbers = Numbers {
        bits: Vec::with_capacity(rows),
        nulls: NullBufferBuilder::new(rows),
    };
    codes.read(rows, &mut numbers)?;
    let data = ArrayData::builder(data_type.clone())
        .len(rows)
        .add_buffer(Buffer::from_vec(numbers.bits))
        .nulls(numbers.nulls.finish());
    Ok(make_array(data.build()?))
}
