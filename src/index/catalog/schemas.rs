//! Changing an index's sort schema, and the schemas that it has had.

use serde::Serialize;

use super::commit::Operation;
use super::handle::Index;
use super::settings::Settings;
use crate::model::SortSchema;
use crate::{Job, Result};

/// An entry of an index's schema history.
#[derive(Serialize)]
pub struct SchemaChange {
    /// The schema of splits written from then on.
    pub schema: SortSchema,
    /// The commit that set it.
    pub commit: u64,
    /// When, in milliseconds since 1970.
    pub time_ms: i64,
}

impl Index {
    /// Changes the order of the splits written from now on, by open appenders too.
    pub fn set_schema(&self, schema: &SortSchema, job: &Job) -> Result<()> {
        self.commit(Operation::SetSchema, &[], job, |_, state, commit| {
            let changed = state.settings.schema.to_string() != schema.to_string();
            let settings = Settings {
                schema: schema.clone(),
                ..state.settings
            };
            if !state.columns.columns.is_empty() {
                let spec = state.columns.spec(schema, &state.columns.schema());
                let warnings = spec.bind(&state.columns.schema())?.warnings;
                // A name that no column has may still be a key in a map.
                if !state.columns.keys_overflowed {
                    warnings.into_iter().for_each(|warning| job.warn(warning));
                }
                settings.in_layout(crate::Table::new(state.columns.schema(), Vec::new()), None)?;
            }
            commit.settings = Some(settings);
            Ok(changed)
        })?;
        Ok(())
    }

    /// Every schema that the index has had, oldest first.
    pub fn schema_history(&self, job: &Job) -> Result<Vec<SchemaChange>> {
        let commits =
            self.peek_caught_up(job, |transaction| transaction.commits_with_settings())?;
        let changes = commits.into_iter().filter_map(|commit| {
            Some(SchemaChange {
                schema: commit.settings?.schema,
                commit: commit.number,
                time_ms: commit.time_ms,
            })
        });
        let mut changes: Vec<_> = changes.collect();
        changes.dedup_by_key(|change| change.schema.to_string());
        Ok(changes)
    }
}
