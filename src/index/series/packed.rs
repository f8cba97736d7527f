//! Some samples of a series as bytes, for the bodies of records.
//!
//! ```text
//! body: part, part, ...
//! part: its length in bytes, the number of samples, their times, their values (8 bytes each)
//! ```
//!
//! Each time but the first is the step from the one before, so that spilled blocks compress.

use bytes::{Buf, Bytes};

use crate::model::Series;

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
    let length = (out.len() - start - 8) as u64;
    out[start..][..8].copy_from_slice(&length.to_le_bytes());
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
    }
    series
}
