//! Checks that a wider type holds every value that splits have stored under a narrower one.

use super::columns::{Column, Columns};
use super::commit::from_json;
use super::metastore::Transaction;
use crate::index::Index;
use crate::model::{always_fits, fit};
use crate::split::SplitMetadata;
use crate::split::read::{Query, ReadOptions};
use crate::{Error, Job, Result};

impl Index {
    /// Fails unless the index's columns may go from `before` to `after`, and hold the `new` splits.
    pub(in crate::index) fn check_widening(
        &self,
        transaction: &mut Transaction,
        (before, after): (&Columns, &Columns),
        new: &[SplitMetadata],
        job: &Job,
    ) -> Result<()> {
        for column in after.columns.iter().filter(|c| c.first_type.is_some()) {
            (new.iter()).try_for_each(|split| self.check_split(split, column, job))?;
            let former = before
                .get(column.name())
                .filter(|former| !former.only_nulls);
            if former.is_some_and(|former| former.field != column.field) {
                for text in transaction.live_splits(0)? {
                    self.check_split(&from_json(&text)?, column, job)?;
                }
            }
        }
        Ok(())
    }

    fn check_split(&self, split: &SplitMetadata, column: &Column, job: &Job) -> Result<()> {
        let wider = column.field.data_type();
        let Some(stored) = split.columns.iter().find(|own| own.name == column.name()) else {
            return Ok(());
        };
        // Nanoseconds are the finest unit, so times that they hold fit any.
        let is_time = split
            .time
            .as_ref()
            .is_some_and(|time| time.column == stored.name);
        let in_nanos = |(min, max)| i64::try_from(min).and(i64::try_from(max)).is_ok();
        if stored.data_type == wider.to_string()
            || stored
                .data_type
                .parse()
                .is_ok_and(|stored| always_fits(&stored, wider))
            || (is_time && wider.is_temporal() && split.time_range_nanos().is_none_or(in_nanos))
        {
            return Ok(());
        }
        let options = ReadOptions {
            columns: Some(vec![stored.name.clone()]),
            ..ReadOptions::default()
        };
        let schema = arrow::datatypes::Schema::new([column.field.clone()]).into();
        for batch in self
            .open_split(split, job)?
            .scan(&Query::default(), &options, job)?
        {
            fit(&batch?, &schema).map_err(|error| {
                Error::Data(format!(
                    "these rows need a wider type, which would change a value that the index has \
                     ({error}); cast or rename the column"
                ))
            })?;
        }
        Ok(())
    }
}
