//! Dictionary encoding: of runs, at a cost per run, and of single values.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use multiversion::multiversion;
use rayon::prelude::*;

use super::bits;
use super::raw::{Content, RawPage};
use super::value::FlatValue;
use crate::series::bytes::repeat_tail;
use crate::series::column::ValueOrder;
use crate::series::slots::{CACHED_VALUES, STEP_VALUES, Slots};
use crate::series::{Coded, NULL};
use crate::sort::{Sorted, order_of};
use crate::{Job, Result};

/// Each thread finds the entries again, which pays only over this many values.
const PART_VALUES: usize = 1 << 18;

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
    /// Of a column that is constant in a series; `value` looks up a row. Entries come in order of first
    /// sight, so the codes of a column that changes with each series simply count up.
    pub fn new(rows: &Sorted, coded: &Coded, value: impl Fn(u32) -> V) -> Self {
        let (mut runs, mut entries) = (rows.coded_runs(&coded.codes), Vec::new());
        // A few rows of a large input are not worth a table of all its codes.
        let is_dense = coded.rows.len() <= 8 * runs.len();
        let mut table = vec![NULL; if is_dense { coded.rows.len() } else { 0 }];
        let mut sparse = HashMap::default();
        for run in runs.iter_mut().filter(|run| run.0 != NULL) {
            let local = match is_dense {
                true => &mut table[run.0 as usize],
                false => sparse.entry(run.0).or_insert(NULL),
            };
            if *local == NULL {
                *local = entries.len() as u32;
                entries.push(value(coded.rows[run.0 as usize]));
            }
            run.0 = *local;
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

/// Distinct values, in order of first sight.
#[derive(Default)]
struct Entries<V> {
    values: Vec<V>,
    slots: Slots,
}

impl<V: FlatValue> Entries<V> {
    /// Sets the code of each of `values`. False once there are more than `most` entries.
    fn code(&mut self, values: &[V], codes: &mut [u32], most: usize) -> bool {
        let (slots, entries) = (&mut self.slots, &mut self.values);
        slots.reserve(most.min(values.len() / 16).min(CACHED_VALUES));
        let mut hashes = [0; STEP_VALUES];
        for (step, codes) in codes.chunks_mut(STEP_VALUES).enumerate() {
            let values = &values[step * STEP_VALUES..];
            slots.reserve(entries.len() + STEP_VALUES);
            for (at, (hash, value)) in hashes.iter_mut().zip(values).enumerate() {
                V::prefetch(values, at);
                *hash = (FixedState::default().hash_one(value) >> 16) as u32;
                slots.prefetch(*hash);
            }
            for ((code, &value), &hash) in codes.iter_mut().zip(values).zip(&hashes) {
                let next = entries.len() as u32;
                *code = slots.find_or_add(hash, next, |code| entries[code as usize].same(value));
                if *code == next {
                    entries.push(value);
                }
            }
            if entries.len() > most {
                return false;
            }
        }
        true
    }
}

/// Replaces each code by what `new` has for it.
fn recode(codes: &mut [u32], new: &[u32]) {
    (codes.par_chunks_mut(PART_VALUES / 2))
        .for_each(|codes| (codes.iter_mut()).for_each(|code| *code = new[*code as usize]));
}

/// A code into a dictionary for each value.
pub struct CodedValues<V> {
    pub entries: Vec<V>,
    pub codes: Vec<u32>,
    /// Whether the entries ascend.
    is_ordered: bool,
}

impl<V: FlatValue> CodedValues<V> {
    /// None where there are more than `most` distinct values. Entries come in order of first sight.
    pub fn new(values: &[V], most: usize) -> Option<Self> {
        let part_values = (values.len().div_ceil(rayon::current_num_threads())).max(PART_VALUES);
        let mut codes = vec![0; values.len()];
        let parts = (values.par_chunks(part_values)).zip(codes.par_chunks_mut(part_values));
        let parts = parts.map(|(values, codes)| {
            let mut own = Entries::default();
            own.code(values, codes, most).then_some((own, codes))
        });
        let mut parts = parts.collect::<Option<Vec<_>>>()?.into_iter();
        let mut all = parts.next().unwrap_or_default().0;
        let later = parts.map(|(own, codes)| {
            let mut joined = vec![0; own.values.len()];
            (all.code(&own.values, &mut joined, most)).then_some((joined, codes))
        });
        (later.collect::<Option<Vec<_>>>()?.into_par_iter())
            .for_each(|(joined, codes)| recode(codes, &joined));
        Some(Self {
            entries: all.values,
            codes,
            is_ordered: false,
        })
    }

    /// Orders the entries if they are numbers. Near values then have near codes, and both compress
    /// better.
    pub fn ordered(mut self, kind: ValueOrder, job: &Job) -> Result<Self> {
        let keys = self.entries.iter().map(|entry| entry.key(kind));
        let Some(keys) = keys.collect::<Option<Vec<u64>>>() else {
            return Ok(self);
        };
        let sorted = order_of(&keys, job)?;
        let mut ranks = vec![0; sorted.len()];
        sorted
            .iter()
            .zip(0..)
            .for_each(|(code, rank)| ranks[*code as usize] = rank);
        recode(&mut self.codes, &ranks);
        self.entries = sorted
            .iter()
            .map(|code| self.entries[*code as usize])
            .collect();
        self.is_ordered = true;
        Ok(self)
    }

    /// The least and the greatest value among some of the codes.
    pub fn extremes(&self, codes: &[u32], kind: ValueOrder) -> Option<(V, V)> {
        if !self.is_ordered {
            return extremes(&self.entries, codes.iter().copied(), kind);
        }
        let entry = |code: u32| self.entries.get(code as usize).copied();
        let (least, greatest) = code_extremes(codes);
        entry(least).zip(entry(greatest))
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

#[multiversion(targets("x86_64+avx2"))]
fn code_extremes(codes: &[u32]) -> (u32, u32) {
    let (mut least, mut greatest) = (u32::MAX, 0);
    for &code in codes {
        (least, greatest) = (least.min(code), greatest.max(code));
    }
    (least, greatest)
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
