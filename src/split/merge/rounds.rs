//! Merging more runs than one merge can read at once.

use std::ops::RangeInclusive;

use crate::Result;

/// What one input of a merge may hold: a page and a dictionary of its widest column.
pub const MAX_INPUT_BYTES: usize = 16 << 20;
/// Fewer inputs would take too many rounds, and more would take too many open files.
const FAN_IN: RangeInclusive<usize> = 4..=32;

/// How many runs one merge reads at once, where each holds `input_bytes`.
pub fn fan_in(memory_limit: usize, input_bytes: usize) -> usize {
    (memory_limit / input_bytes).clamp(*FAN_IN.start(), *FAN_IN.end())
}

/// Merges runs until `group` finds none that belong together, and returns those that are left.
///
/// In each round `group` deals all runs into groups. A run that is alone stays as it is. `merge`
/// gets the other groups and returns the runs that replace them, which follow those that stayed.
pub fn merge_in_rounds<Run>(
    mut runs: Vec<Run>,
    group: impl Fn(Vec<Run>) -> Vec<Vec<Run>>,
    mut merge: impl FnMut(Vec<Vec<Run>>) -> Result<Vec<Run>>,
) -> Result<Vec<Run>> {
    loop {
        let (merges, alone): (Vec<_>, Vec<_>) =
            group(runs).into_iter().partition(|runs| runs.len() > 1);
        runs = alone.into_iter().flatten().collect();
        if merges.is_empty() {
            return Ok(runs);
        }
        runs.extend(merge(merges)?);
    }
}
