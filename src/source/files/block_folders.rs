//! Finding TSDB blocks in a listing: of a block, a data folder, a snapshot, or a bucket.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::block::{Block, PassedOver};
use crate::core::words::counted;
use crate::storage::{Entry, Location};
use crate::{Error, Job, Result};

const META: &str = "meta.json";
const DELETION_MARK: &str = "deletion-mark.json";
/// What Prometheus, Thanos, Mimir and Cortex keep beside their blocks.
const BESIDE_BLOCKS: [&str; 15] = [
    "wal",
    "wbl",
    "chunks_head",
    "lock",
    "queries.active",
    "snapshots",
    "thanos",
    "thanos.shipper.json",
    "mimir.shipper.json",
    "debug",
    "markers",
    "bucket-index.json.gz",
    "bucket-index-sync-status.json",
    "user-index.json.gz",
    "partitioned-groups",
];
/// The one tenant of a Mimir, and of a Cortex, that has no others.
const SOLE_TENANTS: [&str; 2] = ["anonymous", "fake"];

fn is_number(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit())
}

/// A path's folder, which is empty at the top, and its last part.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn below(base: &Location, folder: &str) -> Location {
    match folder {
        "" => base.clone(),
        _ => base.join(folder),
    }
}

/// What follows the ULID that a folder's name starts with.
fn after_ulid(name: &str) -> Option<&str> {
    let (id, rest) = name.split_at_checked(ulid::ULID_LEN)?;
    ulid::Ulid::from_string(id).is_ok().then_some(rest)
}

/// The server's data folder, if `entry` is a segment of its write-ahead log.
fn folder_of_wal(entry: &Entry) -> Option<Location> {
    let name = entry.location.file_name();
    let wal = (name.len() == 8 && is_number(name)).then(|| entry.location.parent())??;
    (wal.file_name() == "wal").then(|| wal.parent())?
}

fn wal_advice(folder: &Location) -> String {
    format!(
        "the last hours of the server at {folder} are in its WAL, which is not read; for those, \
         read a snapshot (POST /api/v1/admin/tsdb/snapshot) or use remote read"
    )
}

/// Whether a pattern such as `data/*` has turned up one of a local server's other files.
pub(super) fn is_beside_blocks(location: &Location, job: &Job) -> bool {
    let folder = (BESIDE_BLOCKS.contains(&location.file_name())).then(|| location.parent());
    let is_data = |folder: &Location| {
        let path = folder.local_path();
        path.is_some_and(|path| path.join("wal").is_dir() && path.join("chunks_head").is_dir())
    };
    let folder = folder.flatten().filter(is_data);
    folder.inspect(|own| job.warn(wal_advice(own))).is_some()
}

/// The folders of a listing that are blocks, whole or not, each with its files' sizes.
fn block_folders<'a>(
    base: &Location,
    listing: &'a [Entry],
) -> BTreeMap<&'a str, BTreeMap<String, u64>> {
    let mut folders = BTreeMap::<_, BTreeMap<_, _>>::new();
    for entry in listing {
        let (folder, name) = split(&entry.name);
        let folder = match split(folder) {
            (above, "chunks") if is_number(name) => above,
            _ if [META, "index", "tombstones", DELETION_MARK].contains(&name) => folder,
            _ => continue,
        };
        let name = entry.name[folder.len()..].trim_start_matches('/');
        (folders.entry(folder).or_default()).insert(name.to_owned(), entry.size);
    }
    folders.retain(|folder, files| {
        let has = |start: &str| files.keys().any(|name| name.starts_with(start));
        let is_alone = || {
            let inside = format!("{folder}/");
            let first = listing.partition_point(|entry| !folder.is_empty() && entry.name < inside);
            let next = listing.get(first + files.len());
            next.is_none_or(|entry| !folder.is_empty() && !entry.name.starts_with(&inside))
        };
        match after_ulid(below(base, folder).file_name()) {
            Some(_) => has("index") || has("chunks/") || is_alone(),
            None => has("chunks/") && (has(META) || has("index")),
        }
    });
    folders
}

