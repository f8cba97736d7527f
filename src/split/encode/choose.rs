//! Chooses a column chunk's encoding by measuring samples of it. Equal rows give equal choices.

use std::ops::Range;

use foldhash::HashSet;

use super::codec::{Compressor, Raw};
use super::dense::Dense;
use super::dictionary::Indexed;
use super::value::Value;
use crate::Result;
use crate::series::column::Kind;
use crate::split::{Effort, Encoding, WriteOptions};

/// A reader must load a whole dictionary for any one row.
const MAX_DICTIONARY_BYTES: usize = 64 << 20;

/// About 3 ms of compression.
const MAX_MEASURED_BYTES: usize = 1 << 20;

/// A chosen encoding.
pub enum Choice<V> {
    Dictionary(Indexed<V>),
    Values {
        encoding: Encoding,
        compressor: Compressor,
        /// Whether the values repeat from so far back that only large pages would see it.
        wants_large_pages: bool,
    },
}

/// A few evenly spread stretches of `len` values. Stretches, because single values hide runs and repeats.
fn stretches(len: usize, effort: Effort) -> Vec<Range<usize>> {
    let total = match effort {
        Effort::Default => (len / 32).max((len / 8).min(8192)).max(1024).min(len),
        Effort::Smallest => len,
    };
    let count = match effort {
        Effort::Default => (total / 2048).clamp(1, 4),
        Effort::Smallest => total.div_ceil(1 << 20).max(1),
    };
    let starts = (0..count).map(|number| number * len / count + (len - total) / count / 2);
    starts.map(|start| start..start + total / count).collect()
}

/// Trial pages, and how many times as much they stand for.
pub struct Sample {
    pub pages: Vec<Raw>,
    scale: f64,
}

impl Sample {
    fn new(len: usize, effort: Effort, encode: impl Fn(Range<usize>, &mut Raw)) -> Self {
        let stretches = stretches(len, effort);
        let scale = len as f64 / stretches.iter().map(Range::len).sum::<usize>().max(1) as f64;
        let pages = stretches.into_iter().map(|stretch| {
            let mut page = Raw::default();
            encode(stretch, &mut page);
            page
        });
        Self {
            pages: pages.collect(),
            scale,
        }
    }

    pub fn of_values<V: Value>(
        values: &[V],
        encoding: Encoding,
        kind: Kind,
        effort: Effort,
    ) -> Self {
        Self::new(values.len(), effort, |stretch, page| {
            V::encode(&values[stretch], encoding, kind, page)
        })
    }

    fn of_codes<V: Value>(indexed: &Indexed<V>, effort: Effort) -> Self {
        Self::new(indexed.runs.len(), effort, |stretch, page| {
            indexed.encode_codes(&indexed.runs[stretch], page)
        })
    }

    fn estimate(&self, compressor: Compressor) -> Result<f64> {
        Ok(compressor.measure(&self.pages)? as f64 * self.scale)
    }
}

