//! Creating, opening and rebuilding an index.

use super::columns::Columns;
use super::commit::{self, Commit, Operation, to_json};
use super::handle::Index;
use super::log;
use super::metastore::Metastore;
use super::settings::Settings;
use crate::storage::Location;
use crate::{Error, Job, Result};

impl Index {
    /// Creates an index. With `exist_ok`, one that is there already is opened as it is.
    pub fn create(
        location: &Location,
        metastore: Option<&str>,
        settings: Settings,
        exist_ok: bool,
        job: &Job,
    ) -> Result<Self> {
        let settings = settings.checked()?;
        let index = Self::new(
            commit::new_id(),
            location,
            Metastore::new(location, metastore)?,
        );
        let beside = metastore.is_none().then_some(&index.shared.metastore);
        if uid_at(location, beside, job)?.is_none() {
            index.shared.metastore.create_anew(job)?;
            index.data().create_folder()?;
            let mut commit = Commit::new(index.uid(), 1, Operation::Create);
            (commit.settings, commit.columns) = (Some(settings), Some(Columns::default()));
            commit.count_rows(0, 0);
            let record = to_json(&commit)?;
            index.write(job, |transaction| match transaction.last_commit()? {
                0 => transaction.apply(&commit, &record, &Default::default()),
                _ => Ok(()),
            })?;
            // Of several creators, the one whose record this is has won.
            match index.write_record(1, record, job) {
                Ok(()) => return Ok(index),
                Err(Error::Conflict(_)) => index.write(job, |t| t.forget_index())?,
                Err(error) => return Err(error),
            }
        }
        if !exist_ok {
            return Err(Error::AlreadyExists(format!(
                "there is an index at {location} already; open it, or pass exist_ok=True"
            )));
        }
        Self::open(location, metastore, job)
    }

    /// Opens an index. A SQLite file that is named, or is a bucket's cache, is filled as need be.
    pub fn open(location: &Location, metastore: Option<&str>, job: &Job) -> Result<Self> {
        let index = Self::find(location, metastore, job)?;
        let database = &index.shared.metastore;
        let known = match database
            .prepare(false, job)
            .and_then(|()| index.last_commit(job))
        {
            Err(Error::NotFound(_)) => 0,
            Err(Error::Corrupt(_)) if database.is_cache() => {
                database.delete_file(job).map(|()| 0)?
            }
            known => known?,
        };
        // Without its own file, a folder may be one whose writers use PostgreSQL.
        let fills_itself =
            database.is_cache() || (metastore.is_some() && database.file().is_some());
        if known == 0 && fills_itself {
            database.create_anew(job)?;
        } else if known == 0 {
            return Err(Error::Metastore(format!(
                "the index at {location} is not in the metastore {}; pass the metastore= that it \
                 was created with or, if that is lost, call Index.rebuild()",
                index.shared.metastore
            )));
        }
        let last = index.catch_up_from(known, job)?;
        match (index.write_log(last, job)).and_then(|()| index.catch_view_up(last, job)) {
            // A reader need not be allowed to write.
            Ok(()) | Err(Error::Storage(_)) => Ok(index),
            Err(error) => Err(error),
        }
    }

    /// Fills a metastore from the index's log and its splits' footers.
    pub fn rebuild(location: &Location, metastore: Option<&str>, job: &Job) -> Result<Self> {
        let index = Self::find(location, metastore, job)?;
        index.shared.metastore.create_anew(job)?;
        let last = index.catch_up(job)?;
        index.write_log(last, job)?;
        index.catch_view_up(last, job)?;
        Ok(index)
    }

    /// A handle on an index that may not open, for [`Index::verify`] and [`Index::repair`].
    pub fn open_unchecked(location: &Location, address: Option<&str>, job: &Job) -> Result<Self> {
        let metastore = Metastore::new(location, address)?;
        let found = match uid_in_log(location, job)? {
            None => uid_of_splits(location, &metastore, job)?,
            found => found,
        };
        match found {
            Some(uid) => Ok(Self::new(uid, location, metastore)),
            None => Self::find(location, address, job),
        }
    }

    /// Fails if the index has been deleted since this handle was opened, and another has its place.
    pub(super) fn check_not_replaced(&self, job: &Job) -> Result<()> {
        match uid_in_log(self.location(), job)? {
            Some(uid) if uid != self.uid() => Err(Error::Conflict(format!(
                "another index has been created at {} since this one was opened; open it again",
                self.location()
            ))),
            _ => Ok(()),
        }
    }

    fn find(location: &Location, address: Option<&str>, job: &Job) -> Result<Self> {
        if location.local_path().is_some_and(|path| path.is_file()) {
            return Err(Error::NotFound(format!(
                "there is no index at {location}, which is a file; give the index's folder"
            )));
        }
        let metastore = Metastore::new(location, address)?;
        let uid =
            uid_at(location, address.is_none().then_some(&metastore), job)?.ok_or_else(|| {
                Error::NotFound(format!(
                    "there is no index at {location}; check the place, or create one"
                ))
            })?;
        Ok(Self::new(uid, location, metastore))
    }
}

/// The index at `location`: the one of its first log record or, should that be lost, the one of its
/// other records or in the metastore `beside` it.
fn uid_at(location: &Location, beside: Option<&Metastore>, job: &Job) -> Result<Option<String>> {
    if let Some((_, first)) = log::read_record(location, 1, job).map_err(log::advising_repair)? {
        return Ok(Some(first.index_uid));
    }
    match (uid_in_log(location, job)?, beside) {
        (None, Some(metastore)) if !metastore.is_cache() => metastore.only_index(job),
        (found, _) => Ok(found),
    }
}

/// The index that most of the first readable records name.
fn uid_in_log(location: &Location, job: &Job) -> Result<Option<String>> {
    let mut uids = Vec::new();
    let files = location.join("log").list(job)?;
    for number in files.iter().filter_map(|f| log::record_number(&f.name)) {
        match log::read_record(location, number, job) {
            Err(Error::Corrupt(_)) => {}
            read => uids.extend(read?.map(|(_, commit)| commit.index_uid)),
        }
        if let [_, second, third] = &uids[..] {
            return Ok(Some(uids.swap_remove(usize::from(second == third))));
        }
    }
    Ok(uids.into_iter().next())
}

/// The index in the metastore whose splits are at `location`.
fn uid_of_splits(location: &Location, metastore: &Metastore, job: &Job) -> Result<Option<String>> {
    let files = location.join("data").list(job)?;
    let split_ids = files.iter().filter_map(|f| f.name.strip_suffix(".parquet"));
    metastore.index_with_any(split_ids, job)
}
