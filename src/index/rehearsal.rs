//! What an index would store, worked out in memory by the code that an index runs.

use std::collections::{HashMap, HashSet};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use bytes::Bytes;

use super::append::appender::cut;
use super::append::buffer::Buffer;
use super::append::conform::Incoming;
use super::scan::ScanColumns;
use super::upkeep::compact::{MERGE_MEMORY_BYTES, MergePolicy};
use super::{Columns, Index, Settings};
use crate::model::{SortSchema, names};
use crate::sort::{Duplicates, Sorted};
use crate::split::read::{ParquetFile, Query, ReadOptions, ReadStats, Strings};
use crate::split::{self, Merge, MergeInput, SplitMetadata, WriteOptions, merge_in_rounds};
use crate::{Job, Result, Table};

/// An index that has settings and columns, but no folder and no metastore.
#[derive(Clone)]
pub struct Rehearsal {
    /// How it writes.
    pub settings: Settings,
    /// The columns of the rows that it has conformed.
    pub columns: Columns,
}

/// A split in memory.
pub struct HeldSplit {
    /// What a metastore would know of it.
    pub metadata: SplitMetadata,
    bytes: Bytes,
}

impl HeldSplit {
    /// Opens it for reading.
    pub fn open(&self) -> Result<ParquetFile> {
        ParquetFile::from_bytes(self.bytes.clone(), "the data".into())
    }
}

impl Rehearsal {
    /// Refuses the settings that an index would refuse.
    pub fn new(settings: Settings, columns: Columns) -> Result<Self> {
        let settings = settings.checked()?;
        Ok(Self { settings, columns })
    }

    /// The same index under another sort schema.
    #[must_use]
    pub fn sorted_by(&self, schema: &SortSchema) -> Self {
        let mut other = self.clone();
        other.settings.schema = schema.clone();
        other
    }

    /// Fits rows to the columns as an append does: map keys become columns, and types widen.
    pub fn conform(&mut self, table: Table, job: &Job) -> Result<Vec<Table>> {
        let incoming = Incoming::new(table, &self.settings, None, job)?;
        let placement = incoming.place(&self.columns, &self.settings, job)?;
        self.columns.absorb(&placement.columns)?;
        let batches = (0..incoming.num_batches()).map(|at| incoming.convert(at, &placement));
        self.unite(batches.collect::<Result<_>>()?)
    }

    /// Conformed batches as one table, or as two if only some bring a `timeseries_id`.
    pub fn unite(&self, batches: Vec<RecordBatch>) -> Result<Vec<Table>> {
        let mut buffer = Buffer::default();
        batches.into_iter().for_each(|batch| buffer.push(batch));
        let tables = buffer.into_tables(&self.columns)?;
        Ok(tables.into_iter().map(|(table, _)| table).collect())
    }

    /// Whether rows that were conformed earlier may have narrower types than later ones.
    pub fn has_widened(&self) -> bool {
        !self.columns.widened_fields().is_empty()
    }

    /// Sorts conformed rows.
    pub fn sort(&self, table: &Table, job: &Job) -> Result<Sorted> {
        let spec = self.columns.spec(&self.settings.schema, &table.schema);
        let sorted = split::prepare(table, &spec, &self.settings.options, job)?;
        Ok(sorted.without_duplicates(self.duplicates(), job)?.0)
    }

    /// Conflicting samples change no size, so they are not looked for.
    fn duplicates(&self) -> Duplicates {
        match self.settings.duplicates {
            Duplicates::Drop => Duplicates::Drop,
            _ => Duplicates::Keep,
        }
    }

    /// The options, less the encodings of those columns of the index that these rows lack.
    fn options_for(&self, rows: &Schema) -> WriteOptions {
        let mut options = self.settings.options.clone();
        let own: HashSet<_> = rows.fields().iter().map(|f| f.name().as_str()).collect();
        for column in (self.columns.columns.iter()).filter(|c| !own.contains(c.name())) {
            options.encodings.remove(column.name());
        }
        options
    }