pub fn choose<V: Value>(
    dense: &Dense<V>,
    kind: Kind,
    fixed: Option<Encoding>,
    page_rows: usize,
    options: &WriteOptions,
) -> Result<Choice<V>> {
    let (values, usual, effort) = (
        &dense.values[..],
        Compressor::usual(options),
        options.effort,
    );
    let whole = |most| Indexed::new(dense.runs(), |value| value, kind, most);
    if fixed == Some(Encoding::Dictionary)
        && let Some(indexed) = whole(usize::MAX)
    {
        return Ok(Choice::Dictionary(indexed));
    }
    let mut best: Option<(f64, Encoding, Sample)> = None;
    let candidates = if values.is_empty() {
        &[]
    } else {
        V::candidates(kind)
    };
    for &encoding in fixed.as_ref().map_or(candidates, std::slice::from_ref) {
        let sample = Sample::of_values(values, encoding, kind, effort);
        let bytes = sample.estimate(usual)?;
        // Earlier candidates are faster to compress, so a later one has to win clearly.
        if best.as_ref().is_none_or(|best| bytes < 0.98 * best.0) {
            best = Some((bytes, encoding, sample));
        }
    }
    let Some((bytes, encoding, sample)) = best else {
        return Ok(Choice::Values {
            encoding: Encoding::Plain,
            compressor: usual,
            wants_large_pages: true,
        });
    };
    if fixed.is_none()
        && dictionary_may_win(values, kind, bytes, options)?
        && let Some(indexed) = whole(values.len() * 3 / 4)
        && V::extra_bytes(&indexed.dictionary) <= MAX_DICTIONARY_BYTES
    {
        let (entries, codes) = dictionary_bytes(&indexed, kind, options)?;
        // A whole page finds more repeats than a stretch of it. Where that is cheap, it is measured.
        let is_small = 8 * values.len() + V::extra_bytes(values) <= MAX_MEASURED_BYTES;
        let rival = match entries + codes {
            estimate if estimate * 2.0 < bytes || estimate > bytes => bytes,
            _ if is_small => {
                Sample::of_values(values, encoding, kind, Effort::Smallest).estimate(usual)?
            }
            _ => 0.9 * bytes,
        };
        if entries + codes < rival {
            return Ok(Choice::Dictionary(indexed));
        }
    }
    let wants_large_pages =
        bytes > values.len() as f64 / 16.0 && repeats_from_afar(values, page_rows);
    // The search for long matches alone forgets too soon for large pages.
    let compressor = Compressor::tuned(
        options,
        if wants_large_pages {
            &[]
        } else {
            &sample.pages
        },
    )?;
    Ok(Choice::Values {
        encoding,
        compressor,
        wants_large_pages,
    })
}

/// The estimated bytes of a dictionary's entries, and of its codes.
fn dictionary_bytes<V: Value>(
    indexed: &Indexed<V>,
    kind: Kind,
    options: &WriteOptions,
) -> Result<(f64, f64)> {
    let usual = Compressor::usual(options);
    let entries = Sample::of_values(&indexed.dictionary, Encoding::Plain, kind, options.effort)
        .estimate(usual)?;
    Ok((
        entries,
        Sample::of_codes(indexed, options.effort).estimate(usual)?,
    ))
}

/// Whether building the whole dictionary is worth its time, judged by a sample's dictionary.
fn dictionary_may_win<V: Value>(
    values: &[V],
    kind: Kind,
    best_bytes: f64,
    options: &WriteOptions,
) -> Result<bool> {
    let stretches = stretches(values.len(), options.effort);
    let sampled: usize = stretches.iter().map(Range::len).sum();
    let runs = stretches
        .into_iter()
        .flat_map(|stretch| &values[stretch])
        .map(|&value| (Some(value), 1));
    let Some(indexed) = Indexed::new(runs, |value| value, kind, sampled * 9 / 10) else {
        return Ok(false);
    };
    let (entries, codes) = dictionary_bytes(&indexed, kind, options)?;
    // Entries grow more slowly than rows; the square root lies between not at all and in step.
    let scale = values.len() as f64 / sampled as f64;
    Ok(codes * scale + entries * scale.sqrt() < best_bytes)
}

/// Whether most short sequences of one page also stand in the page before, as the times of one
/// scrape target do in each of its metrics.
fn repeats_from_afar<V: Value>(values: &[V], page_rows: usize) -> bool {
    const PROBES: usize = 64;
    const LENGTH: usize = 4;
    let page = page_rows.min(values.len() / 2);
    if values.len() <= page_rows || page < PROBES * LENGTH {
        return false;
    }
    let (before, after) = values[values.len() / 2 - page..][..2 * page].split_at(page);
    let probes = after
        .chunks_exact(page / PROBES)
        .map(|stretch| &stretch[..LENGTH]);
    let mut probes: HashSet<&[V]> = probes
        .filter(|probe| probe.windows(2).all(|pair| pair[0] != pair[1]))
        .collect();
    let (count, firsts) = (
        probes.len(),
        probes.iter().map(|probe| probe[0]).collect::<HashSet<V>>(),
    );
    for sequence in before
        .windows(LENGTH)
        .filter(|sequence| firsts.contains(&sequence[0]))
    {
        probes.remove(sequence);
    }
    count >= PROBES / 2 && probes.len() * 2 < count
}
