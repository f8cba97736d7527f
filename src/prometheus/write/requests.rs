//! Packing series into bounded requests, and telling which of those may be in flight together.

use std::collections::VecDeque;
use std::ops::Range;

use prost::Message;

use super::series::Outgoing;

/// Prometheus takes samples up to an hour older than its newest, so two steps may be under way.
const STEP_MS: i64 = 30 * 60 * 1000;
/// Before compression. A request closes once it is this large.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_SAMPLE_BYTES: usize = 22;

/// A step of time and a series' number. The samples of one such run are sent one after another.
type RunKey = (i64, usize);

/// The samples of one request.
#[derive(Default)]
pub(super) struct WriteRequest<'a> {
    /// Some samples of each of these series, all of one kind.
    pub parts: Vec<(&'a Outgoing, Range<usize>)>,
    /// Their positions in the order of sending.
    pub positions: Range<u64>,
    /// At least the size of its message in 1.0, but for a few bytes a series.
    pub size_bytes: usize,
    first: RunKey,
    last: RunKey,
}

impl<'a> WriteRequest<'a> {
    /// How many floats and histograms it has.
    pub fn samples(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }

    pub fn exemplars(&self) -> usize {
        let parts = self.parts.iter();
        parts
            .map(|(series, part)| series.exemplars_of(part).len())
            .sum()
    }

    /// Whether it may arrive before an `earlier` request: they share no series, and it is at most a
    /// step ahead.
    pub fn may_overtake(&self, earlier: &Self) -> bool {
        self.first != earlier.last && self.last < (earlier.first.0 + 1, earlier.first.1)
    }

    /// How many of these samples of a series fit, and their size with the labels and exemplars.
    fn room(&self, series: &Outgoing, part: Range<usize>, max_samples: usize) -> (usize, usize) {
        let part = part.start..part.end.min(part.start + max_samples - self.samples());
        let free = MAX_REQUEST_BYTES.saturating_sub(self.size_bytes);
        let labels = series.encoded_labels.len();
        if series.histograms.is_empty() && series.exemplars_of(&part).is_empty() {
            let count = part.len().min(free.div_ceil(MAX_SAMPLE_BYTES));
            return (count, labels + count * MAX_SAMPLE_BYTES);
        }
        let (mut count, mut bytes) = (0, 0);
        while count < part.len() && bytes < free {
            let at = part.start + count;
            let histogram = series.histograms.get(at).and_then(Option::as_ref);
            let exemplars = series.exemplars_of(&(at..at + 1)).iter();
            bytes += MAX_SAMPLE_BYTES + histogram.map_or(0, Vec::len);
            bytes += exemplars
                .map(|own| labels + own.encoded_len())
                .sum::<usize>();
            count += 1;
        }
        (count, labels + bytes)
    }

    fn push(&mut self, series: &'a Outgoing, part: Range<usize>, key: RunKey, position: u64) {
        if self.parts.is_empty() {
            (self.first, self.positions.start) = (key, position);
        }
        (self.last, self.positions.end) = (key, position + part.len() as u64);
        self.parts.push((series, part));
    }

    /// Whether to end here rather than cut a run in two, which would make the next request wait.
    fn is_best_closed(&self, next: RunKey, max_samples: usize) -> bool {
        let is_half_full =
            2 * self.samples() >= max_samples || 2 * self.size_bytes >= MAX_REQUEST_BYTES;
        is_half_full && next < (self.first.0 + 1, self.first.1)
    }
}

/// The runs of samples, in the order of sending.
fn runs(series: &[Outgoing]) -> Vec<(RunKey, Range<usize>)> {
    let step_of = |time_ms: &i64| time_ms.div_euclid(STEP_MS);
    let mut runs = Vec::new();
    for (number, one) in series.iter().enumerate() {
        let mut start = 0;
        while let Some(step) = one.times_ms.get(start).map(step_of) {
            let count = one.times_ms[start..].partition_point(|time| step_of(time) == step);
            runs.push(((step, number), start..start + count));
            start += count;
        }
    }
    runs.sort_by_key(|(key, _)| *key);
    runs
}

/// The requests for those samples that are `due`. The first sample has `position`, which is moved
/// past the last.
///
/// Where a request ends depends only on where it begins. After a crash, samples that were sent
/// before thus go out in the same requests, and their refusal as repeats takes no new ones along.
pub(super) fn plan<'a>(
    series: &'a [Outgoing],
    position: &mut u64,
    mut due: VecDeque<Range<u64>>,
    max_samples: usize,
) -> Vec<WriteRequest<'a>> {
    let (mut requests, mut request) = (Vec::new(), WriteRequest::default());
    for (key, run) in runs(series) {
        let (one, start) = (&series[key.1], *position);
        *position += run.len() as u64;
        while let Some(wanted) = due.front_mut().filter(|wanted| wanted.start < *position) {
            let sample = |position: u64| run.start + (position - start) as usize;
            let part = sample(wanted.start)..sample(wanted.end.min(*position));
            // Prometheus stores a request's samples kind by kind, and silently drops those that
            // are then out of order. So a request has only one kind of each series.
            let (earlier, later) = (one.kind_changes)
                .split_at(one.kind_changes.partition_point(|at| *at <= part.start));
            if earlier.last() == Some(&part.start)
                && request.parts.iter().any(|(own, _)| std::ptr::eq(*own, one))
            {
                requests.push(std::mem::take(&mut request));
            }
            let part = part.start..later.first().map_or(part.end, |at| part.end.min(*at));
            let (count, bytes) = request.room(one, part.clone(), max_samples);
            let is_cut = count < part.len();
            if count > 0 && !(is_cut && request.is_best_closed(key, max_samples)) {
                request.push(one, part.start..part.start + count, key, wanted.start);
                request.size_bytes += bytes;
                wanted.start += count as u64;
            }
            if is_cut || wanted.is_empty() {
                requests.push(std::mem::take(&mut request));
            }
            if wanted.is_empty() {
                due.pop_front();
            }
        }
    }
    requests.push(request);
    requests.retain(|request| !request.parts.is_empty());
    requests
}
