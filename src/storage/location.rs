//! The name of a file or folder, local or in a bucket, and what can be done with it.

use std::fmt;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::ObjectMeta;

use super::bucket::{Bucket, Provider};
use super::cloud::ObjectKey;
use super::local::{self, failed};
use super::runtime::wait;
use super::secrets::StorageOptions;
use crate::{Error, Job, Result};

/// A file or folder. It displays as an absolute path or a URL, never with credentials.
#[derive(Clone)]
pub struct Location {
    pub(super) address: Address,
    trailing_slash: bool,
}

#[derive(Clone)]
pub(super) enum Address {
    Local(PathBuf),
    Cloud(ObjectKey),
}

/// A file that exists.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Where it is.
    pub location: Location,
    /// Its path below the listed folder, with `/` between the parts.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// When it was last written.
    pub modified: SystemTime,
    /// An object store's ETag, in quotes.
    pub e_tag: Option<String>,
}

impl Location {
    /// Reads a path, or a `file`, `s3`, `gs`, `az` or `abfss` URL. Keys are taken literally.
    pub fn parse(text: &str, options: &StorageOptions) -> Result<Self> {
        let refuse = |why: String| Err(Error::Argument(why));
        if text.is_empty() {
            return refuse("the location is empty; give a path or a URL".into());
        }
        let is_scheme = |s: &str| {
            s.len() > 1 && (s.chars()).all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
        };
        let Some((scheme, rest)) = text.split_once("://").filter(|(s, _)| is_scheme(s)) else {
            if let Some((scheme, rest)) = text.split_once(':')
                && Provider::of_scheme(scheme).is_some()
                && rest.starts_with(['/', '\\'])
            {
                return refuse(format!(
                    "the location has one slash after {scheme}:, as pathlib leaves of a URL; give \
                     {scheme}://bucket/key as text, or begin a folder of that name with ./"
                ));
            }
            return Ok(match (text.strip_prefix("~/"), std::env::home_dir()) {
                (Some(rest), Some(home)) => Self::local(home.join(rest)),
                _ => Self::local(text),
            });
        };
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "file" {
            let path = url::Url::parse(text).ok();
            return match path.and_then(|url| url.to_file_path().ok()) {
                Some(path) => Ok(Self::local(path)),
                None => refuse("a file:// URL must hold an absolute path: file:///data/x".into()),
            };
        }
        // From here on the text may hold a credential, so messages do not repeat it.
        let Some(provider) = Provider::of_scheme(&scheme) else {
            return refuse(format!(
                "{scheme}:// locations are not supported; use a path, s3://, gs:// or az://"
            ));
        };
        let (bucket, name) = rest.split_once('/').unwrap_or((rest, ""));
        let has_user = bucket.contains('@') && provider != Provider::Azure;
        let has_signature = ["?sig=", "&sig=", "-Signature="]
            .iter()
            .any(|s| rest.contains(s));
        if bucket.is_empty() || bucket.contains(':') || has_user || has_signature {
            return refuse(format!(
                "write the location as {scheme}://bucket/key; credentials and the endpoint go in \
                 storage_options or the environment"
            ));
        }
        let root = Self::at(Address::Cloud(ObjectKey {
            bucket: Arc::new(Bucket::new(provider, bucket, options)?),
            name: String::new(),
        }));
        Ok(root.join(name))
    }

    /// A local path, made absolute now so that it outlives a change of the working folder.
    pub fn local(path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        let trailing_slash = path.to_string_lossy().ends_with(std::path::is_separator);
        let path = std::path::absolute(&path).unwrap_or(path);
        Self {
            address: Address::Local(path.components().collect()),
            trailing_slash,
        }
    }

    fn at(address: Address) -> Self {
        Self {
            address,
            trailing_slash: false,
        }
    }

    /// The location below this one. `name` may have several parts, with `/` between them.
    pub fn join(&self, name: &str) -> Self {
        let parts = name.split('/').filter(|part| !part.is_empty());
        let address = match &self.address {
            Address::Local(path) => {
                let mut path = path.clone();
                path.extend(parts);
                Address::Local(path)
            }
            Address::Cloud(key) => {
                let base = Some(key.name.as_str()).filter(|base| !base.is_empty());
                Address::Cloud(ObjectKey {
                    bucket: key.bucket.clone(),
                    name: base.into_iter().chain(parts).collect::<Vec<_>>().join("/"),
                })
            }
        };
        Self {
            address,
            trailing_slash: name.ends_with('/'),
        }
    }

    /// The folder above, unless this is a root or a bucket.
    pub fn parent(&self) -> Option<Self> {
        Some(Self::at(match &self.address {
            Address::Local(path) => Address::Local(path.parent()?.to_owned()),
            Address::Cloud(key) if key.name.is_empty() => return None,
            Address::Cloud(key) => Address::Cloud(ObjectKey {
                bucket: key.bucket.clone(),
                name: key.name.rsplit_once('/').unwrap_or_default().0.to_owned(),
            }),
        }))
    }

    /// The last part of the name.
    pub fn file_name(&self) -> &str {
        let name = match &self.address {
            Address::Local(path) => path.file_name().and_then(|name| name.to_str()),
            Address::Cloud(key) => key.name.rsplit('/').next(),
        };
        name.unwrap_or_default()
    }

    /// The path, if this is local.
    pub fn local_path(&self) -> Option<&Path> {
        match &self.address {
            Address::Local(path) => Some(path),
            Address::Cloud(_) => None,
        }
    }

