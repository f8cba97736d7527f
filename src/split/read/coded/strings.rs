//! Arrays of plain strings from runs of dictionary codes.

use arrow::array::{Array, ArrayRef};

use super::codes::{CodeStretch, Codes};
use super::entries::{Entries, Texts};
use super::pages::RowSink;
use crate::Result;
use crate::series::{self, NULL};

/// An array of plain strings ends early at this size, far below what its offsets can address.
const MAX_ARRAY_BYTES: usize = 64 << 20;
/// Up to so many packed codes are searched for runs.
const MAX_JOINED_CODES: usize = 16;

/// `(code, length)`; the code may be [`NULL`].
#[derive(Default)]
pub struct CodeRuns {
    runs: Vec<(u32, u32)>,
    /// The last array that was a single run. A constant column needs no more memory than this.
    constant: Option<(u32, ArrayRef)>,
}

impl RowSink<Codes<Texts>> for CodeRuns {
    #[inline(always)]
    fn nulls(&mut self, count: usize) {
        self.push(NULL, count);
    }

    #[inline(always)]
    fn values(&mut self, codes: &mut Codes<Texts>, count: usize) -> Result<()> {
        codes.read(count, |coded, _| match coded {
            CodeStretch::Run { code, length } => self.push(code, length),
            // Between two runs, other writers pack what is left of them.
            CodeStretch::Each(codes) if codes.len() <= MAX_JOINED_CODES => {
                (codes.chunk_by(|a, b| a == b)).for_each(|same| self.push(same[0], same.len()));
            }
            CodeStretch::Each(codes) => self.runs.extend(codes.iter().map(|&code| (code, 1))),
        })
    }
}

impl CodeRuns {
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
            let left =
                room.checked_sub(text(entries, run.0).map_or(0, <[u8]>::len) * run.1 as usize);
            left.map(|left| room = left).is_some()
        };
        let rows: usize = self.runs.iter().map(|run| run.1 as usize).sum();
        let fitting = match rows.saturating_mul(entries.longest) {
            ..=MAX_ARRAY_BYTES => self.runs.len(),
            _ => self.runs.iter().take_while(fits).count(),
        };
        let (code, length) = match fitting {
            0 if self.runs.is_empty() => return Ok(None),
            0 | 1 => self.runs[0],
            count => {
                let strings = expand(&self.runs[..count], entries);
                self.runs.drain(..count);
                return strings.map(Some);
            }
        };
        let fitting = MAX_ARRAY_BYTES / text(entries, code).map_or(0, <[u8]>::len).max(1);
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
fn text(entries: &Texts, code: u32) -> Option<&[u8]> {
    (code != NULL).then(|| entries.get(code))
}

pub fn expand(runs: &[(u32, u32)], entries: &Texts) -> Result<ArrayRef> {
    series::expand::expand(runs, entries.len(), |code| text(entries, code))
}