    /// Writes rows of one window, which take `raw_bytes` in memory, as splits of the target size.
    pub fn write(&self, rows: Sorted, raw_bytes: f64, job: &Job) -> Result<Vec<HeldSplit>> {
        let settings = &Settings {
            options: self.options_for(&rows.schema()),
            ..self.settings.clone()
        };
        let options = &settings.options;
        let write = |piece: Sorted| {
            let (mut bytes, id) = (Vec::new(), split::new_split_id(options, &piece.schema()));
            let metadata = split::encode(&piece, &mut bytes, id, options, job)?;
            let bytes = bytes.into();
            Ok(HeldSplit { metadata, bytes })
        };
        let pieces = cut(rows, raw_bytes, settings.target_split_bytes, settings, job)?;
        pieces.into_iter().map(write).collect()
    }

    /// Merges the splits of one window as [`Index::compact`] does.
    pub fn compact(
        &self,
        splits: Vec<HeldSplit>,
        memory_limit: usize,
        job: &Job,
    ) -> Result<Vec<HeldSplit>> {
        let policy = MergePolicy {
            target_bytes: self.settings.target_split_bytes,
            full: self.settings.target_split_bytes == u64::MAX,
            memory_limit: memory_limit.min(MERGE_MEMORY_BYTES),
        };
        let group = |splits: Vec<HeldSplit>| {
            let groups = policy.group(splits.iter().map(|held| held.metadata.clone()).collect());
            let by_id = splits.into_iter().map(|s| (s.metadata.split_id.clone(), s));
            let mut by_id: HashMap<_, _> = by_id.collect();
            let held = |group: Vec<SplitMetadata>| {
                let ids = group.iter().map(|split| &split.split_id);
                ids.filter_map(|id| by_id.remove(id)).collect()
            };
            groups.into_iter().map(held).collect()
        };
        let merge = |inputs: Vec<HeldSplit>| {
            let files = inputs
                .iter()
                .map(|input| Ok(MergeInput::from(input.open()?)));
            let files = files.collect::<Result<Vec<_>>>()?;
            let schema = files[0].file.schema();
            let options = &self.options_for(&schema);
            let merge = Merge {
                spec: &self.columns.spec(&self.settings.schema, &schema),
                duplicates: self.duplicates(),
                options,
                memory_limit: policy.memory_limit,
            };
            let (mut bytes, id) = (Vec::new(), split::new_split_id(options, &schema));
            let (metadata, _) = merge.write(&files, &[], &mut bytes, id, job)?;
            let bytes = bytes.into();
            Ok(HeldSplit { metadata, bytes })
        };
        merge_in_rounds(splits, group, |all| all.into_iter().map(merge).collect())
    }

    /// `query` as [`Self::explain`] takes it.
    pub fn bind(&self, query: &Query, job: &Job) -> Result<Query> {
        self.columns.bind(query, job)
    }

    /// What [`Index::explain`] counts for one split.
    pub fn explain(
        &self,
        split: &HeldSplit,
        query: &Query,
        columns: Option<&[String]>,
        job: &Job,
    ) -> Result<ReadStats> {
        if query.skips(&split.metadata).is_some() {
            return Ok(ReadStats::default());
        }
        let file = split.open()?;
        let options = match columns {
            Some(_) => ScanColumns::new(&self.columns, columns)?.options(&file),
            None => ReadOptions::default(),
        };
        file.measure(query, &options, job)
    }
}

impl Index {
    /// A split's rows as they were appended: with its own columns, less the one that was computed.
    pub fn appended_rows(
        &self,
        split: &SplitMetadata,
        columns: &Columns,
        job: &Job,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let is_computed =
            |name: &str| name == names::TIMESERIES_ID && split.sort_schema.contains(name);
        let (pinned, stored) = (columns.pinned(), split.columns.iter().map(|c| &c.name));
        let given = stored.filter(|name| pinned.contains_key(name.as_str()) && !is_computed(name));
        let options = ReadOptions {
            columns: Some(given.cloned().collect()),
            strings: Strings::Stored,
            ..ReadOptions::default()
        };
        (self.open_split(split, job)?).scan(&Query::default(), &options, job)
    }
}
