//! Measures what an encoding would take, on samples of a column chunk.

use std::cell::OnceCell;
use std::ops::Range;

use super::codec::{Compressor, USUAL_LEVEL};
use super::column::ColumnEncoder;
use super::raw::{Content, RawPage};
use super::value::FlatValue;
use crate::Result;
use crate::series::column::ValueOrder;
use crate::split::Encoding;

const MAX_SAMPLE_BYTES: usize = 1 << 19;
/// Two compressors differ by this much on a page of next to nothing.
const CHANCE_BYTES: usize = 32;
/// This many numbers take about a millisecond to measure.
pub const LONG_STRETCH: usize = 1 << 17;

/// How much of a chunk a trial measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// A few evenly spread stretches. Stretches, because single values hide runs and repeats.
    Stretches,
    /// One long stretch, which also shows what repeats from series to series.
    LongStretch,
    /// That stretch, and its first half. Where values repeat from afar, each further one costs about
    /// what one of the second half does.
    Growth,
    Whole,
}

impl Extent {
    pub fn of(self, len: usize, value_bytes: usize) -> Vec<Range<usize>> {
        let (total, count) = match self {
            Self::Stretches => {
                let affordable = (MAX_SAMPLE_BYTES / value_bytes).max(16);
                let total = (len / 64).max((len / 8).min(8192)).max(1024);
                let total = total.min(affordable).min(len);
                (total, (total / 2048).max(len / 32_768).clamp(1, 4))
            }
            Self::LongStretch | Self::Growth => (len.min(LONG_STRETCH), 1),
            Self::Whole => (len, len.div_ceil(1 << 20).max(1)),
        };
        let starts = (0..count).map(|number| number * len / count + (len - total) / count / 2);
        starts.map(|start| start..start + total / count).collect()
    }
}

/// About how many bytes a value takes.
pub fn value_bytes<V: FlatValue>(values: &[V]) -> usize {
    let some: Vec<V> = (values.iter().copied().step_by(values.len() / 256 + 1)).collect();
    8 + V::string_bytes(&some) / some.len().max(1)
}

/// Trial pages, and how many times as much they stand for.
pub struct EncodingTrial {
    pub pages: Vec<RawPage>,
    scale: f64,
    /// For [`Extent::Growth`], the first half of the only page, and what it takes.
    half: Option<(RawPage, OnceCell<f64>)>,
    /// What the pages take under [`Compressor::for_trials`], once that is known.
    measured: OnceCell<usize>,
}

impl EncodingTrial {
    pub fn new(
        len: usize,
        value_bytes: usize,
        extent: Extent,
        encode: impl Fn(Range<usize>, &mut RawPage),
    ) -> Self {
        let stretches = extent.of(len, value_bytes);
        let scale = len as f64 / stretches.iter().map(Range::len).sum::<usize>().max(1) as f64;
        let page = |stretch| {
            let mut page = RawPage::default();
            encode(stretch, &mut page);
            page
        };
        let half = stretches
            .first()
            .filter(|_| extent == Extent::Growth && scale > 1.0);
        Self {
            half: half.map(|whole| {
                (
                    page(whole.start..whole.start + whole.len() / 2),
                    OnceCell::new(),
                )
            }),
            pages: stretches.into_iter().map(page).collect(),
            scale,
            measured: OnceCell::new(),
        }
    }

    pub fn of_values<V: FlatValue>(
        values: &[V],
        encoding: Encoding,
        kind: ValueOrder,
        extent: Extent,
    ) -> Self {
        Self::new(
            values.len(),
            value_bytes(values),
            extent,
            |stretch, page| V::encode(&values[stretch], encoding, kind, page),
        )
    }

    /// What the pages take, or some number above `most`.
    fn measure(&self, most: usize, encoder: &ColumnEncoder) -> Result<usize> {
        if let Some(bytes) = self.measured.get() {
            return Ok(*bytes);
        }
        let bytes =
            Compressor::for_trials(encoder.options).measure(&self.pages, most, encoder.job)?;
        Ok(if bytes <= most {
            *self.measured.get_or_init(|| bytes)
        } else {
            bytes
        })
    }

    /// What the whole chunk would take.
    pub fn estimate(&self, encoder: &ColumnEncoder) -> Result<f64> {
        self.estimate_within(f64::INFINITY, encoder)
    }

    /// The same, or infinity as soon as it is seen to be above `most`. Pages that compress badly are
    /// the slowest to measure.
    pub fn estimate_within(&self, most: f64, encoder: &ColumnEncoder) -> Result<f64> {
        let most = if self.half.is_some() {
            most
        } else {
            most / self.scale
        } as usize;
        let bytes = match self.measure(most, encoder)? {
            bytes if bytes > most => return Ok(f64::INFINITY),
            bytes => bytes as f64,
        };
        Ok(match self.measure_half(encoder)? {
            Some(half) => bytes + 2.0 * (bytes - half).max(0.0) * (self.scale - 1.0),
            None => bytes * self.scale,
        })
    }

    /// What the whole chunk would take in pages of the usual size, each of which stores anew what
    /// repeats from afar.
    pub fn estimate_in_usual_pages(&self, encoder: &ColumnEncoder) -> Result<f64> {
        match self.measure_half(encoder)? {
            Some(half) => Ok(2.0 * half * self.scale),
            None => self.estimate(encoder),
        }
    }

    fn measure_half(&self, encoder: &ColumnEncoder) -> Result<Option<f64>> {
        let Some((half, measured)) = &self.half else {
            return Ok(None);
        };
        if measured.get().is_none() {
            let compressor = Compressor::for_trials(encoder.options);
            let bytes = compressor.measure(std::slice::from_ref(half), usize::MAX, encoder.job)?;
            measured.get_or_init(|| bytes as f64);
        }
        Ok(measured.get().copied())
    }

    /// What to compress the chunk's pages with: the fast search, if it does about as well here.
    pub fn compressor(&self, encoder: &ColumnEncoder) -> Result<Compressor> {
        let usual = Compressor::untried(encoder.options);
        let (Compressor::ZstdFast, Some(page)) =
            (Compressor::fast(encoder.options), self.pages.first())
        else {
            return Ok(usual);
        };
        let (mut best, mut bytes) = (usual, self.measure(usize::MAX, encoder)?);
        let clearly_less =
            |bytes: usize| (bytes * 99 / 100).saturating_sub(CHANCE_BYTES * self.pages.len());
        let is_by_value = page.matched_width().is_some();
        // Floats can share their middle bytes, which only zstd's search sees.
        if is_by_value && page.content == Content::Floats {
            let (searching, most) = (Compressor::Zstd(USUAL_LEVEL), clearly_less(bytes));
            let own = searching.measure(&self.pages, most, encoder.job)?;
            if own <= most {
                (best, bytes) = (searching, own);
            }
        }
        let raw_bytes: usize = self.pages.iter().map(|page| page.bytes.len()).sum();
        let most = match page.content {
            // Among long matches the fast search saves no time, and a tie says little of the rest.
            _ if is_by_value && bytes * 6 < raw_bytes => clearly_less(bytes),
            // A whole page of text has more chance matches than a sample shows.
            Content::Other => bytes * 100 / 97,
            _ => bytes * 100 / 99,
        };
        let is_enough = Compressor::ZstdFast.measure(&self.pages, most, encoder.job)? <= most;
        Ok(if is_enough {
            Compressor::ZstdFast
        } else {
            best
        })
    }
}
