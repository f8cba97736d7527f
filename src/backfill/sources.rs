//! What backfills have loaded into an index, and taking a source out again.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::change::RowOptions;
use super::loaded_blocks::LoadedBlocks;
use super::loaded_files::{LoadedFiles, forget, forget_path, ids_of, losses, parse, place_of};
use super::older;
use super::task::{SliceRecord, slice_name};
use super::turn::Turns;
use crate::index::{Index, SourceId};
use crate::prometheus::read::{RemoteRead, describe_slice};
use crate::{Error, Job, Result};

/// A file, a block, or a slice of a remote read, that an index has.
#[derive(Serialize)]
pub struct LoadedSource {
    /// The path at which it was last seen, or its server, selectors and time.
    pub source: String,
    /// A name that no other source has.
    pub id: SourceId,
    /// The rows that were read from it.
    pub rows_read: u64,
    /// Those that the index still has. None if they have no recorded source.
    pub rows: Option<u64>,
    /// The reading options that it was loaded with, if they were recorded.
    pub options: Option<RowOptions>,
    /// False if a repair took out some of its rows.
    pub is_complete: bool,
    #[serde(skip)]
    key: String,
}

/// Which sources to unload.
pub enum Wanted {
    /// The one with this path, name or id, or else the blocks below this folder.
    Named(String),
    /// The slices of this read that lie in its time.
    Remote(Box<RemoteRead>),
}

/// What an unload did.
#[derive(Serialize)]
pub struct Unloaded {
    /// The names of the sources that it took out.
    pub sources: Vec<String>,
    /// Their rows.
    pub rows_removed: u64,
    /// The number of its commit.
    pub commit: Option<u64>,
}

fn listed(
    checkpoints: &BTreeMap<String, Value>,
    loaded: &LoadedFiles,
) -> Result<Vec<LoadedSource>> {
    let source = |key: &String, source, rows_read, options| LoadedSource {
        source,
        id: SourceId::of(key),
        rows_read,
        rows: None,
        options,
        is_complete: losses(key, checkpoints).is_empty(),
        key: key.clone(),
    };
    let files = loaded.files.iter();
    let mut sources: Vec<_> = files
        .map(|(key, own)| source(key, own.path.clone(), own.rows, own.options.clone()))
        .collect();
    for (key, own) in LoadedBlocks::new(checkpoints)?.blocks {
        sources.push(source(&key, own.path, own.rows, Some(own.options)));
    }
    for (key, value) in checkpoints {
        if let Some((server, slice)) = describe_slice(key, value) {
            let SliceRecord { rows, options, .. } = parse(key, value)?;
            sources.push(source(key, slice_name(&server, &slice), rows, options));
        }
    }
    sources.sort_by(|a, b| a.source.cmp(&b.source));
    Ok(sources)
}

impl Index {
    /// What backfills have loaded, by name.
    pub fn sources(&self, job: &Job) -> Result<Vec<LoadedSource>> {
        let checkpoints = self.checkpoints(job)?;
        let mut sources = listed(&checkpoints, &LoadedFiles::new(&checkpoints)?)?;
        let live = self.source_rows(job)?;
        for source in sources.iter_mut().filter(|own| own.options.is_some()) {
            let counts = ids_of(&source.key).map(|id| live.get(&Some(id)).copied().unwrap_or(0));
            source.rows = Some(counts.iter().sum());
        }
        Ok(sources)
    }

    /// Removes the rows of a source and forgets it, in one commit, so that it can load again.
    pub fn unload(&self, wanted: &Wanted, job: &Job) -> Result<Unloaded> {
        loop {
            let mut turns = Turns::read(Some(self), job)?;
            let loaded = LoadedFiles::new(&turns.checkpoints)?;
            let sources = self.chosen(wanted, &turns.checkpoints, &loaded)?;
            let (mut dropped, mut keys, mut notes) = (Vec::new(), Vec::new(), Vec::new());
            for LoadedSource {
                source,
                key,
                options,
                rows_read,
                ..
            } in &sources
            {
                // Its rows are surely gone only if the index has none without a recorded source.
                if options.is_none() && *rows_read > 0 && self.source_rows(job)?.contains_key(&None)
                {
                    let advice = older::unrecorded(source);
                    return Err(Error::Argument(format!("nothing was unloaded: {advice}")));
                }
                dropped.extend(ids_of(key));
                keys.extend(
                    losses(key, &turns.checkpoints)
                        .into_iter()
                        .chain([key.clone()]),
                );
                let places = loaded.paths.iter().filter(|(_, seen)| seen.source == *key);
                notes.extend(places.flat_map(|(place, _)| forget_path(place)));
            }
            notes.extend(LoadedBlocks::read_again_without(&keys, &turns.checkpoints)?);
            notes.extend(keys.into_iter().map(forget));
            if let Some(committed) = turns.commit(self, (&[], &dropped), notes, |_| false, job)? {
                return Ok(Unloaded {
                    sources: sources.into_iter().map(|own| own.source).collect(),
                    rows_removed: committed.rows_removed,
                    commit: committed.commit,
                });
            }
        }
    }

    fn chosen(
        &self,
        wanted: &Wanted,
        checkpoints: &BTreeMap<String, Value>,
        loaded: &LoadedFiles,
    ) -> Result<Vec<LoadedSource>> {
        let mut sources = listed(checkpoints, loaded)?;
        let name = match wanted {
            Wanted::Remote(remote) => {
                let slices = remote.stored_slices(checkpoints)?.into_iter();
                let slices = slices.filter(|own| own.has_same_selectors);
                let keys: foldhash::HashSet<_> = slices.map(|own| own.key).collect();
                sources.retain(|own| keys.contains(&own.key));
                remote.to_string()
            }
            Wanted::Named(name) => {
                let storage = self.location().options();
                let place = place_of(name, storage);
                let blocks = LoadedBlocks::new(checkpoints)?.blocks;
                let is_below = |own: &LoadedSource| {
                    let path = blocks
                        .contains_key(&own.key)
                        .then(|| place_of(&own.source, storage));
                    path.is_some_and(|path| Path::new(&path).starts_with(&place))
                };
                if sources.iter().any(is_below) {
                    sources.retain(is_below);
                    return Ok(sources);
                }
                let at_path = loaded.source_at(&place).map(|source| loaded.key(source));
                sources.retain(|own| {
                    [&own.source, &own.id.to_string()].contains(&name)
                        || at_path == Some(&own.key)
                        || (loaded.files.contains_key(&own.key) && own.source == place)
                });
                if sources.len() > 1 {
                    let ids: Vec<_> = sources.iter().map(|own| own.id.to_string()).collect();
                    return Err(Error::Argument(format!(
                        "several sources were loaded as {name}; give the id of one: {}",
                        ids.join(", ")
                    )));
                }
                name.clone()
            }
        };
        match sources.is_empty() {
            true => Err(Error::NotFound(format!(
                "the index has no source {name}; sources lists those that it has. Rows that were \
                 appended have no recorded source; remove them with delete"
            ))),
            false => Ok(sources),
        }
    }
}
