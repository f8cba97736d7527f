//! Cutting a time range into units of work that a later run can recognise.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A stretch of time, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slice {
    /// Inclusive.
    pub start_ms: i64,
    /// Exclusive.
    pub end_ms: i64,
}

impl Slice {
    pub(super) fn contains(&self, time_ms: i64) -> bool {
        (self.start_ms..self.end_ms).contains(&time_ms)
    }

    /// Whether the two share an instant.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.start_ms < other.end_ms && other.start_ms < self.end_ms
    }
}

/// What `done` leaves of `range`, cut at the multiples of `step_ms`.
pub(super) fn remaining(range: Range<i64>, step_ms: i64, mut done: Vec<Slice>) -> Vec<Slice> {
    done.sort_unstable();
    done.push(Slice {
        start_ms: range.end,
        end_ms: range.end,
    });
    let (mut slices, mut start_ms) = (Vec::new(), range.start);
    for stored in done {
        let gap_end = stored.start_ms.min(range.end);
        while start_ms < gap_end {
            let end_ms = gap_end.min(start_ms + (step_ms - start_ms.rem_euclid(step_ms)));
            slices.push(Slice { start_ms, end_ms });
            start_ms = end_ms;
        }
        start_ms = start_ms.max(stored.end_ms);
    }
    slices
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_instant_is_fetched_once_unless_it_is_done(
            start in -50_i64..50,
            length in 0_i64..60,
            step in 1_i64..20,
            done in prop::collection::vec((-70_i64..120, 1_i64..20), 0..5),
        ) {
            let done: Vec<Slice> = (done.iter())
                .map(|&(start_ms, length)| Slice { start_ms, end_ms: start_ms + length })
                .collect();
            let slices = remaining(start..start + length, step, done.clone());
            let fetched: Vec<i64> = slices.iter().flat_map(|s| s.start_ms..s.end_ms).collect();
            let wanted: Vec<i64> = (start..start + length)
                .filter(|at| !done.iter().any(|s| (s.start_ms..s.end_ms).contains(at)))
                .collect();
            prop_assert_eq!(fetched, wanted);
            for slice in slices {
                let last_ms = slice.end_ms - 1;
                prop_assert_eq!(slice.start_ms.div_euclid(step), last_ms.div_euclid(step));
            }
        }
    }
}
