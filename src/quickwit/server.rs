//! An index of a running Quickwit, and what it asks of splits.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kind::SplitKind;
use super::metastore::Metastore;
use super::staging::now;
use super::{DEFAULT_WINDOW_SECS, NAME, dialect};
use crate::model::{SortSchema, names};
use crate::split::{SplitMetadata, WriteOptions};
use crate::storage::{Endpoint, Location, Retrier, StorageOptions};
use crate::{Error, Job, Result};

const DEFAULT_SORT_FIELDS: &str =
    "metric_name|service|env|datacenter|region|host|timeseries_id|timestamp_secs/V2";

/// Which index of a server is meant, and how to write to it. It holds credentials.
#[derive(Clone, Serialize, Deserialize)]
pub struct QuickwitOptions {
    index_id: String,
    /// Where this machine finds the index's files, if that is not where the server does.
    index_uri: Option<String>,
    storage_options: StorageOptions,
    #[serde(default)]
    truncate_times: bool,
}

/// A destination. It displays as the URL that commands take for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Quickwit {
    /// The server's gRPC port, or its REST port.
    pub endpoint: Endpoint,
    options: QuickwitOptions,
}

/// The index as the server describes it now.
pub struct QuickwitIndex {
    pub(super) metastore: Metastore,
    pub(super) files: Location,
    /// The server merges splits only with those that have this very text.
    pub(super) sort_fields: String,
    pub(super) schema: SortSchema,
    pub(super) window_secs: u64,
    /// How rows are written for it.
    pub(super) options: WriteOptions,
    /// Its retention deletes splits that end by this second.
    pub(super) expired_secs: u64,
}

impl Quickwit {
    /// Checks the settings. The server is not asked yet.
    pub fn new(endpoint: Endpoint, options: QuickwitOptions) -> Result<Self> {
        SplitKind::of_index(&options.index_id)?;
        if endpoint.to_string().trim_end_matches('/') != endpoint.origin() {
            return Err(Error::Argument(format!(
                "{endpoint} has a path; give only the server, as in http://host:7281"
            )));
        }
        Ok(Self { endpoint, options })
    }

    /// Text that is equal for two spellings of one index.
    pub fn identity(&self) -> String {
        format!("{}/{}", self.endpoint.identity(), self.options.index_id)
    }

    /// Asks the server what the index is like.
    pub fn open(&self, job: &Job) -> Result<QuickwitIndex> {
        let metastore = self.find_metastore(job)?;
        let setting = |path| metastore.config.pointer(path);
        let text = |path| setting(path).and_then(Value::as_str);
        let sort_fields = text("/indexing_settings/parquet_indexing/sort_fields");
        let sort_fields = sort_fields.unwrap_or(DEFAULT_SORT_FIELDS).to_owned();
        let window_secs = setting("/indexing_settings/parquet_indexing/window_duration_secs");
        let window_secs = (window_secs.and_then(Value::as_u64)).unwrap_or(DEFAULT_WINDOW_SECS);
        let options = WriteOptions {
            layout: crate::split::LayoutName(NAME),
            window_secs: Some(window_secs),
            truncate_times: self.options.truncate_times,
            ..WriteOptions::default()
        };
        options.validate()?;
        let retention = text("/retention/period").map(humantime::parse_duration);
        let retention = (retention.transpose())
            .map_err(|error| Error::Remote(format!("the retention period of {self}: {error}")))?;
        Ok(QuickwitIndex {
            files: self.files(text("/index_uri").unwrap_or_default())?,
            schema: dialect::from_quickwit(&sort_fields)?,
            expired_secs: retention.map_or(0, |period| now().saturating_sub(period).as_secs()),
            sort_fields,
            window_secs,
            options,
            metastore,
        })
    }

    /// Most users know a server by its REST port, and gRPC is on the next one by default.
    fn find_metastore(&self, job: &Job) -> Result<Metastore> {
        let index_id = &self.options.index_id;
        let (mut endpoint, mut may_be_rest) = (self.endpoint.clone(), true);
        let found = Retrier::default().run(job, || {
            let opened = Metastore::open(endpoint.clone(), index_id, job);
            if opened.is_ok() || !std::mem::take(&mut may_be_rest) {
                return opened;
            }
            let answer = endpoint.get(&format!("/api/v1/indexes/{index_id}"), job);
            if !answer.is_ok_and(|answer| answer.status().is_success()) {
                return opened;
            }
            endpoint = endpoint.on_next_port();
            Metastore::open(endpoint.clone(), index_id, job)
        });
        found.map_err(|error| match error {
            Error::NotFound(_) => Error::NotFound(format!(
                "{endpoint} has no index {index_id}; create it with POST /api/v1/indexes"
            )),
            error => error.context(format!(
                "{self} was not opened (it needs the index, and the gRPC port of a node that runs \
                 the metastore, 7281 by default)"
            )),
        })
    }

    /// Quickwit never checks that a split's file exists, so a folder that is only on its own
    /// machine must not be made anew on this one.
    fn files(&self, index_uri: &str) -> Result<Location> {
        let given = self.options.index_uri.as_deref();
        let files = Location::parse(given.unwrap_or(index_uri), &self.options.storage_options)?;
        let Some(folder) = files.local_path() else {
            return Ok(files);
        };
        let is_near = given.is_some() || self.endpoint.is_loopback();
        if folder.is_dir() || (is_near && folder.parent().is_some_and(|above| above.is_dir())) {
            return Ok(files);
        }
        Err(Error::NotFound(format!(
            "the files of {self} belong in {files}, which is no folder on this machine; mount the \
             server's folder, and give its path as index_uri"
        )))
    }
}

impl fmt::Display for Quickwit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (server, index_id) = (self.endpoint.origin(), &self.options.index_id);
        write!(f, "quickwit+{server}/{index_id}")
    }
}

impl QuickwitIndex {
    pub(super) fn file(&self, split_id: &str) -> Location {
        self.files.join(&format!("{split_id}.parquet"))
    }

    /// Refuses a split that is in Quickwit's layout, but was made for another index.
    pub(super) fn check_fit(&self, split: &SplitMetadata) -> Result<()> {
        let own = dialect::to_quickwit(&self.schema)?;
        if !self.schema.contains(names::TIMESTAMP_SECS) {
            return Err(Error::Rejected(format!(
                "Quickwit would merge into disorder by the index's sort fields {:?}; make them \
                 {own:?}",
                self.sort_fields
            )));
        }
        let Some(summary) = split.quickwit_summary() else {
            return Ok(());
        };
        let (id, window) = (&split.split_id, summary.window_duration_secs);
        let sort_fields = dialect::to_quickwit(&split.sort_schema)?;
        if (window, &sort_fields) == (self.window_secs, &own) {
            return Ok(());
        }
        Err(Error::Rejected(format!(
            "split {id} has a window of {window} s and the sort fields {sort_fields:?}, and the \
             Quickwit index has {} s and {own:?}; change its indexing_settings.parquet_indexing, \
             or rewrite() this index to match and send() it",
            self.window_secs
        )))
    }
}
