//! Finding and loading the slices of a remote read that an index does not have yet.
//!
//! A token may be another tenant's, or the same tenant's new one. So each slice records a mark of
//! the token that fetched it, and a digest of its samples. Before a slice passes as loaded under a
//! token with another mark, it is fetched again and compared.
//!
//! ```text
//! remote-salt                   the salt of all marks
//! <server and account> <mark>   the marks whose slices this token was shown to see
//! ```

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;

use super::change::{options_change, row_options};
use super::driver::{Driver, MAX_PASSES};
use super::loaded_files::{losses, parse, set};
use super::task::{SliceRecord, Unit, slice_name};
use super::top_up::{Refetch, Stored, TopUp};
use super::turn::Turns;
use super::undone::{drop_undone_slices, undone};
use super::{Changed, SourceReport, Status, older};
use crate::Result;
use crate::index::{Checkpoint, Index};
use crate::model::names;
use crate::prometheus::read::{RemoteRead, StoredSlice};

const SALT: &str = "remote-salt";

impl Driver<'_> {
    pub(super) fn load_slices(&mut self, remote: &RemoteRead, index: Option<&Index>) -> Result<()> {
        for pass in 1..=MAX_PASSES {
            // An earlier source of this run may have stored some of the same series.
            self.turns = Turns::read(index, self.job)?;
            let before = self.report.sources.len();
            let units = self.new_slices(remote.clone(), index)?;
            self.load_all(units)?;
            if std::mem::take(&mut self.overtaken).is_empty() || pass == MAX_PASSES {
                break;
            }
            let is_open = |own: &mut SourceReport| own.status != Status::Loaded;
            self.report.sources.extract_if(before.., is_open).count();
        }
        Ok(())
    }

    fn new_slices(&mut self, remote: RemoteRead, index: Option<&Index>) -> Result<Vec<Unit>> {
        let with_record = |own: StoredSlice| {
            let record = parse(&own.key, &self.turns.checkpoints[&own.key])?;
            Ok((own, record))
        };
        let stored = remote.stored_slices(&self.turns.checkpoints)?.into_iter();
        let stored: Vec<Stored> = stored.map(with_record).collect::<Result<_>>()?;
        let mut notes = Vec::new();
        let marks = match self.marks_seen(&remote, &stored, index, &mut notes) {
            Ok(marks) => marks,
            Err(error) => {
                self.job.check()?;
                self.fail(remote.to_string(), &error.to_string());
                return Ok(Vec::new());
            }
        };
        let is_foreign = |record: &SliceRecord| !marks.contains(&record.token);
        if (stored.iter()).any(|(_, record)| is_foreign(record) && record.rows > 0) {
            let message = format!(
                "{remote} was loaded with another token, and this one gets other samples for that \
                 time. If it is another tenant's, name the tenant in a header such as X-Tenant; if \
                 the server has since dropped or gained samples, give a start after the loaded time"
            );
            let report = SourceReport::new(remote.to_string(), Status::Changed, Some(message));
            self.report.sources.push(report);
            return Ok(Vec::new());
        }

        let (options, mut again) = (row_options(&self.options.reading), Vec::new());
        let mut checkpoints = self.turns.checkpoints.clone();
        let mut stored = stored;
        // What one tenant found empty says nothing of another.
        for (own, _) in stored.extract_if(.., |(own, r)| is_foreign(r) && !own.has_same_selectors) {
            checkpoints.remove(&own.key);
        }
        let undone = undone(index, &checkpoints);
        let replaces = self.options.changed == Changed::Replace;
        for slice @ (own, record) in stored.iter().filter(|(own, _)| own.has_same_selectors) {
            let name = slice_name(&remote, &own.slice);
            let has_lost = !losses(&own.key, &checkpoints).is_empty();
            let change = options_change(&name, record.options.as_ref(), &options);
            // Release 0.2.0 applied no reading options, and its rows cannot be taken out.
            let is_older = record.options.is_none() && record.rows > 0;
            match change.filter(|_| record.rows > 0) {
                Some(message) if !replaces => {
                    let report = SourceReport::new(name, Status::Changed, Some(message));
                    self.report.sources.push(report);
                }
                _ if is_older && has_lost => self.job.warn(older::unrecorded(&name)),
                _ if is_older && !options.is_empty() => {}
                _ if is_older && replaces => again.push((slice, Refetch::Missing)),
                _ if replaces => again.push((slice, Refetch::Replace)),
                _ if has_lost || is_foreign(record) || undone.contains_key(&own.key) => {
                    again.push((slice, Refetch::Mend))
                }
                _ => again.push((slice, Refetch::IfRecent)),
            }
        }
        let note = |key, value| {
            notes.push(set(key, value));
            Ok(())
        };
        let missing = remote.resume(&checkpoints, note, self.job)?;
        let top_up = TopUp {
            remote: &remote,
            stored: &stored,
            checkpoints: &checkpoints,
            reading: &self.options.reading,
            token: &marks[0],
            index,
        };
        let mut loads = top_up.loads(again, missing, self.job)?;
        for load in loads
            .iter_mut()
            .filter(|load| undone.contains_key(&load.key))
        {
            if checkpoints.contains_key(&load.key) {
                load.swap.drop_undone(&load.key);
            }
        }
        drop_undone_slices(undone, &checkpoints, &remote, &mut loads)?;
        let units = loads.into_iter().map(|load| Unit::Slice(Box::new(load)));
        self.after_notes(notes, units.collect())
    }

    /// The marks of the tokens that see what `remote`'s does. New slices get the first.
    fn marks_seen(
        &self,
        remote: &RemoteRead,
        stored: &[Stored],
        index: Option<&Index>,
        notes: &mut Vec<Checkpoint>,
    ) -> Result<Vec<String>> {
        let checkpoints = &self.turns.checkpoints;
        let known_salt = checkpoints.get(SALT).map(|salt| parse(SALT, salt));
        let salt =
            (known_salt.transpose()?).unwrap_or_else(|| hex::encode(rand::random::<[u8; 16]>()));
        let own = remote.token_mark(&salt);
        if !own.is_empty() && !checkpoints.contains_key(SALT) {
            notes.push(set(SALT.to_owned(), &salt));
        }
        let key = format!("{} {own}", remote.account_name());
        let known = checkpoints.get(&key).map(|marks| parse(&key, marks));
        let mut marks: Vec<String> = known.transpose()?.unwrap_or_default();
        let mut others = BTreeMap::<&str, Vec<&Stored>>::new();
        for slice @ (_, record) in stored {
            if record.rows > 0 && record.token != own && !marks.contains(&record.token) {
                others.entry(&record.token).or_default().push(slice);
            }
        }
        let known = marks.len();
        for (mark, mut slices) in others {
            // The latest may have gained late samples, and the oldest may have been dropped.
            slices.sort_by_key(|(own, _)| own.slice);
            let mut tried = vec![slices.len() - 1, slices.len() / 2, 0];
            tried.dedup();
            for position in tried {
                if self.gets_same_samples(remote, slices[position], index)? {
                    marks.push(mark.to_owned());
                    break;
                }
            }
        }
        if marks.len() > known {
            notes.push(set(key, &marks));
        }
        marks.push(own);
        Ok(marks)
    }

    /// Whether the server gives `remote` the samples that were stored for a slice.
    fn gets_same_samples(
        &self,
        remote: &RemoteRead,
        (stored, record): &Stored,
        index: Option<&Index>,
    ) -> Result<bool> {
        let found = remote.fetch_again(stored, self.job)?;
        if let Some(digest) = record.samples {
            return Ok(digest == found.digest);
        }
        // Release 0.2.0 kept no digest. Its count must agree, and the index must have a sample.
        let sample = found.last.filter(|_| found.count == record.rows);
        let Some(((query, bits), index)) = sample.zip(index) else {
            return Ok(false);
        };
        for batch in index.scan(&query, None, self.job)? {
            let batch = batch?;
            let values = batch.column_by_name(names::VALUE);
            let values = values.and_then(|values| values.as_primitive_opt::<Float64Type>());
            if (values.into_iter().flatten().flatten()).any(|value| value.to_bits() == bits) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
