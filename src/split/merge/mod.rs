//! The external sorter: sorted files in, one split out, in bounded memory.
//!
//! Rows that do not fit in memory are sorted and written in runs: to temporary files (`spill`), or
//! as the splits of an index. Runs are merged a few at a time until none is left to merge
//! (`rounds`). A merge reads its inputs in pieces, each of which sorts wholly before the next and
//! becomes a row group (`pieces`).

mod omit;
mod pieces;
mod rounds;
mod spill;

use std::io::Write;

use arrow::datatypes::FieldRef;

use super::origins::OriginWriter;
use super::read::ParquetFile;
use super::writer::{SplitWriter, row_group_rows};
use super::{SplitMetadata, WriteOptions, decoded_bytes, prepare};
use crate::model::{RowOrigins, SortSpec};
use crate::sort::Duplicates;
use crate::{Job, Result, Table};
pub use omit::MergeInput;
use pieces::{PieceSize, Pieces};
pub use rounds::{MAX_INPUT_BYTES, fan_in, merge_in_rounds};
pub(super) use spill::SpilledRuns;

/// The share of a merge's memory that one piece gets. One piece is written while the next is sorted,
/// and beside them there are the inputs' loaded rows and the encoded pages.
const PIECES_IN_MEMORY: usize = 5;
/// Smaller pieces would make a file that is mostly its footer.
const MIN_PIECE_BYTES: usize = 256 << 10;

/// How to merge.
pub struct Merge<'a> {
    /// The order of every input, and of the result.
    pub spec: &'a SortSpec,
    /// What to do about repeated points.
    pub duplicates: Duplicates,
    /// How to write the result.
    pub options: &'a WriteOptions,
    /// About how many bytes to hold. The inputs' pages get up to half of it. A layout with
    /// one row group in a file holds all rows.
    pub memory_limit: usize,
}

/// About how much memory one page of each column of `input` takes.
fn page_bytes(input: &ParquetFile) -> usize {
    const PAGE_ROWS: i64 = 1 << 17;
    let groups = input.parquet().row_groups().iter();
    let each = groups.map(|group| group.total_byte_size() / (group.num_rows() / PAGE_ROWS).max(1));
    (each.max().unwrap_or(0).max(0) as usize).min(MAX_INPUT_BYTES)
}

impl Merge<'_> {
    /// A memory limit that lets a merge of `inputs` take all their rows as one piece.
    pub fn ample_memory(inputs: &[MergeInput]) -> usize {
        let groups = inputs
            .iter()
            .flat_map(|input| input.file.parquet().row_groups());
        let bytes = groups.map(|group| decoded_bytes(group, |_| true) as usize);
        (bytes.fold(0, usize::saturating_add)).saturating_mul(PIECES_IN_MEMORY)
    }

    /// Whether `inputs` have pages so large that every thread which touches some keeps much memory.
    pub fn has_large_pages(inputs: &[MergeInput]) -> bool {
        (inputs.iter()).any(|input| page_bytes(&input.file) >= MAX_INPUT_BYTES / 2)
    }

    /// The result's origins, if the inputs' footers and blocks are enough to tell them.
    fn joined_origins(
        &self,
        inputs: &[MergeInput],
        widened: &[FieldRef],
    ) -> Result<Option<OriginWriter>> {
        let keeps_times = |split: &SplitMetadata| {
            let time = split.time.as_ref().map(|time| &time.column);
            split.layout == self.options.layout
                && time == self.spec.time_column.as_ref()
                && widened.iter().all(|field| Some(field.name()) != time)
        };
        let is_unchanged =
            |input: &MergeInput| input.is_whole() && input.file.split().is_some_and(keeps_times);
        match self.duplicates == Duplicates::Keep && inputs.iter().all(is_unchanged) {
            true => OriginWriter::joining(inputs.iter().map(|input| &input.file)),
            false => Ok(None),
        }
    }

    /// Writes the rows of `inputs` with their origins, under the union of their columns. Ties keep the order of the
    /// inputs. Also returns how many duplicates were dropped. The inputs may hold the `widened`
    /// columns in narrower types, and must be in order under the wider ones too.
    pub fn write(
        &self,
        inputs: &[MergeInput],
        widened: &[FieldRef],
        mut sink: impl Write + Send,
        split_id: String,
        job: &Job,
    ) -> Result<(SplitMetadata, u64)> {
        let total: usize = inputs.iter().map(|input| input.num_rows() as usize).sum();
        let groups = total.div_ceil(row_group_rows(self.options)).max(1);
        let pages = inputs
            .iter()
            .map(|input| page_bytes(&input.file))
            .sum::<usize>();
        let room = self.memory_limit - pages.min(self.memory_limit / 2);
        let size = PieceSize {
            rows: total.div_ceil(groups).max(1),
            bytes: match self.options.layout.has_one_row_group() {
                true => usize::MAX,
                false => (room / PIECES_IN_MEMORY).max(MIN_PIECE_BYTES),
            },
        };
        let mut pieces = Pieces::open(inputs, widened, (self.spec, self.duplicates), size, job)?;
        let joined = self.joined_origins(inputs, widened)?;
        if joined.is_some() {
            pieces.skip_origins();
        }

        let (mut done, mut dropped) = (0, 0);
        let mut sort = |(piece, origins): (Table, Option<RowOrigins>)| {
            let mut rows = prepare(&piece, self.spec, self.options, job)?;
            if let Some(origins) = origins {
                rows = rows.with_origins(origins)?;
            }
            let (rows, repeats) = rows.without_duplicates(self.duplicates, job)?;
            (done, dropped) = (done + piece.num_rows(), dropped + repeats);
            job.progress("merging", "rows", done as u64, Some(total as u64));
            Ok(rows)
        };
        let split = job.parallel(|| {
            let first = sort(pieces.next()?)?;
            let mut writer = SplitWriter::new(&first, total, &mut sink, split_id, self.options)?;
            if let Some(origins) = joined {
                writer.set_origins(origins);
            }
            let mut sorted = Some(first);
            while let Some(rows) = sorted {
                let sort_next = || {
                    let piece = Some(pieces.next()?).filter(|piece| !piece.0.batches.is_empty());
                    piece.map(&mut sort).transpose()
                };
                let (written, next) = rayon::join(|| writer.write(&rows, job), sort_next);
                sorted = written.and(next)?;
            }
            writer.finish()
        })?;
        Ok((split, dropped))
    }
}
