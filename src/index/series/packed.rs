//! Some samples of a series as bytes, for the bodies of records.
//!
//! ```text
//! body: part, part, ...
//! part: its length in bytes, the number of samples, their times, their values (8 bytes each),
//!       then its histograms, each with its layout unless that is the one before
//! ```
//!
//! Each time but the first is the step from the one before, so that spilled blocks compress.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::model::{BucketLayout, BucketSpan, Histogram, ResetHint, Series};

/// Appends one part, with the samples of `series`.
pub fn pack(series: &Series, out: &mut Vec<u8>) {
    let (start, times) = (out.len(), &series.timestamps);
    out.extend([0; 8]);
    out.extend((times.len() as u64).to_le_bytes());
    out.extend_from_slice(bytemuck::cast_slice(times));
    let steps = out[start + 16..].as_chunks_mut().0.iter_mut().skip(1);
    for (step, pair) in steps.zip(times.windows(2)) {
        *step = pair[1].wrapping_sub(pair[0]).to_ne_bytes();
    }
    out.extend_from_slice(bytemuck::cast_slice(&series.values));
    pack_histograms(&series.histograms, out);
    let length = (out.len() - start - 8) as u64;
    out[start..][..8].copy_from_slice(&length.to_le_bytes());
}

/// Each part of a body, as a body of its own.
pub fn parts_of(mut body: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = u64::from_le_bytes(*body.first_chunk()?);
        Some(body.split_to(8 + length as usize))
    })
}

/// The samples of all parts, without labels. They are in order unless the parts overlap in time.
pub fn unpack(bodies: &[Bytes]) -> Series {
    let mut parts = Vec::with_capacity(bodies.len());
    for body in bodies {
        let mut rest = &body[..];
        while let Ok(length) = rest.try_get_u64_le() {
            let mut part;
            (part, rest) = rest.split_at(length as usize);
            let count = part.get_u64_le() as usize;
            let first = (count > 0).then(|| { part }.get_i64_ne());
            parts.push((first, count, part));
        }
    }
    parts.sort_unstable_by_key(|part| part.0);
    let mut series = Series::default();
    let total = parts.iter().map(|part| part.1).sum();
    series.timestamps.reserve_exact(total);
    series.values.reserve_exact(total);
    for (_, count, part) in parts {
        let (steps, values) = part.as_chunks().0.split_at(count);
        let mut time = 0_i64;
        series.timestamps.extend(steps.iter().map(|step| {
            time = time.wrapping_add(i64::from_ne_bytes(*step));
            time
        }));
        (series.values).extend(values[..count].iter().map(|bits| f64::from_ne_bytes(*bits)));
        unpack_histograms(&part[16 * count..], &mut series.histograms);
    }
    series
}

fn pack_histograms(histograms: &[(i64, Histogram)], out: &mut Vec<u8>) {
    let mut list = |words: &[u64]| {
        out.extend((words.len() as u64).to_ne_bytes());
        out.extend_from_slice(bytemuck::cast_slice(words));
    };
    let mut last = None;
    for (time, own) in histograms {
        let layout = &own.layout;
        let is_new = last.replace(layout) != Some(layout);
        let (is_float, hint) = (own.is_float.into(), own.reset_hint as u64);
        list(&[
            *time as u64,
            is_float,
            own.count,
            own.zero_count,
            own.sum_bits,
            hint,
            is_new.into(),
        ]);
        list(&own.buckets);
        if is_new {
            list(&[layout.schema as u64, layout.zero_threshold_bits]);
            for spans in [&layout.positive_spans, &layout.negative_spans] {
                let word = |span: &BucketSpan| (span.offset as u64) << 32 | u64::from(span.length);
                list(&spans.iter().map(word).collect::<Vec<_>>());
            }
            list(&layout.custom_bound_bits);
        }
    }
}

fn unpack_histograms(mut bytes: &[u8], histograms: &mut Vec<(i64, Histogram)>) {
    let mut list = || -> Vec<u64> {
        let length = bytes.try_get_u64_ne().unwrap_or(0);
        (0..length).map(|_| bytes.get_u64_ne()).collect()
    };
    let mut layout = None;
    while let [time, is_float, count, zero_count, sum_bits, hint, is_new] = list()[..] {
        let buckets = list();
        if is_new == 1 {
            let span = |word: u64| BucketSpan {
                offset: (word >> 32) as i32,
                length: word as u32,
            };
            let head = list();
            layout = Some(Arc::new(BucketLayout {
                schema: head[0] as i32,
                zero_threshold_bits: head[1],
                positive_spans: list().into_iter().map(span).collect(),
                negative_spans: list().into_iter().map(span).collect(),
                custom_bound_bits: list(),
            }));
        }
        let histogram = Histogram {
            is_float: is_float == 1,
            count,
            zero_count,
            sum_bits,
            buckets,
            layout: layout.clone().unwrap_or_default(),
            reset_hint: ResetHint::of_code(hint as i32).unwrap_or_default(),
        };
        histograms.push((time as i64, histogram));
    }
}
