//! From paths, folders, globs and URLs to files.

mod block;
mod block_folders;
mod delta;
mod lineage;
mod tables;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use globset::{GlobBuilder, GlobMatcher};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

pub use self::block::{Block, BlockContents, BlockPart, Labels};
use self::block_folders::{blocks_in, is_beside_blocks};
use self::lineage::INDEX_MARK;
pub use self::lineage::{Lineage, SplitPlan, split_id};
use self::tables::TableFolders;
use super::pipes::copied_from;
use super::rejects;
use crate::storage::{Entry, Location, StorageOptions};
use crate::{Error, Job, Result};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// Endings of files that lie beside data, or that are still being written.
const NOT_DATA: [&str; 12] = [
    ".crc",
    ".md5",
    ".sha1",
    ".sha256",
    ".md",
    ".html",
    ".pdf",
    ".png",
    ".ipynb",
    ".tmp",
    ".part",
    ".crdownload",
];
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A file, or a TSDB block, as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFile {
    /// Its absolute path or URL.
    pub path: String,
    /// Its length in bytes.
    pub size_bytes: u64,
    /// Text that changes whenever the file is written.
    pub version: String,
    e_tag: Option<String>,
    /// For a pipe, whose `path` is only a name: the file that holds its bytes.
    copy: Option<String>,
    /// Whether it is read as part of an index, whose rows get no values from folders.
    is_split: bool,
    /// For a live split, the splits of its index. It does not travel to workers.
    #[serde(skip)]
    pub lineage: Option<Arc<Lineage>>,
    /// For a block, whose `path` is its folder's: what is to be read of it.
    pub block: Option<BlockPart>,
}

impl From<&Entry> for SourceFile {
    fn from(entry: &Entry) -> Self {
        let modified = entry
            .modified
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_nanos();
        let mark = entry
            .e_tag
            .clone()
            .or_else(|| inode_change(&entry.location))
            .unwrap_or_default();
        let place = entry.location.to_string();
        let (path, copy) = match entry.location.local_path().and_then(copied_from) {
            Some(pipe) => (pipe, Some(place)),
            None => (place, None),
        };
        Self {
            path,
            copy,
            is_split: false,
            lineage: None,
            block: None,
            size_bytes: entry.size,
            version: format!("{}-{modified}-{mark}", entry.size),
            e_tag: entry.e_tag.clone(),
        }
    }
}

impl From<Block> for SourceFile {
    fn from(block: Block) -> Self {
        Self {
            path: block.path.clone(),
            size_bytes: block.files.values().sum(),
            version: format!("{}-{}", block.ulid, block.tombstone_bytes()),
            e_tag: None,
            copy: None,
            is_split: false,
            lineage: None,
            block: Some(block.into()),
        }
    }
}

/// Copying tools restore a file's time of modification, but cannot set this one.
#[cfg(unix)]
fn inode_change(location: &Location) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let metadata = location.local_path()?.metadata().ok()?;
    Some(format!("{}.{}", metadata.ctime(), metadata.ctime_nsec()))
}

#[cfg(not(unix))]
fn inode_change(_location: &Location) -> Option<String> {
    None
}

impl SourceFile {
    /// A split of an index.
    pub fn of_split(entry: &Entry) -> Self {
        Self {
            is_split: true,
            ..entry.into()
        }
    }

    /// Where its bytes are.
    pub fn location(&self, storage: &StorageOptions) -> Result<Location> {
        Location::parse(self.copy.as_ref().unwrap_or(&self.path), storage)
    }

    /// Fails if the file has been written since it was listed.
    pub fn check_unchanged(&self, storage: &StorageOptions, job: &Job) -> Result<()> {
        if self.block.is_some() {
            // A block is never written again, but a compaction removes it.
            return self
                .location(storage)?
                .join("meta.json")
                .open(job)
                .map(drop);
        }
        let now = self.location(storage)?.stat(job)?;
        // An ETag alone decides, since a store's listing and its objects may disagree on the time.
        let is_same = |now: Self| match &self.e_tag {
            Some(_) => (&now.e_tag, now.size_bytes) == (&self.e_tag, self.size_bytes),
            None => now.version == self.version,
        };
        if now.as_ref().map(Self::from).is_some_and(is_same) {
            return Ok(());
        }
        Err(Error::Source(
            "it changed while it was being read; run again once it is complete".into(),
        ))
    }

    /// The values of the `key=value` folders above the file; the innermost wins.
    pub fn hive(&self) -> Vec<(String, Option<String>)> {
        hive_values(if self.is_split { "" } else { &self.path })
    }
}

