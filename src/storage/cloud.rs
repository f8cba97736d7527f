//! Requests about one key of a bucket, each under the retry layer.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use object_store::client::{HttpError, HttpErrorKind};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt, PutMode};

use super::bucket::{Bucket, Busy, Store};
use super::runtime::wait;
use super::transient;
use crate::{Error, Job, Result};

/// A key, or a prefix of keys.
#[derive(Clone)]
pub(super) struct Key {
    pub bucket: Arc<Bucket>,
    /// Without a slash at either end.
    pub name: String,
}

/// What one try of a request works with.
pub(super) struct Attempt {
    pub store: Arc<dyn Store>,
    pub path: Path,
    /// An earlier try may have succeeded without our hearing of it.
    pub is_repeat: bool,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => f.write_str(&self.bucket.url),
            name => write!(f, "{}/{name}", self.bucket.url),
        }
    }
}

impl Key {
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
        let path = Path::parse(&self.name)
            .map_err(|error| Error::Argument(format!("{self} is not a valid key: {error}")))?;
        let client = self.bucket.client()?;
        let key = self.clone();
        let retried = client.retrier.in_force().run_async(move |is_repeat| {
            let key = key.clone();
            let tried = attempt(Attempt {
                store: client.store.clone(),
                path: path.clone(),
                is_repeat,
            });
            tried.map(move |result| result.map_err(|error| key.classify(verb, &error)))
        });
        Ok(retried.boxed())
    }

    fn classify(&self, verb: &str, error: &object_store::Error) -> Error {
        use object_store::Error as E;
        let failed = |cause: &str| format!("cannot {verb} {self}: {}", self.bucket.quote(cause));
        let text = error.to_string();
        let causes = || transient::causes(error);
        if let Some(http) = causes().find_map(|cause| cause.downcast_ref::<HttpError>()) {
            let root = transient::root_cause(error);
            let mut message = failed(&root);
            if text.contains("/latest/api/token") || text.contains("/computeMetadata/") {
                message += "; no credentials were found, so set them in storage_options or the \
                            environment (~/.aws is not read)";
                return Error::Storage(message);
            }
            if http.kind() == HttpErrorKind::InvalidRequest || transient::is_tls_failure(error) {
                return Error::Storage(message + "; check the endpoint");
            }
            let busy = causes().find_map(|cause| cause.downcast_ref::<Busy>());
            return Error::Transient {
                message,
                retry_after: busy.and_then(|busy| busy.retry_after),
            };
        }
        // S3 reports these in the body of a 200 or 400 answer.
        let codes = ["InternalError", "SlowDown", "RequestTimeout"];
        if codes.iter().any(|c| text.contains(&format!("<Code>{c}<"))) {
            return Error::Transient {
                message: failed(&text),
                retry_after: None,
            };
        }
        match error {
            _ if text.contains("NoSuchBucket") || text.contains("ContainerNotFound") => {
                Error::NotFound(format!("the bucket {} does not exist", self.bucket.url))
            }
            E::NotFound { .. } => Error::NotFound(format!("{self} does not exist")),
            E::AlreadyExists { .. } => super::upload::already_exists(self),
            E::Precondition { .. } => Error::Storage(failed("it was replaced while being read")),
            E::PermissionDenied { .. } | E::Unauthenticated { .. } => Error::Storage(failed(
                "access was denied; check the credentials in storage_options or the environment",
            )),
            _ => Error::Storage(failed(&text)),
        }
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

    pub fn list(&self, job: &Job) -> Result<Vec<ObjectMeta>> {
        let list = |to: Attempt| to.store.list(Some(&to.path)).try_collect();
        wait(self.request("list", list)?, job)
    }
}
