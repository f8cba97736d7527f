//! Dictionary encoding, at a cost per run.

use std::hash::Hash;

use foldhash::HashMap;

use super::bits;
use super::codec::Raw;
use super::value::Value;
use crate::series::NULL;
use crate::series::column::Kind;

/// Runs of codes into a dictionary that is sorted by value.
pub struct Indexed<V> {
    pub dictionary: Vec<V>,
    /// `(code, length)`; the code may be [`NULL`].
    pub runs: Vec<(u32, u32)>,
}

impl<V: Value> Indexed<V> {
    /// From runs of keys, which `value` looks up. None where there are more than `most` of them.
    pub fn new<K: Copy + Eq + Hash>(
        runs: impl Iterator<Item = (Option<K>, u32)>,
        value: impl Fn(K) -> V,
        kind: Kind,
        most: usize,
    ) -> Option<Self> {
        let (mut codes, mut entries, mut coded) = (HashMap::default(), Vec::new(), Vec::new());
        for (key, length) in bits::joined(runs) {
            let code = key.map_or(NULL, |key| {
                *codes.entry(key).or_insert_with(|| {
                    entries.push((value(key), entries.len() as u32));
                    entries.len() as u32 - 1
                })
            });
            if entries.len() > most {
                return None;
            }
            coded.push((code, length));
        }
        entries.sort_unstable_by(|a, b| a.0.order(b.0, kind).then(a.1.cmp(&b.1)));
        let mut ranks = vec![0; entries.len()];
        entries
            .iter()
            .zip(0..)
            .for_each(|(entry, rank)| ranks[entry.1 as usize] = rank);
        coded
            .iter_mut()
            .filter(|run| run.0 != NULL)
            .for_each(|run| run.0 = ranks[run.0 as usize]);
        Some(Self {
            dictionary: entries.into_iter().map(|entry| entry.0).collect(),
            runs: coded,
        })
    }

    /// Appends the codes of `runs`. Their width is whole bytes, so that zstd can find repeats among them.
    pub fn encode_codes(&self, runs: &[(u32, u32)], page: &mut Raw) {
        let width = self
            .dictionary
            .len()
            .max(2)
            .next_power_of_two()
            .ilog2()
            .next_multiple_of(8);
        let rows: usize = runs.iter().map(|run| run.1 as usize).sum();
        // Among mostly short runs, a run's header breaks more matches than it saves bytes.
        let min_run = if rows >= 8 * runs.len() { 8 } else { 64 };
        page.bytes.push(width as u8);
        bits::hybrid(
            bits::joined(runs.iter().copied().filter(|run| run.0 != NULL)),
            width,
            min_run,
            &mut page.bytes,
        );
    }

    /// The runs of each page. A page ends with the run that takes it to `least` rows, or at `most`.
    pub fn pages(&self, least: usize, most: usize) -> Vec<Vec<(u32, u32)>> {
        let (mut pages, mut page, mut rows) = (Vec::new(), Vec::new(), 0);
        for &(code, mut length) in &self.runs {
            while length > 0 {
                let taken = (length as usize).min(most - rows);
                page.push((code, taken as u32));
                (rows, length) = (rows + taken, length - taken as u32);
                if rows >= least.min(most) {
                    pages.push(std::mem::take(&mut page));
                    rows = 0;
                }
            }
        }
        pages.extend((rows > 0).then_some(page));
        pages
    }
}
