//! A query's series, kept so that they can be counted and read in any order.

use bytes::Bytes;
use parking_lot::Mutex;

use super::packed::{pack, unpack};
use super::runs::Run;
use super::select::SeriesStream;
use crate::core::time::TimeUnit;
use crate::model::{LabelKeyReader, Series, SeriesSet, write_label_key};
use crate::{Job, Result};

/// Past this size, the series go to a temporary file.
const HELD_BYTES: usize = 64 << 20;

/// Series in label order, in bounded memory.
pub struct SeriesList {
    /// The unit of the timestamps.
    pub unit: TimeUnit,
    /// What the caller should know of the answer.
    pub warnings: Vec<String>,
    /// A record for each series.
    run: Run,
    /// The position of each block's first series.
    firsts: Vec<usize>,
    count: usize,
    open: Mutex<OpenBlock>,
}

#[derive(Default)]
struct OpenBlock {
    number: Option<usize>,
    records: Vec<(Bytes, Bytes)>,
    labels: LabelKeyReader,
}

impl SeriesList {
    fn new(unit: TimeUnit) -> Self {
        Self {
            unit,
            warnings: Vec::new(),
            run: Run::holding_at_most(HELD_BYTES),
            firsts: Vec::new(),
            count: 0,
            open: Mutex::default(),
        }
    }

    fn push(&mut self, key: &[u8], series: &Series) -> Result<()> {
        if self.firsts.len() == self.run.blocks.len() {
            self.firsts.push(self.count);
        }
        self.count += 1;
        self.run.push(key, |out| pack(series, out))
    }

    fn finish(mut self, warnings: Vec<String>) -> Result<Self> {
        (self.run, self.warnings) = (self.run.finish()?, warnings);
        Ok(self)
    }

    /// Reads a stream to its end.
    pub fn of_stream(mut stream: SeriesStream) -> Result<Self> {
        let mut list = Self::new(stream.unit());
        while let Some((key, series)) = stream.next_keyed()? {
            list.push(&key, &series)?;
        }
        list.finish(stream.warnings())
    }

    /// The series of a set.
    pub fn of_set(set: SeriesSet) -> Result<Self> {
        let (mut list, mut key) = (Self::new(set.unit), Vec::new());
        for series in set.series {
            key.clear();
            write_label_key(&series.labels, &mut key);
            list.push(&key, &series)?;
        }
        list.finish(set.warnings)
    }

    /// How many series there are.
    pub fn num_series(&self) -> usize {
        self.count
    }

    /// The series at a position, which is less than [`Self::num_series`].
    pub fn get(&self, position: usize) -> Result<Series> {
        let number = self.firsts.partition_point(|first| *first <= position) - 1;
        let open = &mut *self.open.lock();
        if open.number != Some(number) {
            open.records = self.run.blocks[number].records()?.collect();
            open.number = Some(number);
        }
        let (key, body) = &open.records[position - self.firsts[number]];
        Ok(Series {
            labels: open.labels.read(key),
            ..unpack(std::slice::from_ref(body))
        })
    }

    /// All of them, in memory.
    pub fn to_set(&self, job: &Job) -> Result<SeriesSet> {
        let series = (0..self.count).map(|at| job.check().and_then(|()| self.get(at)));
        Ok(SeriesSet {
            unit: self.unit,
            series: series.collect::<Result<_>>()?,
            warnings: self.warnings.clone(),
        })
    }
}
