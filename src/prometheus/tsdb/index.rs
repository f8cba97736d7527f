//! A block's `index` file, in version 2.
//!
//! ```text
//! magic: 4 bytes | version: 1 | symbols | series* | ... | postings* | postings table | contents
//!
//! symbols         count | string*, in order; a label's name and value are positions in it
//! series          at 16 times its id: its labels, and the time and place of each of its chunks
//! postings        count | series id*, for one name and value; the empty pair has all series
//! postings table  count | (2, name, value, offset of the postings)*
//! contents        the offsets of six sections, the symbols first and the postings table last
//! ```

use std::ops::{Range, RangeInclusive};

use bytes::{Buf, Bytes};

use super::records::{BlockFile, Fields, Framing, Stored};
use crate::model::selector::{Matcher, Selector};
use crate::source::Labels;
use crate::{Error, Result};

const MAGIC: [u8; 4] = [0xba, 0xaa, 0xd7, 0x00];
const VERSION: u8 = 2;
const CONTENTS_BYTES: u64 = 6 * 8 + 4;
const SERIES_ALIGNMENT: u64 = 16;

/// Where a chunk is, and the times of its first and last samples.
pub(super) struct ChunkPlace {
    pub time_ms: RangeInclusive<i64>,
    /// The position of its file in the upper half, and its offset there in the lower.
    pub reference: u64,
}

/// A series, as the index has it.
pub(super) struct SeriesEntry {
    pub id: u32,
    /// The symbols of each name and value.
    labels: Vec<(u32, u32)>,
    pub chunks: Vec<ChunkPlace>,
}

pub(super) struct BlockIndex {
    file: BlockFile,
    /// All symbols as one text, and where each starts. The last start is the text's end.
    symbols: String,
    symbol_starts: Vec<u32>,
    postings_table: u64,
}

impl BlockIndex {
    pub fn open(file: BlockFile) -> Result<Self> {
        let ends = file.read(&[
            0..5,
            file.size().saturating_sub(CONTENTS_BYTES)..file.size(),
        ])?;
        match ends[0].strip_prefix(&MAGIC) {
            Some([VERSION]) => {}
            Some([version]) => {
                return Err(Error::Source(format!(
                    "its index has version {version}, and only version {VERSION} can be read; let a \
                     Prometheus serve the block, and use remote read"
                )));
            }
            _ => return Err(file.damaged("is not the index of a block")),
        }
        let contents = file
            .checked(&ends[1])
            .filter(|_| ends[1].len() as u64 == CONTENTS_BYTES);
        let mut contents = contents.ok_or_else(|| file.damaged("fails the checksum at its end"))?;
        let offsets: [u64; 6] = std::array::from_fn(|_| contents.get_u64());
        let table = (file.records(&offsets[..1], Framing::Section)?).swap_remove(0);
        let (mut symbols, mut symbol_starts) = (String::with_capacity(table.len()), vec![0]);
        let mut fields = Fields(&table);
        let mut parse = || {
            for _ in 0..fields.fixed32()? {
                symbols.push_str(str::from_utf8(fields.string()?).ok()?);
                symbol_starts.push(symbols.len() as u32);
            }
            Some(())
        };
        parse().ok_or_else(|| file.damaged("has a label that is not UTF-8"))?;
        Ok(Self {
            file,
            symbols,
            symbol_starts,
            postings_table: offsets[5],
        })
    }

    fn symbol(&self, number: u32) -> &str {
        let start = |number: usize| self.symbol_starts[number] as usize;
        &self.symbols[start(number as usize)..start(number as usize + 1)]
    }

