//! What a backfill works out before it loads: how files must be read to fit the index, and what
//! their first rows show.

use super::options::BackfillOptions;
use crate::index::{Index, Settings};
use crate::model::names;
use crate::source::{self, ColumnType, Reading, ReadingOptions, Summary};
use crate::{Job, Result};

impl Index {
    /// Has files take this index's spelling of columns, their types and its name for the time.
    /// Returns the names of its columns.
    pub(super) fn adapt(&self, reading: &mut ReadingOptions, job: &Job) -> Result<Vec<String>> {
        let state = self.state(job)?;
        let sorted = state.settings.schema.columns().iter();
        reading.spellings = sorted.map(|column| column.name.clone()).collect();
        let is_time =
            |name: &&String| reading.time_column == [name.as_str()] || source::is_time_name(name);
        let pinned = state.columns.time.as_ref().map(|time| time.name.clone());
        reading.needs_time = pinned.is_some() || state.settings.window_secs.is_some();
        let time = pinned.or(state.settings.time_column).or(reading
            .spellings
            .iter()
            .find(is_time)
            .cloned());
        reading.time_name = Some(time.unwrap_or(names::TIMESTAMP.to_owned()));
        let columns = state.columns.columns.iter();
        reading.stored_types = (columns.clone().filter(|column| !column.only_nulls))
            .filter_map(|column| {
                Some((
                    column.name().to_owned(),
                    ColumnType::of(column.field.data_type())?,
                ))
            })
            .collect();
        Ok(columns.map(|column| column.name().to_owned()).collect())
    }
}

impl BackfillOptions {
    /// What the first rows of the files show, as `index` would take them, or else a new one with
    /// the settings `planned`. None if no file can be read, and where rows are loaded into an index
    /// that has had some. A missing source is an error.
    pub fn summary(
        &self,
        index: Option<&Index>,
        planned: Settings,
        job: &Job,
    ) -> Result<Option<Summary>> {
        let settings = match index.map(|index| index.state(job)).transpose()? {
            Some(state) if !self.dry_run && !state.columns.columns.is_empty() => return Ok(None),
            Some(state) => state.settings,
            None => planned,
        };
        let mut options = self.reading.clone();
        let columns = index
            .map(|index| index.adapt(&mut options, job))
            .transpose()?;
        let reading = Reading::new(&options, &columns.unwrap_or_default())?;
        let files = source::list(
            &self.paths,
            &options.storage,
            index.map(Index::location),
            job,
        )?;
        let summary = Summary::of_files(
            &files,
            &reading,
            self.dry_run,
            settings.tags.as_deref(),
            job,
        )?;
        Ok(summary.map(|summary| summary.with_window(settings.window_secs)))
    }
}
