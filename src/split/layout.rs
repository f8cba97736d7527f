//! Layouts: the conventions that another system asks of the splits that it takes.
//!
//! To add one, implement [`Layout`] in a folder of its own and list it in [`LAYOUTS`].

use std::fmt;

use arrow::datatypes::{FieldRef, Schema};
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use ulid::Ulid;

use super::metadata::{ColumnSummary, SplitMetadata};
use super::options::WriteOptions;
use crate::schema::SortSpec;
use crate::sort::{self, Sorted, SourceColumn};
use crate::{Error, Job, Result, Table};

/// Every layout, the default first.
pub(super) static LAYOUTS: &[&dyn Layout] = &[&AsGiven, &super::quickwit::Quickwit];

/// A column of the file: how it is declared, and its position among the sorted columns. The
/// layout's derived column has no position.
pub type FileColumn = (FieldRef, Option<usize>);

/// Whose conventions a split follows. Each provided method does what the default layout does.
pub trait Layout: Sync {
    /// What options and footers call it.
    fn name(&self) -> &'static str;

    /// Refuses options that cannot take effect in this layout.
    fn check_options(&self, options: &WriteOptions) -> Result<()>;

    /// For a layout that keeps each split within a window of time, the window's usual length.
    fn default_window_secs(&self) -> Option<u64> {
        None
    }

    /// Refuses a window, or the lack of one, that the layout cannot have.
    fn check_window(&self, _window_secs: Option<u64>) -> Result<()> {
        Ok(())
    }

    /// Gives a table the layout's columns and types, with the spec that then reads it.
    fn conform(
        &self,
        table: Table,
        spec: &SortSpec,
        _: &WriteOptions,
    ) -> Result<(Table, SortSpec)> {
        Ok((table, spec.clone()))
    }

    /// Sorts a table that has been conformed.
    fn sort(&self, table: &Table, spec: &SortSpec, job: &Job) -> Result<Sorted> {
        sort::sort(table, spec, job)
    }

    /// The columns of a file that holds rows like these, in the file's order.
    fn file_columns(&self, like: &Sorted) -> Vec<FileColumn> {
        let schema = like.schema();
        schema
            .fields()
            .iter()
            .cloned()
            .zip((0..).map(Some))
            .collect()
    }

    /// The name of the column that the layout computes from the others, if it has one.
    fn derived_column(&self) -> Option<&'static str> {
        None
    }

    /// The values of [`Self::derived_column`].
    fn derive_column(&self, _rows: &Sorted) -> Result<SourceColumn> {
        Err(Error::Internal("the layout derives no column".into()))
    }

    /// A second sort schema that the rows of its files obey, for `verify` to check.
    fn implied_order(&self) -> Option<&'static str> {
        None
    }

    /// Whether a file must have all its rows in one row group.
    fn has_one_row_group(&self) -> bool {
        false
    }

    /// Whether a file should be named for its split id.
    fn names_its_files(&self) -> bool {
        false
    }

    /// What the id of a split with these columns starts with.
    fn id_prefix(&self, _columns: &Schema) -> &'static str {
        ""
    }

    /// Starts the footer keys that the layout adds to one file, if it adds any.
    fn footer_keys(&self) -> Option<Box<dyn FooterKeys>> {
        None
    }

    /// Whether a footer key is one of those.
    fn owns_key(&self, _key: &str) -> bool {
        false
    }

    /// The metadata of a split that the layout's own system wrote; none for any other file.
    fn native_metadata(
        &self,
        _parquet: &ParquetMetaData,
        _path: &str,
        _columns: &dyn Fn() -> Vec<ColumnSummary>,
    ) -> Result<Option<SplitMetadata>> {
        Ok(None)
    }

    /// What `created_by` starts with in the files that the layout's own system writes.
    fn native_writer(&self) -> Option<&'static str> {
        None
    }
}

/// Gathers a layout's footer keys while a file is written.
pub trait FooterKeys: Send {
    /// Sees the next rows.
    fn add(&mut self, rows: &Sorted) -> Result<()>;

    /// Gives the keys. It may also add to [`SplitMetadata::layout_fields`].
    fn finish(
        self: Box<Self>,
        split: &mut SplitMetadata,
        options: &WriteOptions,
    ) -> Result<Vec<KeyValue>>;
}

/// The default layout, which keeps the input's columns, order and types.
struct AsGiven;

impl Layout for AsGiven {
    fn name(&self) -> &'static str {
        "default"
    }

    fn check_options(&self, options: &WriteOptions) -> Result<()> {
        if options.window_secs.is_none() && !options.truncate_times {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "window and truncate_times belong to layout={}; set it, or leave them out",
            names_of(|layout| layout.default_window_secs().is_some())
        )))
    }
}

fn names_of(is_wanted: impl Fn(&dyn Layout) -> bool) -> String {
    let wanted = LAYOUTS.iter().filter(|layout| is_wanted(**layout));
    let names: Vec<_> = wanted.map(|layout| format!("{layout:?}")).collect();
    names.join(" or ")
}

impl dyn Layout {
    /// Whether this is the layout that keeps the input's columns.
    pub fn is_default(&self) -> bool {
        self == LAYOUTS[0]
    }
}

impl Default for &'static dyn Layout {
    fn default() -> Self {
        LAYOUTS[0]
    }
}

impl PartialEq for dyn Layout {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Debug for dyn Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(formatter)
    }
}

impl Serialize for dyn Layout {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for &'static dyn Layout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let found = LAYOUTS.iter().copied().find(|layout| layout.name() == name);
        found.ok_or_else(|| {
            de::Error::custom(format!(
                "layout={name:?} is unknown; use {}",
                names_of(|_| true)
            ))
        })
    }
}

/// Gives a table the columns and types of the layout, with the spec that then reads it.
pub fn conform(table: Table, spec: &SortSpec, options: &WriteOptions) -> Result<(Table, SortSpec)> {
    options.layout.conform(table, spec, options)
}

/// Conforms and sorts a table, ready for [`super::encode`].
pub fn prepare(
    table: &Table,
    spec: &SortSpec,
    options: &WriteOptions,
    job: &Job,
) -> Result<Sorted> {
    let (table, spec) = conform(table.clone(), spec, options)?;
    options.layout.sort(&table, &spec, job)
}

/// A fresh id for a split of these columns. Its file is named `<id>.parquet`.
pub fn new_split_id(options: &WriteOptions, columns: &Schema) -> String {
    let prefix = options.layout.id_prefix(columns);
    format!("{prefix}{}", Ulid::generate().to_string().to_lowercase())
}