    /// The labels of one of its series, by name.
    pub fn labels<'a>(
        &'a self,
        series: &'a SeriesEntry,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        (series.labels.iter()).map(|(name, value)| (self.symbol(*name), self.symbol(*value)))
    }

    /// The ids, in order, of at least those series that match a selector once they have the
    /// `external` labels. Only the matchers that require a label narrow them down.
    pub fn candidates(&self, selectors: &[Selector], external: &Labels) -> Result<Vec<u32>> {
        let rules_out = |matcher: &Matcher| {
            (external.get(matcher.label())).is_some_and(|value| !matcher.matches(value.as_bytes()))
        };
        let (mut ids, mut table) = (Vec::new(), None);
        for selector in selectors {
            if selector.matchers().iter().any(rules_out) {
                continue;
            }
            let table = match &mut table {
                Some(table) => table,
                none => none.insert(
                    self.file
                        .records(&[self.postings_table], Framing::Section)?,
                ),
            };
            let mut found: Option<Vec<u32>> = None;
            for matcher in selector.matchers() {
                if !matcher.matches(b"") && !external.contains_key(matcher.label()) {
                    let mut own =
                        self.postings(&table[0], matcher.label(), |v| matcher.matches(v))?;
                    own.retain(|id| {
                        (found.as_ref()).is_none_or(|ids| ids.binary_search(id).is_ok())
                    });
                    found = Some(own);
                }
            }
            ids.extend(match found {
                Some(found) => found,
                None => self.postings(&table[0], "", <[u8]>::is_empty)?,
            });
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// The ids, in order, of the series whose `label` has a wanted value.
    fn postings(
        &self,
        table: &[u8],
        label: &str,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<u32>> {
        let (mut fields, mut offsets) = (Fields(table), Vec::new());
        let mut parse = || {
            for _ in 0..fields.fixed32()? {
                fields.unsigned().filter(|strings| *strings == 2)?;
                let (name, value, offset) =
                    (fields.string()?, fields.string()?, fields.unsigned()?);
                offsets.extend((name == label.as_bytes() && is_wanted(value)).then_some(offset));
            }
            Some(())
        };
        parse().ok_or_else(|| self.file.damaged("has a broken table of postings"))?;
        offsets.sort_unstable();
        offsets.dedup();
        let mut ids = Vec::new();
        for list in self.file.records(&offsets, Framing::Section)? {
            match list.as_chunks() {
                ([count, own @ ..], []) if u32::from_be_bytes(*count) as usize == own.len() => {
                    ids.extend(own.iter().copied().map(u32::from_be_bytes));
                }
                _ => return Err(self.file.damaged("has a broken list of postings")),
            }
        }
        ids.sort_unstable();
        Ok(ids)
    }

    /// The entries of series, whose ids ascend, before [`Self::series`] has parsed them.
    pub fn entries(&self, ids: &[u32]) -> Result<Vec<Bytes>> {
        let offsets: Vec<_> = ids.iter().map(|id| Self::offset_of(*id)).collect();
        self.file.records(&offsets, Framing::Series)
    }

    pub fn offset_of(id: u32) -> u64 {
        u64::from(id) * SERIES_ALIGNMENT
    }

    /// A series, with those of its chunks that reach into `time_ms`.
    pub fn series(&self, id: u32, entry: &[u8], time_ms: &Range<i64>) -> Result<SeriesEntry> {
        let (mut fields, mut labels, mut chunks) = (Fields(entry), Vec::new(), Vec::new());
        let is_symbol = |number: &u64| *number < self.symbol_starts.len() as u64 - 1;
        let mut parse = || {
            for _ in 0..fields.unsigned()? {
                let mut symbol = || Some(fields.unsigned().filter(is_symbol)? as u32);
                labels.push((symbol()?, symbol()?));
            }
            // Each chunk is told by its differences from the one before, which wrap as Go's do.
            let (mut last_ms, mut reference) = (0_i64, 0_u64);
            for position in 0..fields.unsigned()? {
                let first_ms = match position {
                    0 => fields.signed()?,
                    _ => last_ms.wrapping_add_unsigned(fields.unsigned()?),
                };
                last_ms = first_ms.wrapping_add_unsigned(fields.unsigned()?);
                reference = match position {
                    0 => fields.unsigned()?,
                    _ => reference.wrapping_add_signed(fields.signed()?),
                };
                if first_ms < time_ms.end && time_ms.start <= last_ms {
                    let time_ms = first_ms..=last_ms;
                    chunks.push(ChunkPlace { time_ms, reference });
                }
            }
            Some(())
        };
        parse().ok_or_else(|| self.file.damaged(format_args!("has a broken series {id}")))?;
        Ok(SeriesEntry { id, labels, chunks })
    }
}

/// Counts the series that `selector` picks from an index in memory, without checking its checksums.
/// The fuzzer calls it.
pub fn count_series(index: &[u8], selector: &Selector) -> Result<usize> {
    let index = BlockIndex::open(BlockFile {
        name: "index".into(),
        stored: Stored::Unchecked(Bytes::copy_from_slice(index)),
    })?;
    let ids = index.candidates(std::slice::from_ref(selector), &Labels::new())?;
    let mut count = 0;
    for (id, entry) in ids.iter().zip(index.entries(&ids)?) {
        let series = index.series(*id, &entry, &(i64::MIN..i64::MAX))?;
        let value = |name: &str| Some(index.labels(&series).find(|own| own.0 == name)?.1);
        count += usize::from(selector.matches(value));
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    const INDEX: &[u8] = include_bytes!("../../../tests/data/tsdb/index");

    #[test]
    fn no_change_to_an_index_makes_its_reader_panic() {
        let some = Selector::parse(r#"{__name__=~"a|b",host!="1"}"#).expect("it is a selector");
        let all = Selector::default();
        assert_eq!(count_series(INDEX, &all).ok(), Some(9));
        assert_eq!(count_series(INDEX, &some).ok(), Some(4));
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut bytes = INDEX.to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                let end = bytes.len().min(at + random.usize(1..12));
                match random.u8(..8) {
                    0 => drop(bytes.drain(at..end)),
                    1 | 2 => bytes[at..end].fill(0xff),
                    _ => bytes[at] = random.u8(..),
                }
            }
            for selector in [&all, &some] {
                match count_series(&bytes, selector) {
                    Ok(_) => {}
                    Err(Error::Data(_) | Error::Source(_)) => refused += 1,
                    Err(other) => panic!("{other:?}"),
                }
            }
        }
        assert!((10_000..39_000).contains(&refused), "{refused}");
    }
}