    /// The options that a bucket's location was parsed with; none for a local one.
    pub fn options(&self) -> &StorageOptions {
        static NONE: LazyLock<StorageOptions> = LazyLock::new(StorageOptions::default);
        match &self.address {
            Address::Local(_) => &NONE,
            Address::Cloud(key) => &key.bucket.options,
        }
    }

    /// Whether this is a local folder, a bucket, or was written with a trailing slash.
    pub fn is_folder(&self) -> bool {
        self.trailing_slash
            || match &self.address {
                Address::Local(path) => path.is_dir(),
                Address::Cloud(key) => key.name.is_empty(),
            }
    }

    /// Text that is equal for two spellings of one place.
    pub fn identity(&self) -> String {
        match &self.address {
            Address::Local(path) => local::resolve(path).display().to_string(),
            Address::Cloud(key) => format!("{}/{}", key.bucket.identity(), key.name),
        }
    }

    /// The whole file.
    pub fn read(&self, job: &Job) -> Result<Bytes> {
        match &self.address {
            Address::Local(path) => Ok(fs::read(path).map_err(failed("read", path))?.into()),
            Address::Cloud(key) => wait(key.get(None, None)?, job),
        }
    }

    /// The file's size and age; `None` if there is nothing or a folder.
    pub fn stat(&self, job: &Job) -> Result<Option<Entry>> {
        let name = self.file_name().to_owned();
        match &self.address {
            Address::Local(path) => local_entry(path, name),
            Address::Cloud(key) => Ok(key.head(job)?.map(|meta| cloud_entry(key, meta, name))),
        }
    }

    /// Whether there is a file.
    pub fn exists(&self, job: &Job) -> Result<bool> {
        Ok(self.stat(job)?.is_some())
    }

    /// The files below this folder at any depth, by name. A missing folder has none. A bucket's
    /// empty objects are left out: consoles and Hadoop mark each folder with one, `name/`, which
    /// object_store lists as the file `name`.
    pub fn list(&self, job: &Job) -> Result<Vec<Entry>> {
        self.list_starting("", job)
    }

    /// Those files of [`list`](Self::list) whose names begin with `start`. A bucket is asked for
    /// no others.
    pub fn list_starting(&self, start: &str, job: &Job) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        match &self.address {
            Address::Local(folder) => {
                for found in walkdir::WalkDir::new(folder)
                    .min_depth(1)
                    .follow_links(true)
                {
                    job.check()?;
                    let path = match found {
                        Ok(found) => found.into_path(),
                        Err(error) => match error.io_error().map(std::io::Error::kind) {
                            // A link back to a folder above, or a file deleted meanwhile.
                            None | Some(ErrorKind::NotFound) => continue,
                            Some(_) => return Err(failed("list", folder)(error.into())),
                        },
                    };
                    let below = path.strip_prefix(folder).unwrap_or(&path);
                    let parts: Vec<_> = below.iter().map(|part| part.to_string_lossy()).collect();
                    entries.extend(local_entry(&path, parts.join("/"))?);
                }
            }
            Address::Cloud(key) => {
                for meta in key
                    .list(start, job)?
                    .into_iter()
                    .filter(|meta| meta.size > 0)
                {
                    let below = meta.location.as_ref().strip_prefix(&key.name);
                    let name = below.unwrap_or_default().trim_start_matches('/').to_owned();
                    if !name.is_empty() {
                        entries.push(cloud_entry(key, meta, name));
                    }
                }
            }
        }
        entries.retain(|entry| entry.name.starts_with(start));
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Deletes the file, if there is one.
    pub fn delete(&self, job: &Job) -> Result<()> {
        match &self.address {
            Address::Local(path) => match fs::remove_file(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                result => result.map_err(failed("delete", path)),
            },
            Address::Cloud(key) => key.delete(job),
        }
    }

    /// Deletes those of the files `names` that this folder has.
    pub fn delete_files(&self, names: &[String], job: &Job) -> Result<()> {
        match &self.address {
            Address::Local(_) => (names.iter())
                .try_for_each(|name| job.check().and_then(|()| self.join(name).delete(job))),
            Address::Cloud(key) => key.delete_below(names, job),
        }
    }

    /// Makes the folder and those above it. Buckets need none.
    pub fn create_folder(&self) -> Result<()> {
        self.local_path().map_or(Ok(()), local::create_folder)
    }

    /// Makes the folder's entries durable.
    pub fn sync_folder(&self) -> Result<()> {
        self.local_path().map_or(Ok(()), local::sync_folder)
    }
}

fn local_entry(path: &Path, name: String) -> Result<Option<Entry>> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => Ok(Some(Entry {
            location: Location::at(Address::Local(path.to_owned())),
            name,
            size: metadata.len(),
            modified: metadata.modified().map_err(failed("find", path))?,
            e_tag: None,
        })),
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err(failed("find", path)(error))
        }
        _ => Ok(None),
    }
}

/// A listing gives times with a fraction, and on Azure ETags without quotes, where the answer about
/// one object does not. Both are brought to the form of that answer.
fn cloud_entry(near: &ObjectKey, meta: ObjectMeta, name: String) -> Entry {
    let secs = meta.last_modified.timestamp().try_into().unwrap_or(0);
    let quoted = |tag: String| format!("\"{}\"", tag.trim_start_matches("W/").trim_matches('"'));
    Entry {
        location: Location::at(Address::Cloud(ObjectKey {
            bucket: near.bucket.clone(),
            name: meta.location.into(),
        })),
        name,
        size: meta.size,
        modified: SystemTime::UNIX_EPOCH + Duration::from_secs(secs),
        e_tag: meta.e_tag.map(quoted),
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Local(path) => path.display().fmt(f),
            Address::Cloud(key) => key.fmt(f),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
