//! Layouts: the conventions that another system asks of the splits that it takes.
//!
//! To add one, implement [`Layout`] in a folder of its own and call [`register_layout!`](crate::register_layout) there.

use std::ops::Deref;

use arrow::datatypes::{FieldRef, Schema};
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use ulid::Ulid;

use super::layout_name::LayoutName;
use super::metadata::{ColumnSummary, SplitMetadata};
use super::options::WriteOptions;
use crate::model::SortSpec;
use crate::sort::{self, Sorted, SourceColumn};
use crate::{Error, Job, Result, Table};

/// A layout under its name.
pub struct AnyLayout(pub LayoutName, pub &'static dyn Layout);

inventory::collect!(AnyLayout);

/// Makes a layout known under a name.
#[macro_export]
macro_rules! register_layout {
    ($name:expr, $layout:expr) => {
        inventory::submit!($name);
        inventory::submit!($crate::split::AnyLayout($name, &$layout));
    };
}

register_layout!(LayoutName::DEFAULT, AsGiven);

/// Every layout.
pub(super) fn layouts() -> impl Iterator<Item = LayoutName> {
    inventory::iter::<LayoutName>().copied()
}

impl Deref for LayoutName {
    type Target = dyn Layout;

    fn deref(&self) -> &Self::Target {
        let found = inventory::iter::<AnyLayout>().find(|layout| layout.0 == *self);
        found
            .expect("a name is registered together with its layout")
            .1
    }
}

/// A column of the file: how it is declared, and its position among the sorted columns. The
/// layout's derived column has no position.
pub type FileColumn = (FieldRef, Option<usize>);

/// Whose conventions a split follows. Each provided method does what the default layout does.
pub trait Layout: Sync {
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

    /// As [`Self::conform`], for rows that come from outside. A merge only conforms its rows, as it
    /// must keep the types that their index knows them by.
    fn admit(
        &self,
        table: Table,
        spec: &SortSpec,
        options: &WriteOptions,
    ) -> Result<(Table, SortSpec)> {
        self.conform(table, spec, options)
    }

    /// Refuses new rows that cannot be in one index with those that it has.
    fn check_joining(&self, _known: &Schema, _new: &Schema) -> Result<()> {
        Ok(())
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
    fn check_options(&self, options: &WriteOptions) -> Result<()> {
        if options.window_secs.is_none() && !options.truncate_times {
            return Ok(());
        }
        Err(Error::Argument(format!(
            "window and truncate_times belong to layout={}; set it, or leave them out",
            LayoutName::list(|layout| layout.default_window_secs().is_some())
        )))
    }
}

/// Gives new rows the columns and types of the layout, with the spec that then reads them.
pub fn conform(table: Table, spec: &SortSpec, options: &WriteOptions) -> Result<(Table, SortSpec)> {
    options.layout.admit(table, spec, options)
}

/// Conforms and sorts a table, ready for [`super::encode`].
pub fn prepare(
    table: &Table,
    spec: &SortSpec,
    options: &WriteOptions,
    job: &Job,
) -> Result<Sorted> {
    let (table, spec) = options.layout.conform(table.clone(), spec, options)?;
    options.layout.sort(&table, &spec, job)
}

/// A fresh id for a split of these columns. Its file is named `<id>.parquet`.
pub fn new_split_id(options: &WriteOptions, columns: &Schema) -> String {
    let prefix = options.layout.id_prefix(columns);
    format!("{prefix}{}", Ulid::generate().to_string().to_lowercase())
}
