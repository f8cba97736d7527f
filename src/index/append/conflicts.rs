//! Looks for two values of one sample among splits, whatever their order, in bounded memory.

use std::collections::BTreeMap;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use crate::index::Index;
use crate::index::catalog::columns::Columns;
use crate::index::catalog::settings::Settings;
use crate::index::catalog::window;
use crate::model::{Identity, Role, Roles, names, time, unite};
use crate::sort::check_samples;
use crate::split::SplitMetadata;
use crate::split::read::{Query, ReadOptions, Strings};
use crate::{Job, Result, Table};

/// What a row takes while it is checked, beside the codes of its labels.
const BYTES_PER_ROW: u64 = 48;
const BYTES_PER_LABEL: u64 = 4;

impl Index {
    /// Fails with [`crate::Error::DuplicateSample`] if a series has two values at one time in
    /// `splits`. A window that does not fit the memory is checked in shares, by a hash of each
    /// row's series and time.
    pub(in crate::index) fn check_conflicts(
        &self,
        splits: &[SplitMetadata],
        (columns, settings): (&Columns, &Settings),
        memory_limit_bytes: u64,
        job: &Job,
    ) -> Result<()> {
        let (Some(time), Some(_)) = (&columns.time, columns.get(names::VALUE)) else {
            return Ok(());
        };
        let wanted = |name: &str| {
            columns.holds_labels(name)
                || [&time.name, names::VALUE, names::HISTOGRAM].contains(&name)
        };
        let roles = |table: &Table| {
            let tags = columns.spec(&settings.schema, &table.schema).tags;
            Roles::of(
                &table.schema,
                table.schema.index_of(&time.name).ok(),
                tags.as_deref(),
            )
        };
        let mut windows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for split in splits {
            let window = window::start_secs(split, settings.window_secs);
            windows.entry(window).or_default().push(split);
        }
        for splits in windows.into_values().filter(|splits| splits.len() > 1) {
            let rows: u64 = splits.iter().map(|split| split.num_rows).sum();
            let row_bytes = BYTES_PER_ROW + BYTES_PER_LABEL * columns.columns.len() as u64;
            let shares = (rows * row_bytes).div_ceil(memory_limit_bytes);
            for share in 0..shares {
                let mut kept = Vec::new();
                for split in &splits {
                    let names = split.columns.iter().map(|column| column.name.clone());
                    let options = ReadOptions {
                        columns: Some(names.filter(|name| wanted(name)).collect()),
                        strings: Strings::Stored,
                        ..ReadOptions::default()
                    };
                    for batch in
                        self.open_split(split, job)?
                            .scan(&Query::default(), &options, job)?
                    {
                        let rows = columns.widened(batch?.into())?;
                        kept.push(match shares {
                            1 => rows.batches[0].clone(),
                            _ => share_of(&rows, &roles(&rows)?, (share, shares), job)?,
                        });
                    }
                }
                let table = unite(kept, |union| union)?;
                check_samples(&table, &roles(&table)?, job)?;
            }
        }
        Ok(())
    }
}

/// Those rows of a table of one batch that fall in one of several shares.
fn share_of(
    rows: &Table,
    roles: &Roles,
    (share, shares): (u64, u64),
    job: &Job,
) -> Result<RecordBatch> {
    let batch = &rows.batches[0];
    let Some(position) = roles.find(Role::Time) else {
        return Ok(batch.slice(0, 0));
    };
    let ticks = time::ticks(batch.column(position))?;
    let is_kept = Identity::of_table(rows, &roles.labels(), job, |groups, identity| {
        let keys = identity.series_keys(&groups.first_rows, job)?;
        let is_kept = |(group, tick): (&u32, &i64)| {
            let series = keys[*group as usize] as u64;
            xxhash_rust::xxh3::xxh3_64_with_seed(&tick.to_le_bytes(), series) % shares == share
        };
        let rows = groups.of_row.iter().zip(ticks.values());
        Ok(BooleanArray::from(rows.map(is_kept).collect::<Vec<_>>()))
    })?;
    Ok(filter_record_batch(batch, &is_kept)?)
}