/// The values of the `key=value` folders in a path.
pub fn hive_values(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut values: Vec<(String, Option<String>)> = Vec::new();
    for (key, value) in path
        .rsplit(std::path::is_separator)
        .skip(1)
        .filter_map(|folder| folder.split_once('='))
    {
        let key = decode(key);
        if !key.is_empty() && values.iter().all(|(inner, _)| *inner != key) {
            values.insert(
                0,
                (
                    key,
                    (!matches!(value, "" | HIVE_NULL)).then(|| decode(value)),
                ),
            );
        }
    }
    values
}

fn is_hidden(part: &str) -> bool {
    part.starts_with(['.', '_']) && !part.contains('=') || part.starts_with("~$")
}

struct FileSearch<'a> {
    /// Each file, and the identity of its place.
    found: Vec<(String, SourceFile)>,
    tables: TableFolders,
    /// Whether there are several sources, which a shell may have made of one pattern.
    has_several: bool,
    /// Whether the source at hand is a place of blocks, which may have none to read.
    has_met_blocks: bool,
    destination: Option<String>,
    job: &'a Job,
}

impl FileSearch<'_> {
    /// Adds a file that a folder or a pattern turned up, unless it is not data.
    fn add(&mut self, entry: Entry) -> Result<()> {
        let name = entry.name.to_ascii_lowercase();
        if name.split('/').any(is_hidden)
            || name.ends_with(rejects::SUFFIX)
            || name.ends_with("$folder$")
            || self.is_in_destination(&entry.location)
        {
            return Ok(());
        }
        self.tables.refuse_found(&entry, self.job)?;
        match NOT_DATA.iter().find(|ending| name.ends_with(*ending)) {
            Some(ending) => self.job.warn(format!(
                "files that end in {ending} were passed over; name one to read it"
            )),
            None => self.keep(&entry),
        }
        Ok(())
    }

    fn keep(&mut self, entry: &Entry) {
        self.found.push((entry.location.identity(), entry.into()));
    }

    /// Adds the live splits of an index.
    fn index(&mut self, index: &Location) -> Result<()> {
        if self.is_in_destination(&index.join(INDEX_MARK)) {
            return Ok(());
        }
        let (lineage, before) = (Arc::new(Lineage::read(index, self.job)?), self.found.len());
        for entry in lineage.live_files() {
            let mut split = SourceFile::of_split(entry);
            split.lineage = Some(Arc::clone(&lineage));
            self.found.push((entry.location.identity(), split));
        }
        match self.found.len() == before {
            true => Err(Error::NotFound(format!("the index {index} holds no rows"))),
            false => Ok(()),
        }
    }

    fn is_in_destination(&self, location: &Location) -> bool {
        self.destination.as_ref().is_some_and(|destination| {
            let place = location.identity();
            let rest = place.strip_prefix(destination.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.starts_with(std::path::is_separator))
        })
    }

    fn folder(&mut self, folder: &Location) -> Result<()> {
        let listing = folder.list(self.job)?;
        if listing.iter().any(|entry| entry.name == INDEX_MARK) {
            return self.index(folder);
        }
        self.tables.learn(folder, &listing);
        self.add_all(folder, listing)
    }

    /// Adds the blocks among these entries below `base`, or if there are none, the files.
    fn add_all(&mut self, base: &Location, mut listing: Vec<Entry>) -> Result<()> {
        listing.retain(|entry| !self.is_in_destination(&entry.location));
        let Some(blocks) = blocks_in(base, &listing, self.job)? else {
            return listing.into_iter().try_for_each(|entry| self.add(entry));
        };
        self.has_met_blocks = true;
        for block in blocks {
            let place = Location::parse(&block.path, base.options())?.identity();
            self.found.push((place, block.into()));
        }
        Ok(())
    }

    /// Adds what `pattern` matches below `base`; a folder that matches brings its files.
    fn glob(&mut self, base: &Location, pattern: &str) -> Result<()> {
        self.job.check()?;
        let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
        // Going level by level spares the folders that cannot match.
        let Some(path) = base.local_path().filter(|_| !first.contains("**")) else {
            let matcher = matcher(pattern)?;
            let start = pattern
                .split(|c| WILDCARDS.contains(&c) || c == '\\')
                .next();
            let mut listing = base.list_starting(start.unwrap_or_default(), self.job)?;
            self.tables.learn(base, &listing);
            listing.retain(|entry| {
                let folders = entry
                    .name
                    .match_indices('/')
                    .map(|(end, _)| &entry.name[..end]);
                folders
                    .chain([&*entry.name])
                    .any(|name| matcher.is_match(name))
            });
            return self.add_all(base, listing);
        };
        if !path.is_dir() {
            return Ok(());
        }
        let matcher = matcher(first)?;
        let children = path
            .read_dir()
            .and_then(|children| children.map(|child| Ok(child?.file_name())).collect());
        let mut children: Vec<_> = children.map_err(|error| Error::io(base, error))?;
        children.sort();
        for name in children.into_iter().filter(|name| {
            matcher.is_match(name) && (name == first || !is_hidden(&name.to_string_lossy()))
        }) {
            let child = Location::local(path.join(name));
            match child.stat(self.job)? {
                _ if is_beside_blocks(&child, self.job) => {}
                Some(entry) if rest.is_empty() => self.add(entry)?,
                Some(_) => {}
                None if rest.is_empty() => self.folder(&child)?,
                None => self.glob(&child, rest)?,
            }
        }
        Ok(())
    }

    fn source(&mut self, text: &str, storage: &StorageOptions) -> Result<()> {
        let location = Location::parse(text, storage)?;
        if self.has_several && is_beside_blocks(&location, self.job) {
            return Ok(());
        }
        let before = self.found.len();
        // Windows refuses to look up a name with a wildcard.
        let literal = match location.is_folder() {
            true => None,
            false => location.stat(self.job).or_else(|error| {
                if text.contains(WILDCARDS) && location.local_path().is_some() {
                    Ok(None)
                } else {
                    Err(error)
                }
            })?,
        };
        match (literal, text.find(WILDCARDS)) {
            (Some(entry), _) => {
                if self.has_several || location.local_path().is_some() {
                    (self.tables).refuse_named(&entry, self.has_several, self.job)?;
                }
                self.keep(&entry);
            }
            (None, Some(_)) if !location.local_path().is_some_and(|path| path.is_dir()) => {
                let (mut base, mut parts) = (location.clone(), Vec::new());
                while base.to_string().contains(WILDCARDS)
                    && !base.local_path().is_some_and(|path| path.is_dir())
                {
                    parts.insert(0, base.file_name().to_owned());
                    base = base.parent().ok_or_else(|| {
                        Error::Argument(format!("{location}: a bucket's name cannot be a pattern"))
                    })?;
                }
                self.glob(&base, &parts.join("/"))?;
            }
            (None, _) => self.folder(&location)?,
        }
        if !std::mem::take(&mut self.has_met_blocks) && self.found.len() == before {
            let is_folder = location.local_path().map(|path| path.is_dir());
            return Err(Error::NotFound(match is_folder {
                Some(true) => format!(
                    "the folder {location} holds no data file; hidden files and the destination's \
                     own are left out"
                ),
                _ if text.contains(WILDCARDS) => format!("no data file matches {location}"),
                Some(false) => format!("there is no file or folder {location}"),
                None => format!("there is no object {location}, and no data file lies below it"),
            }));
        }
        Ok(())
    }
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    Ok(glob
        .map_err(|error| Error::Argument(error.to_string()))?
        .compile_matcher())
}

