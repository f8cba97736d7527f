//! A block as an input format: its series are fetched in order, and decoded side by side.

use rayon::prelude::*;

use super::series::{BlockSeries, EncodedSeries, retain};
use crate::prometheus::chunk::Samples;
use crate::prometheus::rows::{SampleRows, plan_for_samples};
use crate::source::BlockPart;
use crate::source::columns::ColumnRules;
use crate::source::format::{Format, FormatDecoder};
use crate::source::parts::Outlets;
use crate::source::reshape::Resolved;
use crate::source::rows::Source;
use crate::source::tags::KeyColumns;
use crate::{Error, Job, Result};

/// The decoded samples of one batch, which one thread makes.
const BATCH_BYTES: usize = 4 << 20;
/// A batch takes some bytes for each series in each column of labels, however few its samples.
const SERIES_BYTES: usize = 256;
/// Chunks get one part in this many of the memory, and their samples the rest.
const CHUNKS_SHARE: usize = 8;
const LEAST_FETCH_BYTES: usize = 256 << 10;

inventory::submit! {
    Format {
        names: &["tsdb"],
        decoder: FormatDecoder::Block(open),
    }
}

struct BlockReader {
    own: BlockSeries,
    /// The blocks whose samples are left out.
    earlier: Vec<BlockSeries>,
    homes: KeyColumns,
}

/// A series, and what the earlier blocks at these positions have of it.
type Overlaid = (EncodedSeries, Vec<(usize, EncodedSeries)>);

fn open(
    part: &BlockPart,
    outlets: Outlets,
    plan: &mut ColumnRules,
    job: &Job,
) -> Result<Box<dyn Source>> {
    plan_for_samples(plan)?;
    let (options, slice) = (&*plan.options, (part.slice, part.slices));
    let earlier = part.earlier.iter().map(|block| {
        let shared = &part.block.contents.time_ms;
        BlockSeries::open(block, (0, 1), shared, options, job).map_err(blames(&block.path))
    });
    Ok(Box::new(BlockReader {
        own: BlockSeries::open(&part.block, slice, &part.time_ms, options, job)?,
        earlier: earlier.collect::<Result<_>>()?,
        homes: outlets.homes,
    }))
}

/// Keeps the damage of an earlier block from passing for that of the one being read.
fn blames(path: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Data(cause) => {
            Error::Source(format!("it overlaps {path}, which is damaged: {cause}"))
        }
        other => other,
    }
}

impl BlockReader {
    fn next_series(&mut self, budget_bytes: usize, job: &Job) -> Result<Option<Overlaid>> {
        let each = budget_bytes / CHUNKS_SHARE / (1 + self.earlier.len());
        let each = each.max(LEAST_FETCH_BYTES) as u64;
        let Some(series) = self.own.next(each, job)? else {
            return Ok(None);
        };
        let mut known = Vec::new();
        for (position, other) in self.earlier.iter_mut().enumerate() {
            let found = other.seek(self.own.index.labels(&series.entry), each, job);
            known.extend(
                found
                    .map_err(blames(other.path()))?
                    .map(|own| (position, own)),
            );
        }
        Ok(Some((series, known)))
    }

    fn batch(&self, series: &[Overlaid], plan: &ColumnRules) -> Result<(Resolved, usize)> {
        let bytes: usize = series.iter().map(|(own, _)| own.decoded_bytes()).sum();
        let mut rows = SampleRows::with_capacity(bytes / 16);
        let (mut samples, mut others) = (Samples::default(), Samples::default());
        for (own, known) in series {
            own.decode(&self.own.time_ms, &mut samples)?;
            for (position, other) in known {
                let block = &self.earlier[*position];
                (other.decode(&block.time_ms, &mut others)).map_err(blames(block.path()))?;
                retain(&mut samples, |at| {
                    others.times_ms.binary_search(&at).is_err()
                        && (others.histograms.binary_search_by_key(&at, |own| own.0)).is_err()
                });
            }
            let external = self.own.external.iter().map(|(k, v)| (&**k, &**v));
            rows.push(
                self.own.index.labels(&own.entry).chain(external),
                &mut samples,
            );
        }
        let count = rows.num_rows();
        Ok((rows.finish(&self.homes, plan)?, count))
    }
}

impl Source for BlockReader {
    fn next(
        &mut self,
        budget_bytes: usize,
        plan: &ColumnRules,
        job: &Job,
    ) -> Result<Option<Vec<(Resolved, usize)>>> {
        let (mut batches, mut bytes) = (Vec::<Vec<Overlaid>>::new(), 0);
        while (bytes < BATCH_BYTES || bytes < budget_bytes / 2)
            && let Some(series) = self.next_series(budget_bytes, job)?
        {
            let is_full = bytes >= batches.len() * BATCH_BYTES;
            bytes += SERIES_BYTES + series.0.decoded_bytes();
            match batches.last_mut().filter(|_| !is_full) {
                Some(batch) => batch.push(series),
                None => batches.push(vec![series]),
            }
        }
        if batches.is_empty() {
            return Ok(None);
        }
        let decode = |series: &Vec<Overlaid>| job.check().and_then(|()| self.batch(series, plan));
        job.parallel(|| batches.par_iter().with_max_len(1).map(decode).collect())
            .map(Some)
    }

    /// Only its chunks tell whether a block has histograms.
    fn fixed_columns(&self, _: &ColumnRules) -> Result<Option<Resolved>> {
        Ok(None)
    }

    fn share_read(&self) -> Option<f64> {
        Some(self.own.share_read())
    }
}
