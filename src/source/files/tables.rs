//! Folders of indexes, and of Delta, Iceberg and Hudi tables. Beside their live files lie others,
//! with rows that were replaced or deleted, and only their own metadata tells the two apart.

use std::collections::hash_map;

use foldhash::{HashMap, HashSet};

use super::delta::{DELTA_LOG, wholly_live_files};
use super::lineage::{INDEX_MARK, Lineage};
use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

/// How the names of a table's files end.
const ENDINGS: [&str; 4] = [".parquet", ".orc", ".avro", ".metadata.json"];

#[derive(Clone, Copy, PartialEq)]
enum TableFormat {
    Delta,
    Iceberg,
    Hudi,
}

impl TableFormat {
    /// The table whose metadata `path` is, and the length of the path of that table's folder.
    fn of_file(path: &str) -> Option<(Self, usize)> {
        let inside = |folder: &str| {
            let mut starts = path.match_indices(folder).map(|(at, _)| at);
            starts.find(|at| *at == 0 || path[..*at].ends_with('/'))
        };
        let iceberg = || inside("metadata/").filter(|_| path.contains(".metadata.json"));
        (inside("_delta_log/").map(|at| (Self::Delta, at)))
            .or_else(|| inside(".hoodie/").map(|at| (Self::Hudi, at)))
            .or_else(|| iceberg().map(|at| (Self::Iceberg, at)))
    }

    /// The table that `folder` is, of which `child` is a part. A store that denies a look outside
    /// the source shows none.
    fn of_folder(folder: &Location, child: &str, job: &Job) -> Option<Self> {
        let files = |name: &str| folder.join(name).list(job).unwrap_or_default();
        let is_iceberg = |file: &Entry| file.name.contains(".metadata.json");
        if !files(DELTA_LOG).is_empty() {
            Some(Self::Delta)
        } else if child == "data" && files("metadata").iter().any(is_iceberg) {
            Some(Self::Iceberg)
        } else {
            let is_hudi = folder.join(".hoodie/hoodie.properties").exists(job);
            is_hudi.is_ok_and(|is_hudi| is_hudi).then_some(Self::Hudi)
        }
    }

    fn refusal(self, folder: &Location) -> String {
        let (name, way_out) = match self {
            Self::Delta => ("a Delta", "polars.scan_delta(TABLE).sink_parquet(FILE)"),
            Self::Iceberg => (
                "an Iceberg",
                "polars.scan_iceberg(TABLE).sink_parquet(FILE)",
            ),
            Self::Hudi => (
                "a Hudi",
                "spark.read.format(\"hudi\").load(TABLE).write.parquet(FOLDER)",
            ),
        };
        format!(
            "{folder} is {name} table, whose files also hold rows that were replaced or deleted; \
             export its live rows and read those, as with {way_out}"
        )
    }
}

/// What is known of the folders above the files of one search.
#[derive(Default)]
pub(super) struct TableFolders {
    known: HashMap<String, Option<TableFormat>>,
    /// Whether a folder is an index.
    indexes: HashMap<String, bool>,
    /// For each index or Delta table, the places of the files whose rows are all live.
    live: HashMap<String, HashSet<String>>,
}

impl TableFolders {
    /// Notes the tables that a listing of `base` shows.
    pub fn learn(&mut self, base: &Location, listing: &[Entry]) {
        for entry in listing {
            if let Some((format, length)) = TableFormat::of_file(&entry.name) {
                let folder = match entry.name[..length].trim_end_matches('/') {
                    "" => base.clone(),
                    below => base.join(below),
                };
                self.known.insert(key(&folder), Some(format));
            }
        }
    }

    fn is_index(&mut self, folder: &Location, job: &Job) -> Result<bool> {
        Ok(match self.indexes.entry(key(folder)) {
            hash_map::Entry::Occupied(known) => *known.get(),
            hash_map::Entry::Vacant(new) => *new.insert(folder.join(INDEX_MARK).exists(job)?),
        })
    }

    /// The index that has `file` in one of its `folders`.
    fn index_holding(
        &mut self,
        file: &Entry,
        folders: &[&str],
        job: &Job,
    ) -> Result<Option<Location>> {
        let folder =
            (file.location.parent()).filter(|folder| folders.contains(&folder.file_name()));
        match folder.and_then(|folder| folder.parent()) {
            Some(index) if self.is_index(&index, job)? => Ok(Some(index)),
            _ => Ok(None),
        }
    }

    /// The table that a file is part of. The folders within its own name were listed, and only
    /// those above are looked into.
    fn holding(&mut self, file: &Entry, job: &Job) -> Option<(TableFormat, Location)> {
        ENDINGS.iter().find(|ending| file.name.ends_with(*ending))?;
        let (mut child, listed) = (file.location.clone(), file.name.matches('/').count());
        for height in 0.. {
            let folder = child.parent()?;
            let look = || TableFormat::of_folder(&folder, child.file_name(), job);
            let is_partition = folder.file_name().contains('=');
            let format = match height < listed || is_partition {
                true => self.known.get(&key(&folder)).copied().flatten(),
                false => *self.known.entry(key(&folder)).or_insert_with(look),
            };
            // An index has a Delta log too, for other engines.
            if let Some(format) = format
                && !self.is_index(&folder, job).unwrap_or(false)
            {
                return Some((format, folder));
            }
            child = folder;
        }
        None
    }

    /// Refuses a file of a table that a folder or a pattern turned up.
    pub fn refuse_found(&mut self, file: &Entry, job: &Job) -> Result<()> {
        if let Some(index) = self.index_holding(file, &["data", "log"], job)? {
            return Err(index_refusal(&index));
        }
        let table = self.holding(file, job);
        table.map_or(Ok(()), |(format, folder)| {
            Err(Error::Source(format.refusal(&folder)))
        })
    }

    /// Refuses a named file, which a shell may have made of a pattern, unless all its rows are known
    /// to be live. A split that is named alone is read as it is, since it describes itself.
    pub fn refuse_named(&mut self, file: &Entry, has_several: bool, job: &Job) -> Result<()> {
        if has_several && let Ok(Some(index)) = self.index_holding(file, &["data"], job) {
            let splits = || {
                let lineage = Lineage::read(&index, job)?;
                let places = lineage.live_files().map(|split| split.location.to_string());
                Ok(places.collect())
            };
            return match self.is_live(file, &index, splits)? {
                true => Ok(()),
                false => Err(index_refusal(&index)),
            };
        }
        let Some((format, folder)) = self.holding(file, job) else {
            return Ok(());
        };
        let files = || wholly_live_files(&folder, job);
        match format == TableFormat::Delta && self.is_live(file, &folder, files)? {
            true => Ok(()),
            false => Err(Error::Source(format.refusal(&folder))),
        }
    }

    /// Whether `file` is among those that `find` gives. It is called once for each folder.
    fn is_live(
        &mut self,
        file: &Entry,
        folder: &Location,
        find: impl FnOnce() -> Result<HashSet<String>>,
    ) -> Result<bool> {
        let live = match self.live.entry(key(folder)) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => new.insert(find()?),
        };
        Ok(live.contains(&file.location.to_string()))
    }
}

fn key(folder: &Location) -> String {
    folder.to_string().trim_end_matches('/').to_owned()
}

/// An index's folder also holds splits that were replaced, or never committed.
fn index_refusal(index: &Location) -> Error {
    Error::Argument(format!(
        "{index} is an index, whose folder also holds rows that are not live; give that very \
         folder as a source"
    ))
}
