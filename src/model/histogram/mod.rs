//! Prometheus's native histograms: one sample that holds a whole distribution.

mod column;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use column::{HistogramColumn, histogram_column, histogram_field, is_histogram_field};
use xxhash_rust::xxh3::Xxh3Default;

/// The NaN with which Prometheus marks the end of a series.
pub const STALE_BITS: u64 = 0x7ff0_0000_0000_0002;

/// What a histogram says of the one before it. The numbers are those of remote write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResetHint {
    /// Only the counts can tell.
    #[default]
    Unknown = 0,
    /// The counts started again from zero.
    Reset = 1,
    /// The counts went on.
    NoReset = 2,
    /// The counts may fall at any time.
    Gauge = 3,
}

impl ResetHint {
    /// The hint that has this number.
    pub fn of_code(code: i32) -> Result<Self, String> {
        let all = [Self::Unknown, Self::Reset, Self::NoReset, Self::Gauge];
        let found = all.into_iter().find(|hint| *hint as i32 == code);
        found.ok_or_else(|| format!("the reset hint {code} is none of 0 to 3"))
    }
}

/// Buckets with consecutive indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BucketSpan {
    /// The first bucket's index, or in later spans the gap since the span before.
    pub offset: i32,
    /// How many buckets there are.
    pub length: u32,
}

/// Which buckets a histogram has. Neighbouring samples of a series mostly share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BucketLayout {
    /// Bucket `i` ends at `2^(i / 2^schema)`, or with [`Self::CUSTOM`] at custom bound `i`.
    pub schema: i32,
    /// The bits of the greatest magnitude that counts as zero.
    pub zero_threshold_bits: u64,
    /// The buckets above zero.
    pub positive_spans: Vec<BucketSpan>,
    /// The buckets below zero, by magnitude.
    pub negative_spans: Vec<BucketSpan>,
    /// The bits of each custom bound. One more bucket reaches to infinity.
    pub custom_bound_bits: Vec<u64>,
}

fn indexes(spans: &[BucketSpan]) -> impl Iterator<Item = i64> {
    let mut next = 0;
    spans.iter().flat_map(move |span| {
        let first = next + i64::from(span.offset);
        next = first + i64::from(span.length);
        first..next
    })
}

fn length(spans: &[BucketSpan]) -> usize {
    spans.iter().map(|span| span.length as usize).sum()
}

impl BucketLayout {
    /// The schema of histograms with custom bounds.
    pub const CUSTOM: i32 = -53;

    /// How many buckets lie above zero.
    pub fn positive_len(&self) -> usize {
        length(&self.positive_spans)
    }

    /// How many buckets lie below zero.
    pub fn negative_len(&self) -> usize {
        length(&self.negative_spans)
    }

    /// The lower and upper bound of each bucket, in the order of [`Histogram::buckets`].
    pub fn bounds(&self) -> impl Iterator<Item = (f64, f64)> {
        let edge = |index: i64| match (self.schema, usize::try_from(index)) {
            (Self::CUSTOM, Err(_)) => f64::NEG_INFINITY,
            (Self::CUSTOM, Ok(at)) => {
                (self.custom_bound_bits.get(at)).map_or(f64::INFINITY, |bits| f64::from_bits(*bits))
            }
            (schema, _) => match index as f64 * (-f64::from(schema)).exp2() {
                // The last finite bucket. The next one counts infinite observations.
                1024.0 => f64::MAX,
                exponent => exponent.exp2(),
            },
        };
        let positive = indexes(&self.positive_spans).map(move |at| (edge(at - 1), edge(at)));
        positive.chain(indexes(&self.negative_spans).map(move |at| (-edge(at), -edge(at - 1))))
    }

    /// Says what keeps this from being the layout of so many buckets on each side.
    pub fn check(&self, positive: usize, negative: usize) -> Result<(), String> {
        // Prometheus uses -4 to 8, and reserves the rest for finer and coarser buckets.
        if !matches!(self.schema, -9..=52 | Self::CUSTOM) {
            return Err(format!("the schema {} is unknown", self.schema));
        }
        for (side, spans, given) in [
            ("positive", &self.positive_spans, positive),
            ("negative", &self.negative_spans, negative),
        ] {
            if length(spans) != given {
                let needed = length(spans);
                return Err(format!(
                    "{side} spans of {needed} buckets have {given} counts"
                ));
            }
            if spans.iter().skip(1).any(|span| span.offset < 0) {
                return Err(format!("the {side} spans overlap"));
            }
        }
        let bounds = self.custom_bound_bits.len() as i64;
        let lacks_bound = |index| !(0..=bounds).contains(&index);
        match self.schema {
            Self::CUSTOM if negative > 0 || indexes(&self.positive_spans).any(lacks_bound) => {
                Err(format!("a bucket lies outside the {bounds} custom bounds"))
            }
            Self::CUSTOM => Ok(()),
            schema if bounds > 0 => Err(format!("the schema {schema} takes no custom bounds")),
            _ => Ok(()),
        }
    }
}

/// One sample. Floats are held as their bits, so that equal means identical.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Histogram {
    /// Whether the counts are the bits of floats, and no integers.
    pub is_float: bool,
    /// The number of observations.
    pub count: u64,
    /// The number of those within the zero threshold.
    pub zero_count: u64,
    /// The bits of the sum of the observations.
    pub sum_bits: u64,
    /// Each bucket's own count: one for every bucket of the positive spans, then of the negative.
    pub buckets: Vec<u64>,
    /// Which buckets those are.
    pub layout: Arc<BucketLayout>,
    /// Whether the counts were reset since the sample before.
    pub reset_hint: ResetHint,
}

impl Histogram {
    /// Whether it marks the end of its series.
    pub fn is_stale(&self) -> bool {
        self.sum_bits == STALE_BITS
    }

    /// One of its counts as a number.
    pub fn number(&self, count: u64) -> f64 {
        match self.is_float {
            true => f64::from_bits(count),
            false => count as f64,
        }
    }

    /// The counts of the buckets above zero, and of those below.
    pub fn sides(&self) -> (&[u64], &[u64]) {
        (self.buckets).split_at(self.layout.positive_len().min(self.buckets.len()))
    }

    /// A hash of what was observed. It leaves out the reset hint and empty buckets, which
    /// Prometheus changes as it cuts and widens chunks, so that one sample always has one digest.
    pub fn digest(&self) -> u64 {
        if self.is_stale() {
            return STALE_BITS;
        }
        let (mut hasher, layout) = (Xxh3Default::new(), &*self.layout);
        (self.is_float, self.count, self.zero_count, self.sum_bits).hash(&mut hasher);
        (layout.schema, layout.zero_threshold_bits).hash(&mut hasher);
        layout.custom_bound_bits.hash(&mut hasher);
        let (positive, negative) = self.sides();
        for (is_positive, spans, counts) in [
            (true, &layout.positive_spans, positive),
            (false, &layout.negative_spans, negative),
        ] {
            let filled = indexes(spans).zip(counts).filter(|(_, count)| **count != 0);
            filled.for_each(|bucket| (is_positive, bucket).hash(&mut hasher));
        }
        hasher.finish()
    }

    /// About how much memory it takes, apart from its layout.
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.buckets[..])
    }
}