/// The files and blocks that `sources` name, each once: in the order given, and by name within a folder.
/// Folders and patterns leave out hidden files and markers such as `_SUCCESS`. They also leave out
/// what lies inside `destination`.
pub fn list(
    sources: &[String],
    storage: &StorageOptions,
    destination: Option<&Location>,
    job: &Job,
) -> Result<Vec<SourceFile>> {
    let mut search = FileSearch {
        found: Vec::new(),
        tables: TableFolders::default(),
        has_several: sources.len() > 1,
        has_met_blocks: false,
        destination: destination.map(Location::identity),
        job,
    };
    sources
        .iter()
        .try_for_each(|source| search.source(source, storage))?;
    // The series of two tenants must not pass for one.
    let parts = search
        .found
        .iter_mut()
        .filter_map(|own| own.1.block.as_mut());
    let parts: Vec<_> = parts.filter(|part| part.block.tenant.is_some()).collect();
    if parts
        .iter()
        .any(|own| own.block.tenant != parts[0].block.tenant)
    {
        (parts.into_iter()).for_each(|part| Arc::make_mut(&mut part.block).shows_tenant = true);
    }
    let mut seen = HashSet::new();
    Ok((search.found.into_iter())
        .filter(|(place, file)| seen.insert((place.clone(), file.hive())))
        .map(|(_, file)| file)
        .collect())
}
