//! Finding and loading the TSDB blocks that an index does not have yet.
//!
//! A block names the first-level blocks that it was compacted from, so one that holds nothing new is
//! not read. Any other is read, and the index leaves out the samples that it has.

use std::ops::Range;

use super::change::{options_change, row_options};
use super::driver::Driver;
use super::loaded_blocks::{LoadedBlocks, Scope, StoredBlock};
use super::loaded_files::{forget, losses, parse};
use super::task::{BlockLoad, Swap, Unit};
use super::undone::undone;
use super::{Changed, SourceReport, Status};
use crate::Result;
use crate::index::{Again, NewOnly, SourceId};
use crate::source::block_overlap::{precedence, without_repeats};
use crate::source::{Block, PathColumns, Reading, SourceFile};

/// A slice of a large block has a sample for this many bytes of the memory limit.
const MEMORY_BYTES_PER_SAMPLE: u64 = 16;
/// Each slice reads the block's symbols again.
const MOST_SLICES: u64 = 1024;

/// A listed block, and its checkpoint before it is read.
type ListedBlock = (SourceFile, StoredBlock);

fn block_of(file: &SourceFile) -> &Block {
    &file.block.as_ref().expect("only blocks are passed").block
}

fn shared(a: &Range<i64>, b: &Range<i64>) -> Range<i64> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Driver<'_> {
    pub(super) fn load_blocks(&mut self, mut files: Vec<SourceFile>) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        if self.index.is_none() {
            files = without_repeats(files, &Reading::new(&self.reading, &[])?);
        }
        files.sort_by_cached_key(|file| precedence(block_of(file)));
        let mut waiting = self.listed_blocks(files)?;
        // A block waits for the one that it was compacted into, and is read only if that fails.
        while !waiting.is_empty() {
            let mut next = Vec::<ListedBlock>::new();
            for (file, own) in std::mem::take(&mut waiting) {
                let has_all = |(_, other): &ListedBlock| other.contents.has_all_of(&own.contents);
                match next.iter().any(has_all) {
                    true => waiting.push((file, own)),
                    false => next.push((file, own)),
                }
            }
            next.sort_by_key(|(_, own)| own.contents.time_ms.start);
            let (loaded, mut units) = (LoadedBlocks::new(&self.turns.checkpoints)?, Vec::new());
            for (file, record) in next {
                let path = file.path.clone();
                match self.judge_block(file, record, &loaded)? {
                    Ok(load) => units.extend(self.slices_of(load)?),
                    Err((status, why)) => {
                        (self.report.sources).push(SourceReport::new(path, status, why))
                    }
                }
            }
            self.load_all(units)?;
        }
        Ok(())
    }

    /// The blocks that reach into the chosen time. Those that cannot be read are reported.
    fn listed_blocks(&mut self, files: Vec<SourceFile>) -> Result<Vec<ListedBlock>> {
        let (path_columns, time_ms) = (PathColumns::new(&self.reading)?, self.reading.time_ms()?);
        let state = self.index.map(|index| index.state(self.job)).transpose()?;
        let (since_commit, mut listed) = (state.map_or(0, |own| own.last_commit), Vec::new());
        for file in files {
            let block = block_of(&file);
            let values = match block.check().and_then(|()| path_columns.of(&file)) {
                Ok(values) => values.into_iter(),
                Err(error) => {
                    self.fail(file.path, &error.to_string());
                    continue;
                }
            };
            let mut contents = block.contents.clone();
            // A name with a slash stands apart from the external labels.
            let values = values.chain(block.tenant.clone().map(|own| (String::new(), Some(own))));
            let values =
                values.map(|(name, value)| (format!("/{name}"), value.unwrap_or_default()));
            contents.labels.extend(values);
            let record = StoredBlock {
                path: file.path.clone(),
                options: row_options(&self.options.reading),
                ulid: block.ulid.clone(),
                tombstone_bytes: block.tombstone_bytes(),
                contents,
                since_commit,
                ..StoredBlock::default()
            };
            if !shared(&record.contents.time_ms, &time_ms).is_empty() {
                listed.push((file, record));
            }
        }
        Ok(listed)
    }

    /// What to read of a block, or what to report instead.
    fn judge_block(
        &self,
        mut file: SourceFile,
        mut record: StoredBlock,
        loaded: &LoadedBlocks,
    ) -> Result<Result<BlockLoad, (Status, Option<String>)>> {
        let (key, wanted) = (record.key(), Scope::all_of(&self.reading)?);
        let (contents, mut swap) = (record.contents.clone(), Swap::default());
        let holding = |source| loaded.holding(source, &contents);
        let mut kin: Vec<_> = contents.sources.iter().flat_map(|id| holding(id)).collect();
        kin.sort_by_key(|own| &own.ulid);
        kin.dedup_by_key(|own| &own.ulid);

        let mut changed = Vec::new();
        for old in &kin {
            let Some(message) = change(old, &record) else {
                continue;
            };
            let replaces_all = contents.has_all_of(&old.contents)
                && Scope::cover(&wanted, &old.scopes, &old.contents.time_ms);
            match self.options.changed {
                Changed::Report => return Ok(Err((Status::Changed, Some(message)))),
                Changed::Load => {}
                Changed::Replace if replaces_all => {
                    swap.dropped.push(SourceId::of(&old.key()));
                    let lost = losses(&old.key(), &self.turns.checkpoints).into_iter();
                    swap.notes.extend(lost.chain([old.key()]).map(forget));
                }
                Changed::Replace => {
                    let message = format!(
                        "{} would replace only part of what was loaded from {}; read all of that, \
                         or unload it first",
                        file.path, old.path
                    );
                    return Ok(Err((Status::Changed, Some(message))));
                }
            }
            changed.push(&old.ulid);
        }
        // A block that lost rows takes their place, since a fan-out's secondaries still have them.
        let lost = losses(&key, &self.turns.checkpoints);
        if !lost.is_empty()
            && let Some(old) = self.turns.checkpoints.get(&key)
        {
            let old: StoredBlock = parse(&key, old)?;
            if !changed.contains(&&old.ulid)
                && Scope::cover(&wanted, &old.scopes, &contents.time_ms)
            {
                swap.dropped.push(SourceId::of(&key));
            }
        }
        let again = (kin.iter().map(|own| own.since_commit).min()).map(|since_commit| Again {
            since_commit,
            before_ms: kin
                .iter()
                .map(|own| own.contents.time_ms.end)
                .fold(i64::MIN, i64::max),
            replaces: !swap.dropped.is_empty(),
        });
        record.since_commit = again.map_or(record.since_commit, |own| own.since_commit);
        kin.retain(|own| !changed.contains(&&own.ulid));

        let is_read = |old: &StoredBlock| {
            !changed.contains(&&old.ulid)
                && Scope::cover(&old.scopes, &wanted, &old.contents.time_ms)
        };
        let is_whole = swap.dropped.is_empty() && lost.is_empty();
        if is_whole && contents.sources.iter().all(|id| holding(id).any(is_read)) {
            return Ok(Err((Status::AlreadyLoaded, None)));
        }
        // Of a compacted block, only the time of the parents that are not loaded is read.
        let is_new =
            |(id, _): &&(String, _)| !kin.iter().any(|own| own.ulid == *id && is_read(own));
        let parents = &block_of(&file).parents;
        let new = parents.iter().filter(is_new);
        let is_partly_new = is_whole && new.clone().count() < parents.len();
        let hull = |a: Range<i64>, b: Range<i64>| a.start.min(b.start)..a.end.max(b.end);
        let new_ms = new.map(|(_, time_ms)| time_ms.clone()).reduce(hull);
        if let Some((part, new_ms)) = file.block.as_mut().zip(new_ms.filter(|_| is_partly_new)) {
            part.time_ms = new_ms;
        }

        if let Some(old) =
            (loaded.blocks.get(&key)).filter(|_| !swap.dropped.contains(&SourceId::of(&key)))
        {
            record.rows = old.rows;
            if !changed.contains(&&old.ulid) {
                record.scopes = old.scopes.clone();
            }
        }
        Scope::extend(&mut record.scopes, &wanted, &contents.time_ms);
        swap.notes.extend(lost.into_iter().map(forget));
        let is_undone = undone(self.index, &self.turns.checkpoints).contains_key(&key);
        if is_undone && !loaded.blocks.contains_key(&key) {
            swap.drop_undone(&key);
        }
        Ok(Ok(BlockLoad {
            file,
            key,
            record,
            new_only: NewOnly {
                again,
                ..self.reading.new_only()
            },
            swap,
        }))
    }

    /// Cuts a large block into stretches of its series. Its chunks lie in that order, so each byte
    /// of them is fetched once.
    fn slices_of(&self, load: BlockLoad) -> Result<Vec<Unit>> {
        let Some(part) = &load.file.block else {
            return Ok(Vec::new());
        };
        let (own, wanted) = (&part.block.contents.time_ms, self.reading.time_ms()?);
        let read = shared(&shared(own, &wanted), &part.time_ms);
        let length = |time: &Range<i64>| time.end as f64 - time.start as f64;
        let samples = part.block.num_samples as f64 * length(&read) / length(own);
        let per_slice = self.options.memory_limit_bytes / MEMORY_BYTES_PER_SAMPLE;
        let slices = ((samples as u64).div_ceil(per_slice)).clamp(1, MOST_SLICES) as usize;
        Ok((0..slices).map(|slice| load.slice(slice, slices)).collect())
    }
}

/// What to tell the user if the samples of `old` would now give other rows, as part of `new`.
fn change(old: &StoredBlock, new: &StoredBlock) -> Option<String> {
    let has_deletions = old.ulid == new.ulid && old.tombstone_bytes < new.tombstone_bytes;
    let deletions = has_deletions.then(|| {
        format!(
            "samples were deleted from {} after it was loaded; give changed=\"replace\" to take \
             them out of the index, or changed=\"load\" to keep them",
            new.path
        )
    });
    options_change(&new.path, Some(&old.options), &new.options).or(deletions)
}
