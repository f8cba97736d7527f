//! What the Quickwit layout asks of the writer.

use arrow::datatypes::Schema;
use parquet::file::metadata::ParquetMetaData;

use super::keys::Collector;
use super::kind::SplitKind;
use super::{DEFAULT_WINDOW_SECS, NAME, columns, conform, native, refuse, text};
use crate::model::{SortSpec, is_sketch, names};
use crate::sort::{self, Sorted, SourceColumn};
use crate::split::{
    Codec, ColumnSummary, FileColumn, FooterKeys, Layout, LayoutName, SplitMetadata, WriteOptions,
};
use crate::{Error, Job, Result, Table};

const HOUR_SECS: u64 = 3600;

/// The form that Quickwit's engine writes and merges.
struct QuickwitLayout;

crate::register_layout!(LayoutName(NAME), QuickwitLayout);

impl Layout for QuickwitLayout {
    fn check_options(&self, options: &WriteOptions) -> Result<()> {
        let conflict = if options.row_group_rows.is_some() {
            "Quickwit's streaming merge needs one row group in a file; leave row_group_rows unset"
        } else if matches!(options.compression, Codec::Gzip | Codec::Lz4) {
            "Quickwit's merges cannot read gzip or lz4; use zstd, snappy or none"
        } else {
            return self.check_window(options.window_secs.or(self.default_window_secs()));
        };
        Err(Error::Argument(conflict.into()))
    }

    fn default_window_secs(&self) -> Option<u64> {
        Some(DEFAULT_WINDOW_SECS)
    }

    fn check_window(&self, window_secs: Option<u64>) -> Result<()> {
        if window_secs.is_some_and(|secs| secs > 0 && HOUR_SECS.is_multiple_of(secs)) {
            return Ok(());
        }
        let given = window_secs.map_or("none".into(), |secs| format!("{secs} s"));
        Err(Error::Argument(format!(
            "the Quickwit layout needs a window that divides an hour, not {given}; use one such \
             as \"15m\""
        )))
    }

    fn conform(
        &self,
        table: Table,
        spec: &SortSpec,
        options: &WriteOptions,
    ) -> Result<(Table, SortSpec)> {
        conform::conform(table, spec, options)
    }

    fn admit(
        &self,
        table: Table,
        spec: &SortSpec,
        options: &WriteOptions,
    ) -> Result<(Table, SortSpec)> {
        text::check_encodings(&table.schema, options)?;
        let (table, spec) = conform::conform(table, spec, options)?;
        text::with_text(table, spec, options)
    }

    fn check_joining(&self, known: &Schema, new: &Schema) -> Result<()> {
        let [own, theirs] = [known, new].map(|columns| SplitKind::holding(is_sketch(columns)));
        if known.fields().is_empty() || own == theirs {
            return Ok(());
        }
        refuse(format!(
            "keeps metrics and sketches apart: this index holds {own}, and these rows are \
             {theirs}; append them to another index"
        ))
    }

    fn sort(&self, table: &Table, spec: &SortSpec, job: &Job) -> Result<Sorted> {
        sort::sort_by_series_keys(table, spec, job)
    }

    fn file_columns(&self, like: &Sorted) -> Vec<FileColumn> {
        columns::columns(like)
    }

    fn derived_column(&self) -> Option<&'static str> {
        Some(names::SORTED_SERIES)
    }

    fn derive_column(&self, rows: &Sorted) -> Result<SourceColumn> {
        columns::sorted_series(rows)
    }

    fn implied_order(&self) -> Option<&'static str> {
        Some("sorted_series|timestamp_secs/V2")
    }

    fn has_one_row_group(&self) -> bool {
        true
    }

    fn names_its_files(&self) -> bool {
        true
    }

    fn id_prefix(&self, columns: &Schema) -> &'static str {
        SplitKind::holding(is_sketch(columns)).split_prefix()
    }

    fn footer_keys(&self) -> Option<Box<dyn FooterKeys>> {
        Some(Box::new(Collector::default()))
    }

    fn owns_key(&self, key: &str) -> bool {
        key.starts_with("qh.")
    }

    fn native_metadata(
        &self,
        parquet: &ParquetMetaData,
        path: &str,
        columns: &dyn Fn() -> Vec<ColumnSummary>,
    ) -> Result<Option<SplitMetadata>> {
        let read = || native::metadata(LayoutName(NAME), parquet, path, columns());
        native::wrote(parquet).then(read).transpose()
    }

    fn native_writer(&self) -> Option<&'static str> {
        Some("parquet-rs ")
    }
}
