//! A series that is too long to hold, handed out in slices of time.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::packed::{parts_of, unpack};
use super::runs::{Merge, new_spool};
use crate::core::time::TimeUnit;
use crate::model::{Series, join};
use crate::storage::Spool;
use crate::{Job, Result};

/// A series whose packed samples take more is long, and its slices have about this size.
pub const SLICE_BYTES: usize = 16 << 20;

/// The parts of a series come in no set order, so they wait in a temporary file.
pub struct LongSeries {
    pub key: Bytes,
    spool: Arc<Spool>,
    /// Each with its first time, the earliest last.
    parts: Vec<(i64, Range<u64>)>,
    /// Samples that have been read, but among which those of other parts may yet fall.
    held: Series,
}

impl LongSeries {
    /// Takes `bodies`, and all others that `merge` has for `key`.
    pub fn gather(
        key: Bytes,
        mut bodies: Vec<Bytes>,
        merge: &mut Merge,
        job: &Job,
    ) -> Result<Self> {
        let (spool, mut parts) = (new_spool()?, Vec::new());
        while !bodies.is_empty() {
            job.check()?;
            for part in bodies.drain(..).flat_map(parts_of) {
                let own = unpack(std::slice::from_ref(&part));
                let firsts = [
                    own.timestamps.iter().min(),
                    own.histograms.first().map(|h| &h.0),
                ];
                if let Some(first) = firsts.into_iter().flatten().min() {
                    parts.push((*first, spool.put(&part)?));
                }
            }
            if merge.is_at(&key) {
                merge.next_key(&mut bodies, SLICE_BYTES)?;
            }
        }
        parts.sort_unstable_by_key(|part| std::cmp::Reverse(part.0));
        Ok(Self {
            key,
            spool,
            parts,
            held: Series::default(),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.parts.is_empty()
    }

    /// The next samples, and the ties that [`join`] found. No second has samples in two slices.
    pub fn next_slice(&mut self, unit: TimeUnit) -> Result<(Series, Vec<(i64, bool)>)> {
        // Where many parts overlap, ever more is read at once, so that little is joined again.
        let wanted = SLICE_BYTES.max(16 * self.held.num_samples());
        let (mut bodies, mut bytes) = (Vec::new(), 0);
        while bytes < wanted
            && let Some((_, range)) = self.parts.pop()
        {
            bytes += (range.end - range.start) as usize;
            bodies.push(self.spool.get(&range)?.into());
        }
        let held = std::mem::take(&mut self.held);
        let (mut slice, ties) = join(vec![(held, 0), (unpack(&bodies), 0)]);
        if let Some((next, _)) = self.parts.last() {
            let per_second = (TimeUnit::Second.to_nanos(1) / unit.to_nanos(1)) as i64;
            let end = next.saturating_sub(next.rem_euclid(per_second));
            let floats = slice.timestamps.partition_point(|time| *time < end);
            let histograms = slice.histograms.partition_point(|(time, _)| *time < end);
            self.held.timestamps = slice.timestamps.split_off(floats);
            self.held.values = slice.values.split_off(floats);
            self.held.histograms = slice.histograms.split_off(histograms);
        }
        Ok((slice, ties))
    }
}
