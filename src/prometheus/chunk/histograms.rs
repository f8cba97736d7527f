//! Chunks of native histograms, which share one layout.
//!
//! ```text
//! count: u16, reset: 2 bits of a byte | layout | (time, count, zero count, sum, buckets)*
//! with start times, it begins         reset: 2 bits, count: 14 bits, start times: u8
//!
//! layout   zero threshold, schema, positive spans, negative spans, custom bounds if it has them
//! ```
//!
//! After the first sample, integers are changes of step, and floats are XOR changes. An integer
//! bucket is stored as its difference from the bucket before it on its side. A stale marker ends
//! after its sum.

use std::sync::Arc;

use super::bits::{BitReader, BitWriter, Changing, Stepping};
use crate::model::{BucketLayout, BucketSpan, Histogram, ResetHint, STALE_BITS};

/// A threshold byte of 1 to 254 stands for a power of two, whose exponent bits are this much more.
const THRESHOLD_BIAS: u64 = 1023 - 244;
/// Custom bounds up to this many thousandths are stored as that number.
const MAX_THOUSANDTHS: f64 = 33_554_430.0;
/// Every row repeats its spans and bounds, so a small chunk could otherwise fill the memory.
const MAX_REPEATED_ITEMS: usize = 1 << 24;

/// Reads a length and so many items, each of which takes a bit or more.
fn read_list<T>(
    bits: &mut BitReader,
    item: impl Fn(&mut BitReader) -> Option<T>,
) -> Option<Vec<T>> {
    let length = bits.unsigned_varbit();
    (length <= bits.bits_left() as u64).then(|| (0..length).map(|_| item(bits)).collect())?
}

fn read_layout(bits: &mut BitReader) -> Option<BucketLayout> {
    let span = |bits: &mut BitReader| {
        Some(BucketSpan {
            length: bits.unsigned_varbit().try_into().ok()?,
            offset: bits.varbit().try_into().ok()?,
        })
    };
    let mut layout = BucketLayout {
        zero_threshold_bits: match bits.take(8) {
            0 => 0,
            255 => bits.take(64),
            exponent => (exponent + THRESHOLD_BIAS) << 52,
        },
        schema: bits.varbit().try_into().ok()?,
        positive_spans: read_list(bits, span)?,
        negative_spans: read_list(bits, span)?,
        custom_bound_bits: Vec::new(),
    };
    if layout.schema == BucketLayout::CUSTOM {
        layout.custom_bound_bits = read_list(bits, |bits| match bits.unsigned_varbit() {
            0 => Some(bits.take(64)),
            thousandths => Some(((thousandths - 1) as f64 / 1000.0).to_bits()),
        })?;
    }
    let (positive, negative) = (layout.positive_len(), layout.negative_len());
    let is_valid =
        positive + negative <= bits.bits_left() && layout.check(positive, negative).is_ok();
    is_valid.then_some(layout)
}

fn write_layout(layout: &BucketLayout, bits: &mut BitWriter) {
    let threshold = layout.zero_threshold_bits;
    match (threshold >> 52).wrapping_sub(THRESHOLD_BIAS) {
        _ if threshold == 0 => bits.put(0, 8),
        exponent @ 1..=254 if threshold << 12 == 0 => bits.put(exponent, 8),
        _ => {
            bits.put(255, 8);
            bits.put(threshold, 64);
        }
    }
    bits.varbit(layout.schema.into());
    for spans in [&layout.positive_spans, &layout.negative_spans] {
        bits.unsigned_varbit(spans.len() as u64);
        for span in spans {
            bits.unsigned_varbit(span.length.into());
            bits.varbit(span.offset.into());
        }
    }
    if layout.schema == BucketLayout::CUSTOM {
        bits.unsigned_varbit(layout.custom_bound_bits.len() as u64);
        for &bound in &layout.custom_bound_bits {
            let thousandths = (f64::from_bits(bound) * 1000.0)
                .round()
                .min(MAX_THOUSANDTHS) as u64;
            if (thousandths as f64 / 1000.0).to_bits() == bound {
                bits.unsigned_varbit(thousandths + 1);
            } else {
                bits.put(0, 1);
                bits.put(bound, 64);
            }
        }
    }
}

/// The count, the zero count and then each bucket, as a chunk follows them from sample to sample.
enum Counters {
    Integers(Vec<Stepping>),
    Floats(Vec<Changing>),
}

impl Counters {
    fn new(is_float: bool, buckets: usize) -> Self {
        match is_float {
            true => Self::Floats(vec![Changing::new(0); 2 + buckets]),
            false => Self::Integers(vec![Stepping::new(0); 2 + buckets]),
        }
    }

    #[inline(always)]
    fn read(&mut self, at: usize, is_first: bool, bits: &mut BitReader) -> u64 {
        match self {
            Self::Integers(all) => {
                match (is_first, at) {
                    (true, 0 | 1) => all[at].value = bits.unsigned_varbit() as i64,
                    (true, _) => all[at].value = bits.varbit(),
                    (false, _) => _ = all[at].advance(bits.varbit()),
                }
                all[at].value as u64
            }
            Self::Floats(all) => {
                match is_first {
                    true => all[at].bits = bits.take(64),
                    false => bits.change(&mut all[at]),
                }
                all[at].bits
            }
        }
    }

