//! Reading a split's rows as they are stored, with their origins, to write them again.

use crate::model::{RowOrigins, names};
use crate::split::read::{ParquetFile, Query, ReadOptions, Strings};
use crate::split::{LayoutName, OriginReader, decoded_bytes};
use crate::{Job, Result, Table};

/// Whether a split's `timeseries_id` came with its rows. The sorter's own ids are never null, and
/// it adds them again where a schema has them.
pub(in crate::index) fn has_given_ids(file: &ParquetFile) -> Result<bool> {
    let (layout, schema) = (file.split_metadata()?.layout, file.schema());
    let ids = schema.field_with_name(names::TIMESERIES_ID);
    Ok(ids.is_ok_and(|ids| ids.is_nullable() || layout != LayoutName::DEFAULT))
}

/// Calls `each` with all of a split's rows, in order and less the column that its layout derives:
/// a row group at once if that fits `room_bytes`, since its columns are then decoded in parallel.
pub(in crate::index) fn read(
    file: &ParquetFile,
    keeps_ids: bool,
    room_bytes: u64,
    job: &Job,
    mut each: impl FnMut(Table, RowOrigins) -> Result<()>,
) -> Result<()> {
    let (layout, schema) = (file.split_metadata()?.layout, file.schema());
    let mut wanted: Vec<_> = schema.fields().iter().map(|f| f.name().clone()).collect();
    wanted.retain(|name| {
        Some(name.as_str()) != layout.derived_column()
            && (keeps_ids || name != names::TIMESERIES_ID)
    });
    let mut reader = OriginReader::new(file)?;
    let mut hand_on = |table: Table| {
        let origins = reader.read(&table)?;
        each(table, origins)
    };
    for (number, group) in file.parquet().row_groups().iter().enumerate() {
        let parts = decoded_bytes(group, |_| true).div_ceil(room_bytes).max(1);
        let options = ReadOptions {
            columns: Some(wanted.clone()),
            strings: Strings::Stored,
            row_groups: Some(number..number + 1),
            batch_rows: (parts > 1).then(|| (group.num_rows().cast_unsigned() / parts) as usize),
            ..ReadOptions::default()
        };
        match parts {
            1 => hand_on(file.read(&Query::default(), &options, job)?.0)?,
            _ => (file.scan(&Query::default(), &options, job)?)
                .try_for_each(|batch| hand_on(batch?.into()))?,
        }
    }
    Ok(())
}