/// The blocks to read from a listing of `base`. None if it is no place of blocks. Where it is one,
/// its other files are not data.
pub(super) fn blocks_in(
    base: &Location,
    listing: &[Entry],
    job: &Job,
) -> Result<Option<Vec<Block>>> {
    let folders = block_folders(base, listing);
    let live = listing.iter().find_map(folder_of_wal);
    let is_known = |entry: &&Entry| {
        let is_own = |part: &str| BESIDE_BLOCKS.contains(&part) || part.starts_with(['.', '_']);
        let mut above = entry.name.match_indices('/');
        entry.name.split('/').any(is_own)
            || folders.contains_key("")
            || above.any(|(end, _)| folders.contains_key(&entry.name[..end]))
    };
    let other = || listing.iter().find(|entry| !is_known(entry));
    if folders.is_empty() {
        return match live.filter(|_| other().is_none()) {
            Some(live) => Err(Error::NotFound(format!(
                "{base} has no block yet: {}",
                wal_advice(&live)
            ))),
            None => Ok(None),
        };
    }
    live.inspect(|live| job.warn(wal_advice(live)));
    if let Some(other) = other() {
        job.warn(format!(
            "{base} holds TSDB blocks, so its other files, such as {}, were passed over; name them \
             to read them",
            other.name
        ));
    }

    let names: BTreeSet<_> = listing.iter().map(|entry| &*entry.name).collect();
    let parents: BTreeSet<_> = folders.keys().map(|folder| split(folder).0).collect();
    let read = |(folder, files): (&&str, &BTreeMap<String, u64>)| {
        let (location, (parent, name)) = (below(base, folder), split(folder));
        // Mimir and Cortex mark a block, or a whole tenant, in the tenant's folder too.
        let is_marked = |what: &str| {
            let mark = format!("{parent}/markers/{what}-{DELETION_MARK}");
            names.contains(mark.trim_start_matches('/'))
        };
        let ending = after_ulid(location.file_name()).unwrap_or_default();
        let (data, above_snapshot) = split(split(parent).0);
        if files.contains_key(DELETION_MARK)
            || ending == ".tmp-for-deletion"
            || is_marked(name)
            || is_marked("tenant")
        {
            return Ok(Err(PassedOver::Deleted));
        } else if ending.starts_with(".tmp") || !files.contains_key(META) {
            return Ok(Err(PassedOver::Unfinished));
        } else if above_snapshot == "snapshots" && parents.contains(data) {
            return Ok(Err(PassedOver::InSnapshot));
        }
        let meta = match location.join(META).read(job) {
            Err(Error::NotFound(_)) => return Ok(Err(PassedOver::Deleted)),
            other => other?,
        };
        let mut block = Block {
            path: location.to_string().trim_end_matches('/').to_owned(),
            files: files.clone(),
            ..Block::default()
        };
        let above = location.parent();
        let described = block.describe(&meta, above.as_ref().map_or("", Location::file_name));
        block.shows_tenant = !parent.is_empty()
            && (block.tenant.as_deref()).is_some_and(|tenant| !SOLE_TENANTS.contains(&tenant));
        Ok(described.map(|()| block))
    };
    let found: Vec<_> = job.parallel(|| folders.par_iter().map(read).collect::<Result<_>>())?;

    let (mut blocks, mut passed) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (folder, block) in folders.keys().zip(found) {
        match block {
            Ok(block) => blocks.push(block),
            Err(why) => passed.entry(why).or_default().push(*folder),
        }
    }
    for (why, folders) in passed {
        let why = match why {
            PassedOver::Unfinished => "unfinished; a later run reads those that get finished",
            PassedOver::Deleted => "marked for deletion",
            PassedOver::Downsampled => "downsampled, and so without raw samples",
            PassedOver::InSnapshot => {
                "in a snapshot beside live blocks; name the snapshot to read it"
            }
        };
        let (count, first) = (folders.len(), below(base, folders[0]));
        job.warn(format!(
            "passed over {}, such as {first}, being {why}",
            counted(count, "block")
        ));
    }
    Ok(Some(blocks))
}