    #[inline(always)]
    fn write(&mut self, at: usize, is_first: bool, count: u64, bits: &mut BitWriter) {
        match self {
            Self::Integers(all) if is_first => {
                all[at].value = count as i64;
                match at {
                    0 | 1 => bits.unsigned_varbit(count),
                    _ => bits.varbit(count as i64),
                }
            }
            Self::Integers(all) => bits.varbit(all[at].reach(count as i64)),
            Self::Floats(all) if is_first => {
                all[at].bits = count;
                bits.put(count, 64);
            }
            Self::Floats(all) => bits.change(&mut all[at], count),
        }
    }
}

/// Appends a chunk's samples. `None` if it is damaged.
pub fn decode(
    bits: &mut BitReader,
    is_float: bool,
    has_start_times: bool,
    samples: &mut Vec<(i64, Histogram)>,
) -> Option<()> {
    let (reset, length, start_times) = match (has_start_times, bits.take(16), bits.take(8)) {
        (true, head, start_times) => (head >> 14, head as usize & 0x3fff, start_times as u8),
        (false, length, flags) => (flags >> 6, length as usize, 0),
    };
    if length == 0 {
        return Some(());
    }
    let layout = Arc::new(read_layout(bits)?);
    let spans = layout.positive_spans.len() + layout.negative_spans.len();
    if (spans + layout.custom_bound_bits.len()) * length > MAX_REPEATED_ITEMS {
        return None;
    }
    let positive = layout.positive_len();
    let bucket_count = positive + layout.negative_len();
    let mut counters = Counters::new(is_float, bucket_count);
    let (mut time, mut sum) = (Stepping::new(0), Changing::new(0));
    for number in 0..length {
        let is_first = number == 0;
        match is_first {
            true => time.value = bits.varbit(),
            false => _ = time.advance(bits.varbit()),
        }
        let [count, zero_count] = [0, 1].map(|at| counters.read(at, is_first, bits));
        match is_first {
            true => sum.bits = bits.take(64),
            false => bits.change(&mut sum),
        }
        let is_stale = sum.bits == STALE_BITS;
        let stored = if is_stale && !is_first {
            0
        } else {
            bucket_count
        };
        let mut before = 0_u64;
        let buckets = (0..stored).map(|at| {
            let own = counters.read(2 + at, is_first, bits);
            before = if is_float || at == positive {
                own
            } else {
                before.wrapping_add(own)
            };
            before
        });
        let buckets = buckets.collect();
        bits.skip_start_time(start_times, number);
        bits.is_sound().then_some(())?;
        let reset_hint = match (reset, is_first) {
            (0b11, _) => ResetHint::Gauge,
            (_, false) => ResetHint::NoReset,
            (0b10, true) => ResetHint::Reset,
            // "No reset" speaks of a chunk that may since have been deleted.
            _ => ResetHint::Unknown,
        };
        let (sum_bits, layout) = (sum.bits, layout.clone());
        samples.push((
            time.value,
            match is_stale {
                true => Histogram {
                    is_float,
                    sum_bits,
                    ..Histogram::default()
                },
                false => Histogram {
                    is_float,
                    count,
                    zero_count,
                    sum_bits,
                    buckets,
                    layout,
                    reset_hint,
                },
            },
        ));
    }
    Some(())
}

/// Whether `next` may follow `last` in one chunk. Prometheus takes it on trust that no counter is
/// reset within a chunk, so the counts are compared whatever the hint says.
pub fn continues(last: &Histogram, next: &Histogram) -> bool {
    let is_gauge = |histogram: &Histogram| histogram.reset_hint == ResetHint::Gauge;
    let grew = |(old, new): (&u64, &u64)| match last.is_float {
        true => f64::from_bits(*old) <= f64::from_bits(*new),
        false => old <= new,
    };
    let totals = [
        (&last.count, &next.count),
        (&last.zero_count, &next.zero_count),
    ];
    let mut counts = totals
        .into_iter()
        .chain(last.buckets.iter().zip(&next.buckets));
    (last.is_float, is_gauge(last)) == (next.is_float, is_gauge(next))
        && !(last.is_stale() || next.is_stale())
        && last.layout == next.layout
        && (is_gauge(next) || next.reset_hint != ResetHint::Reset && counts.all(grew))
}

/// Writes 1 to 65,535 samples, each of which [`continues`] the one before.
pub fn encode(samples: &[(i64, Histogram)], bits: &mut BitWriter) {
    let (first_time, first) = &samples[0];
    let reset = match first.reset_hint {
        ResetHint::Gauge => 0b11,
        ResetHint::Reset => 0b10,
        ResetHint::Unknown | ResetHint::NoReset => 0b00,
    };
    bits.put(samples.len() as u64, 16);
    bits.put(reset << 6, 8);
    write_layout(&first.layout, bits);
    let positive = first.layout.positive_len();
    let mut counters = Counters::new(first.is_float, first.buckets.len());
    let (mut time, mut sum) = (Stepping::new(*first_time), Changing::new(first.sum_bits));
    for (number, (own_time, sample)) in samples.iter().enumerate() {
        let is_first = number == 0;
        bits.varbit(if is_first {
            *own_time
        } else {
            time.reach(*own_time)
        });
        counters.write(0, is_first, sample.count, bits);
        counters.write(1, is_first, sample.zero_count, bits);
        match is_first {
            true => bits.put(sample.sum_bits, 64),
            false => bits.change(&mut sum, sample.sum_bits),
        }
        let mut before = 0;
        for (at, &count) in sample.buckets.iter().enumerate() {
            let is_whole = first.is_float || at == positive;
            let stored = if is_whole {
                count
            } else {
                count.wrapping_sub(before)
            };
            counters.write(2 + at, is_first, stored, bits);
            before = count;
        }
    }
}
