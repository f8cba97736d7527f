//! Telling a row's origin from its time.
//!
//! Where each source covers a stretch of time, as a file per minute does, sorted rows change their
//! origin again and again, in every series. A list of when each origin begins says the same in a
//! few bytes.

use arrow::array::{Array, ArrayRef, Int64Array};

use crate::Result;
use crate::model::{RowOrigins, time};

/// The code of a row whose origin is the last one that began at or before its time.
pub const BY_TIME: u32 = u32::MAX;
/// A timetable with more exceptions than one row in this many is not worth having.
const ROWS_PER_EXCEPTION: usize = 3;

/// The origins of a table's rows, as far as their times tell them.
pub struct Timetable {
    /// The first tick and the code of each origin, in the order of time.
    pub starts: Vec<(i64, u32)>,
    /// Each row's code, which for most is [`BY_TIME`].
    pub exceptions: RowOrigins,
}

impl Timetable {
    /// None where the origins overlap in time too much.
    pub(super) fn of(origins: &RowOrigins, times: &[ArrayRef]) -> Result<Option<Self>> {
        let count = origins.origins().len();
        if count < 2 || (times.iter()).any(|chunk| chunk.logical_null_count() > 0) {
            return Ok(None);
        }
        let ticks: Vec<_> =
            (times.iter().map(|chunk| time::ticks(chunk))).collect::<Result<_>>()?;
        let mut spans = vec![(i64::MAX, i64::MIN); count];
        each_stretch(origins, &ticks, |code, ticks| {
            let span = &mut spans[code as usize];
            *span = (ticks.iter()).fold(*span, |(min, max), t| (min.min(*t), max.max(*t)));
            true
        });
        let present = (spans.iter().zip(0..)).filter(|((min, max), _)| min <= max);
        let mut starts: Vec<(i64, u32)> = present.map(|((min, _), code)| (*min, code)).collect();
        starts.sort_unstable_by_key(|(_, code)| spans[*code as usize]);
        let mut ends = vec![None; count];
        for pair in starts.windows(2) {
            ends[pair[0].1 as usize] = Some(pair[1].0);
        }
        let mut exceptions = RowOrigins::default();
        let mut room = origins.num_rows() / ROWS_PER_EXCEPTION;
        let is_worth_it = each_stretch(origins, &ticks, |code, ticks| {
            let Some(end) = ends[code as usize].filter(|end| *end <= spans[code as usize].1) else {
                exceptions.push(BY_TIME, ticks.len());
                return true;
            };
            for same in ticks.chunk_by(|a, b| (*a < end) == (*b < end)) {
                if same[0] < end {
                    exceptions.push(BY_TIME, same.len());
                } else if same.len() <= room {
                    exceptions.push(code, same.len());
                    room -= same.len();
                } else {
                    return false;
                }
            }
            true
        });
        Ok(is_worth_it.then_some(Self { starts, exceptions }))
    }
}

/// Shows `see` the code and the ticks of neighbouring rows, for as long as it returns true.
fn each_stretch(
    origins: &RowOrigins,
    ticks: &[Int64Array],
    mut see: impl FnMut(u32, &[i64]) -> bool,
) -> bool {
    let (mut chunks, mut rest) = (ticks.iter(), &[][..]);
    origins.runs().all(|(code, mut length)| {
        while length > 0 {
            if rest.is_empty() {
                rest = (chunks
                    .next()
                    .expect("each row that has an origin has a time"))
                .values();
            }
            let own;
            (own, rest) = rest.split_at(length.min(rest.len()));
            length -= own.len();
            if !see(code, own) {
                return false;
            }
        }
        true
    })
}
