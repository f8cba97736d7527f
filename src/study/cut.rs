//! Which rows a sample keeps. Random rows would destroy the runs that sorting makes, so a cut
//! keeps slices of time, whole series or, failing both, whole blocks of consecutive rows.
//!
//! A cut only ever tightens, so a stream can be sampled in one pass. Nothing in it is random.

use foldhash::HashSet;

/// Time is not cut further once a slice has fewer points of a series than this.
const MIN_POINTS_PER_SLICE: usize = 24;
/// Series differ widely in cost, so few of them make a poor sample.
const MIN_SERIES: usize = 512;
/// How many times the width of the first slices is judged from.
const WIDTH_SAMPLE: usize = 65_536;

/// What a cut looks at in a row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    /// Ticks of the time column; 0 without one.
    pub time: i64,
    /// A hash of the row's series; 0 if the rows are not points of series.
    pub series: u32,
    /// The number of the block of consecutive rows that it came in.
    pub block: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Slices {
    origin: i128,
    period: i128,
    width: i128,
}

impl Slices {
    fn keeps(&self, time: i64) -> bool {
        (i128::from(time) - self.origin).rem_euclid(self.period) < self.width
    }

    fn number(&self, time: i64) -> i128 {
        (i128::from(time) - self.origin).div_euclid(self.period)
    }
}

/// The default keeps every row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cut {
    slices: Option<Slices>,
    series_halvings: u32,
    block_halvings: u32,
}

impl Cut {
    pub fn keeps(&self, mark: &Mark) -> bool {
        mark.series.trailing_zeros() >= self.series_halvings
            && mark.block.trailing_zeros() >= self.block_halvings
            && self.slices.is_none_or(|slices| slices.keeps(mark.time))
    }

    pub fn cuts_time(&self) -> bool {
        self.slices.is_some() || self.block_halvings > 0
    }

    pub fn cuts_series(&self) -> bool {
        self.series_halvings > 0
    }

    /// The share of all series that it keeps.
    pub fn series_share(&self) -> f64 {
        0.5_f64.powi(self.series_halvings as i32)
    }

    /// Tightens until at most `rows` of `marks` are kept, in about `slices` slices of time.
    pub fn tighten(&mut self, mut marks: Vec<Mark>, rows: usize, slices: usize) {
        while marks.len() > rows {
            let series: HashSet<_> = marks.iter().map(|mark| mark.series).collect();
            let has_few_points = marks.len() / series.len() < 2 * MIN_POINTS_PER_SLICE * slices;
            let by_series = Self {
                series_halvings: self.series_halvings + 1,
                ..*self
            };
            let by_blocks = Self {
                block_halvings: self.block_halvings + 1,
                ..*self
            };
            let choices = [
                Some(by_series).filter(|_| has_few_points && series.len() >= 2 * MIN_SERIES),
                self.by_time(&marks, slices),
                Some(by_series).filter(|_| series.len() >= 2 * MIN_SERIES),
                Some(by_blocks),
            ];
            // Bursts and repeated times can make a halving keep nearly all rows, or nearly none.
            let halves = |cut: &Self| {
                let kept = marks.iter().filter(|mark| cut.keeps(mark)).count();
                (marks.len() / 8..=marks.len() * 7 / 8).contains(&kept)
            };
            let next = choices
                .into_iter()
                .flatten()
                .find(halves)
                .unwrap_or(by_blocks);
            marks.retain(|mark| next.keeps(mark));
            if marks.is_empty() || next.block_halvings >= u32::BITS {
                return;
            }
            *self = next;
        }
    }

    fn by_time(&self, marks: &[Mark], wanted: usize) -> Option<Self> {
        let step = marks.len().div_ceil(WIDTH_SAMPLE);
        let mut times: Vec<_> = marks.iter().step_by(step).map(|mark| mark.time).collect();
        times.sort_unstable();
        let slices = match self.slices {
            Some(mut slices) => {
                let numbers: HashSet<_> = times.iter().map(|&time| slices.number(time)).collect();
                match numbers.len() >= 2 * wanted {
                    true => slices.period *= 2,
                    false => slices.width /= 2,
                }
                slices
            }
            None => {
                // The median span of equal shares of the rows is not thrown by gaps in time.
                let shares = times.chunks(times.len().div_ceil(2 * wanted));
                let span =
                    |share: &[i64]| i128::from(share[share.len() - 1]) - i128::from(share[0]);
                let mut spans: Vec<_> = shares.map(span).collect();
                spans.sort_unstable();
                let width = spans[(spans.len() - 1) / 2];
                Slices {
                    origin: times[0].into(),
                    period: 2 * width,
                    width,
                }
            }
        };
        (slices.width > 0).then_some(Self {
            slices: Some(slices),
            ..*self
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(marks: &[Mark], rows: usize) -> (Cut, Vec<Mark>) {
        let mut cut = Cut::default();
        cut.tighten(marks.to_vec(), rows, 4);
        let kept: Vec<_> = marks.iter().copied().filter(|m| cut.keeps(m)).collect();
        assert!((rows / 4..=rows).contains(&kept.len()), "{}", kept.len());
        (cut, kept)
    }

    fn scrapes(series: u32, points: u32) -> Vec<Mark> {
        let mark = |row| Mark {
            time: i64::from(row / series) * 10,
            series: row % series,
            block: row / 100,
        };
        (0..series * points).map(mark).collect()
    }

    #[test]
    fn long_series_are_cut_in_time_and_all_are_kept() {
        let (cut, kept) = kept(&scrapes(20, 5000), 10_000);
        assert!(cut.cuts_time() && !cut.cuts_series());
        assert_eq!(
            kept.iter().map(|m| m.series).collect::<HashSet<_>>().len(),
            20
        );
    }

    #[test]
    fn short_series_are_kept_whole() {
        let (cut, kept) = kept(&scrapes(20_000, 5), 10_000);
        assert!(cut.cuts_series() && !cut.cuts_time());
        assert_eq!(kept.iter().filter(|mark| mark.series == 0).count(), 5);
    }

    #[test]
    fn rows_of_one_time_and_series_are_cut_in_blocks() {
        let mut marks = scrapes(1, 100_000);
        marks.iter_mut().for_each(|mark| mark.time = 7);
        assert_eq!(kept(&marks, 10_000).1.len() % 100, 0);
    }
}
