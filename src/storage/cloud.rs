//! Requests about one key of a bucket, each under the retry layer.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt, PutMode};

use super::bucket::{Bucket, BucketStore};
use super::failure::classify;
use super::runtime::wait;
use crate::{Error, Job, Result};

/// A key, or a prefix of keys.
#[derive(Clone)]
pub(super) struct ObjectKey {
    pub bucket: Arc<Bucket>,
    /// Without a slash at either end.
    pub name: String,
}

/// What one try of a request works with.
pub(super) struct Attempt {
    pub store: Arc<dyn BucketStore>,
    pub path: Path,
    /// An earlier try may have succeeded without our hearing of it.
    pub is_repeat: bool,
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => f.write_str(&self.bucket.url),
            name => write!(f, "{}/{name}", self.bucket.url),
        }
    }
}

impl ObjectKey {
    pub fn path(&self) -> Result<Path> {
        Path::parse(&self.name)
            .map_err(|error| Error::Argument(format!("{self} is not a valid key: {error}")))
    }

    /// A request that retries itself, under the retrier that governs the calling thread.
    pub fn request<T, F>(
        &self,
        verb: &'static str,
        attempt: impl Fn(Attempt) -> F + Send + 'static,
    ) -> Result<BoxFuture<'static, Result<T>>>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let path = self.path()?;
        let client = self.bucket.client()?;
        let key = self.clone();
        let retried = client.retrier.in_force().run_async(move |is_repeat| {
            let key = key.clone();
            let tried = attempt(Attempt {
                store: client.store.clone(),
                path: path.clone(),
                is_repeat,
            });
            tried.map(move |result| {
                result.map_err(|error| classify(&key.bucket, &key, verb, &error))
            })
        });
        Ok(retried.boxed())
    }

    pub fn head(&self, job: &Job) -> Result<Option<ObjectMeta>> {
        let head = |to: Attempt| async move { to.store.head(&to.path).await };
        if self.name.is_empty() {
            return Ok(None);
        }
        match wait(self.request("find", head)?, job) {
            Err(Error::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Reads a range, or all. With `e_tag`, fails if the object is no longer that one.
    pub fn get(
        &self,
        range: Option<Range<u64>>,
        e_tag: Option<String>,
    ) -> Result<BoxFuture<'static, Result<Bytes>>> {
        let options = GetOptions::new().with_range(range).with_if_match(e_tag);
        self.request("read", move |to| {
            let options = options.clone();
            async move { to.store.get_opts(&to.path, options).await?.bytes().await }
        })
    }

    pub fn put(&self, bytes: Bytes, overwrite: bool, job: &Job) -> Result<()> {
        let put = move |to: Attempt| {
            let bytes = bytes.clone();
            async move {
                let mode = match overwrite {
                    true => PutMode::Overwrite,
                    false => PutMode::Create,
                };
                let payload = bytes.clone().into();
                match to.store.put_opts(&to.path, payload, mode.into()).await {
                    // What is in the way may be our own earlier try.
                    Err(error @ object_store::Error::AlreadyExists { .. }) if to.is_repeat => {
                        let found = to.store.get(&to.path).await?.bytes().await?;
                        if found == bytes { Ok(()) } else { Err(error) }
                    }
                    result => result.map(drop),
                }
            }
        };
        wait(self.request("write", put)?, job)
    }

    pub fn delete(&self, job: &Job) -> Result<()> {
        let delete = |to: Attempt| async move { to.store.delete(&to.path).await };
        match wait(self.request("delete", delete)?, job) {
            Err(Error::NotFound(_)) => Ok(()),
            result => result,
        }
    }

    /// Deletes the keys directly below this one that have `names`, in as few requests as may be.
    pub fn delete_below(&self, names: &[String], job: &Job) -> Result<()> {
        let names = names.to_vec();
        let delete = move |to: Attempt| {
            let path = |name: &String| Ok(Path::parse(format!("{}/{name}", to.path))?);
            let paths: Vec<_> = names.iter().map(path).collect();
            let is_absent = |outcome: &object_store::Result<Path>| {
                matches!(outcome, Err(object_store::Error::NotFound { .. }))
            };
            (to.store.delete_stream(stream::iter(paths).boxed()))
                .filter(move |outcome| future::ready(!is_absent(outcome)))
                .try_for_each(|_| future::ok(()))
        };
        wait(self.request("delete", delete)?, job)
    }

    /// The objects below this key whose remaining name begins with `start`. They are asked for page
    /// by page, so that a failure repeats one request and not the whole listing.
    pub fn list(&self, start: &str, job: &Job) -> Result<Vec<ObjectMeta>> {
        let (mut found, mut page_token) = (Vec::new(), None::<String>);
        loop {
            let prefix = match self.name.as_str() {
                "" => start.to_owned(),
                folder => format!("{folder}/{start}"),
            };
            let next = move |to: Attempt| {
                let options = PaginatedListOptions {
                    page_token: page_token.clone(),
                    ..PaginatedListOptions::default()
                };
                let prefix = Some(prefix.clone()).filter(|prefix| !prefix.is_empty());
                async move { to.store.list_paginated(prefix.as_deref(), options).await }
            };
            let page = wait(self.request("list", next)?, job)?;
            found.extend(page.result.objects);
            // An empty page need not be the last, and Azure's last has an empty token.
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok(found);
            }
        }
    }
}
