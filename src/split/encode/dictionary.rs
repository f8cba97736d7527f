//! Dictionary encoding: of runs, at a cost per run, and of single values.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::bits;
use super::codec::{Content, RawPage};
use super::value::FlatValue;
use crate::series::NULL;
use crate::series::cells::repeat_tail;
use crate::series::column::ValueOrder;

/// Codes are whole bytes wide, so that zstd can find repeats among them.
fn code_width(entries: usize) -> u32 {
    entries
        .max(2)
        .next_power_of_two()
        .ilog2()
        .next_multiple_of(8)
}

/// Runs of codes into a dictionary.
pub struct CodedRuns<V> {
    pub entries: Vec<V>,
    /// `(code, length)`; the code may be [`NULL`].
    pub runs: Vec<(u32, u32)>,
}

impl<V: FlatValue> CodedRuns<V> {
    /// From runs of a whole column's codes, which `value` looks up. Entries come in order of first
    /// sight, so the codes of a column that changes with each series simply count up.
    pub fn new(runs: impl Iterator<Item = (u32, u32)>, value: impl Fn(u32) -> V) -> Self {
        let (mut local, mut entries) = (HashMap::from_iter([(NULL, NULL)]), Vec::new());
        let mut runs: Vec<(u32, u32)> = bits::joined(runs);
        for run in &mut runs {
            run.0 = *local.entry(run.0).or_insert_with(|| {
                entries.push(value(run.0));
                entries.len() as u32 - 1
            });
        }
        Self { entries, runs }
    }

    /// Appends the codes of `runs`.
    pub fn encode(&self, runs: &[(u32, u32)], page: &mut RawPage) {
        let width = code_width(self.entries.len());
        let rows: usize = runs.iter().map(|run| run.1 as usize).sum();
        // Among mostly short runs, a run's header breaks more matches than it saves bytes.
        let min_run = if rows >= 8 * runs.len() { 8 } else { 64 };
        page.bytes.push(width as u8);
        bits::hybrid(
            runs.iter().copied().filter(|run| run.0 != NULL),
            width,
            min_run,
            &mut page.bytes,
        );
    }

    /// The runs of each page. A page ends with the run that takes it to `least` rows and
    /// `least_runs` runs, or at `most` rows.
    pub fn pages(&self, least: usize, least_runs: usize, most: usize) -> Vec<Vec<(u32, u32)>> {
        let (mut pages, mut page, mut rows) = (Vec::new(), Vec::new(), 0);
        for &(code, mut length) in &self.runs {
            while length > 0 {
                let taken = (length as usize).min(most - rows);
                page.push((code, taken as u32));
                (rows, length) = (rows + taken, length - taken as u32);
                if (rows >= least && page.len() >= least_runs) || rows == most {
                    pages.push(std::mem::take(&mut page));
                    rows = 0;
                }
            }
        }
        pages.extend((rows > 0).then_some(page));
        pages
    }
}

/// A code into a dictionary for each value.
pub struct CodedValues<V> {
    pub entries: Vec<V>,
    pub codes: Vec<u32>,
}

impl<V: FlatValue> CodedValues<V> {
    /// None where there are more than `most` distinct values.
    pub fn new(values: &[V], most: usize) -> Option<Self> {
        let (mut known, mut entries) = (HashTable::<(u32, u32)>::new(), Vec::new());
        let mut codes = vec![0; values.len()];
        let spread = |hash: u32| u64::from(hash) * 0x1_0000_0001;
        // Steps are short enough that a long string is still in the cache when it is compared.
        for (values, codes) in values.chunks(128).zip(codes.chunks_mut(128)) {
            V::prefetch(values);
            codes
                .iter_mut()
                .zip(values)
                .for_each(|(hash, value)| *hash = FixedState::default().hash_one(value) as u32);
            for (code, &value) in codes.iter_mut().zip(values) {
                let hash = *code;
                let found = known.find(spread(hash), |entry| {
                    entry.0 == hash && V::same(entries[entry.1 as usize], value)
                });
                *code = found.map(|entry| entry.1).unwrap_or_else(|| {
                    known.insert_unique(spread(hash), (hash, entries.len() as u32), |entry| {
                        spread(entry.0)
                    });
                    entries.push(value);
                    entries.len() as u32 - 1
                });
            }
            if entries.len() > most {
                return None;
            }
        }
        Some(Self { entries, codes })
    }

    /// Orders the entries if they are numbers. Near values then have near codes, and both compress
    /// better.
    #[must_use]
    pub fn ordered(mut self, kind: ValueOrder) -> Self {
        let keys = self
            .entries
            .iter()
            .zip(0..)
            .map(|(entry, code)| Some((entry.key(kind)?, code)));
        let Some(mut sorted) = keys.collect::<Option<Vec<(u64, u32)>>>() else {
            return self;
        };
        sorted.sort_unstable_by_key(|&(key, code)| u128::from(key) << 32 | u128::from(code));
        let mut ranks = vec![0; sorted.len()];
        sorted
            .iter()
            .zip(0..)
            .for_each(|(entry, rank)| ranks[entry.1 as usize] = rank);
        self.codes
            .iter_mut()
            .for_each(|code| *code = ranks[*code as usize]);
        self.entries = sorted
            .iter()
            .map(|entry| self.entries[entry.1 as usize])
            .collect();
        self
    }

    /// Appends lists of the codes, each so many times over.
    pub fn encode_repeated<'a>(
        &self,
        lists: impl Iterator<Item = (&'a [u32], usize)>,
        page: &mut RawPage,
    ) {
        let (width, mut bytes) = (code_width(self.entries.len()) as usize, Vec::new());
        for (codes, times) in lists {
            let start = bytes.len();
            bytes.extend(
                codes
                    .iter()
                    .flat_map(|code| code.to_le_bytes().into_iter().take(width / 8)),
            );
            repeat_tail(&mut bytes, start, times);
        }
        page.bytes.push(width as u8);
        if !bytes.is_empty() {
            bits::packed(&bytes, width, &mut page.bytes);
        }
    }

    /// Appends some of the codes.
    pub fn encode(&self, codes: &[u32], page: &mut RawPage) {
        let width = code_width(self.entries.len());
        page.content = Content::Integers;
        page.bytes.push(width as u8);
        bits::hybrid_of_values(codes, width as usize / 8, &mut page.bytes);
    }
}

/// The least and greatest of the entries that `codes` name.
pub fn extremes<V: FlatValue>(
    entries: &[V],
    codes: impl ExactSizeIterator<Item = u32>,
    kind: ValueOrder,
) -> Option<(V, V)> {
    let values: Vec<V> = if entries.len() / 8 > codes.len() {
        codes
            .filter_map(|code| entries.get(code as usize))
            .copied()
            .collect()
    } else {
        let mut used = vec![false; entries.len() + 1];
        codes.for_each(|code| used[entries.len().min(code as usize)] = true);
        entries
            .iter()
            .zip(used)
            .filter_map(|(&entry, used)| used.then_some(entry))
            .collect()
    };
    V::extremes(&values, kind)
}
