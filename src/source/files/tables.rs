//! Folders of Delta, Iceberg and Hudi tables. Beside their live files lie others, with rows that
//! were replaced or deleted, and only the table's own metadata tells the two apart.

use std::collections::hash_map;

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

/// How the names of a table's files end.
const ENDINGS: [&str; 4] = [".parquet", ".orc", ".avro", ".metadata.json"];
const DELTA_LOG: &str = "_delta_log";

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
    /// The names of the files that each Delta table's log has removed.
    removed: HashMap<String, HashSet<String>>,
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
            if let Some(format) = format {
                return Some((format, folder));
            }
            child = folder;
        }
        None
    }

    /// Refuses a file of a table that a folder or a pattern turned up.
    pub fn refuse_found(&mut self, file: &Entry, job: &Job) -> Result<()> {
        let table = self.holding(file, job);
        table.map_or(Ok(()), |(format, folder)| {
            Err(Error::Source(format.refusal(&folder)))
        })
    }

    /// The same for one of several named files, which a shell may have made of a pattern. They may
    /// also be a table's list of its live files, so only one that is known to be dead is refused.
    pub fn refuse_named(&mut self, file: &Entry, job: &Job) -> Result<()> {
        let Some((format, folder)) = self.holding(file, job) else {
            return Ok(());
        };
        if format != TableFormat::Delta {
            job.warn(format.refusal(&folder));
            return Ok(());
        }
        let removed = match self.removed.entry(key(&folder)) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(new) => new.insert(removed_files(&folder, job)?),
        };
        match removed.contains(file.location.file_name()) {
            true => Err(Error::Source(format.refusal(&folder))),
            false => Ok(()),
        }
    }
}

fn key(folder: &Location) -> String {
    folder.to_string().trim_end_matches('/').to_owned()
}

fn removed_files(table: &Location, job: &Job) -> Result<HashSet<String>> {
    #[derive(Deserialize)]
    struct Action {
        remove: Option<Removal>,
    }
    #[derive(Deserialize)]
    struct Removal {
        path: String,
    }
    let mut names = HashSet::default();
    let log = table.join(DELTA_LOG).list(job)?;
    for commit in log.iter().filter(|file| file.name.ends_with(".json")) {
        let bytes = commit.location.read(job)?;
        let actions = serde_json::Deserializer::from_slice(&bytes).into_iter::<Action>();
        let removals = actions
            .map_while(Result::ok)
            .filter_map(|action| action.remove);
        names.extend(removals.filter_map(|file| Some(file.path.rsplit('/').next()?.to_owned())));
    }
    Ok(names)
}
