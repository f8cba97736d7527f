//! A receiver of remote writes, and what its answers mean.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::prometheus::proto;
use crate::storage::{Endpoint, Retrier};
use crate::{Error, Job, Result};

/// Marks a URL as Prometheus's, on the command line and in the metastore.
const SCHEME_PREFIX: &str = "prometheus+";

/// A receiver of remote writes. The serde form holds its credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteWrite {
    /// Where requests go.
    pub endpoint: Endpoint,
    /// The most samples in a request.
    pub max_samples: usize,
    /// Whether names go out as they are, rather than with `_` for what Prometheus 2 does not allow.
    pub utf8_names: bool,
}

/// Why a receiver refused the samples of a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    message: String,
}

impl Rejection {
    /// The typed error. The protocol has no error codes, so the receiver's wording is all that
    /// tells the kinds apart.
    pub fn to_error(&self) -> Error {
        let words = self.message.to_ascii_lowercase().replace('-', " ");
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let kind = if says(&["duplicate sample", "sample duplicate timestamp"]) {
            Error::DuplicateSample
        } else if says(&["out of order"]) {
            Error::OutOfOrderSample
        } else if says(&["out of bounds", "too old", "too far in"]) {
            Error::OutOfBounds
        } else {
            Error::Remote
        };
        kind(self.message.clone())
    }
}

impl RemoteWrite {
    /// Sends one request. A refusal of its samples is a [`Rejection`]; one of the sender, such as
    /// bad credentials, is an error, as the next request would fare no better.
    pub(super) fn send(
        &self,
        body: &Bytes,
        retrier: &Retrier,
        job: &Job,
    ) -> Result<Option<Rejection>> {
        let mut headers = proto::BODY_HEADERS.to_vec();
        headers.push(("x-prometheus-remote-write-version", "0.1.0"));
        let mut tries = 0;
        retrier.run(job, || {
            tries += 1;
            let mut answer = self.endpoint.post(&headers, body.clone(), job)?;
            match answer.status().as_u16() {
                200..=299 if answer.content_type().starts_with("text/html") => {
                    Err(Error::Remote(format!(
                        "{} answered with a web page, so it is no remote write receiver; the \
                         path is usually /api/v1/write",
                        self.endpoint
                    )))
                }
                200..=299 => Ok(None),
                400 | 409 | 413 | 422 => {
                    let mut message = answer.refusal();
                    if tries > 1 {
                        message += "; this was a retry, so the receiver may hold these samples \
                                    from a try whose answer was lost";
                    }
                    Ok(Some(Rejection { message }))
                }
                _ => Err(Error::Remote(answer.refusal())),
            }
        })
    }
}

impl fmt::Display for RemoteWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME_PREFIX}{}", self.endpoint)?;
        match self.endpoint.tenant_digest() {
            Some(digest) => write!(f, "#{digest}"),
            // A name without '#' says that the URL alone is enough to deliver the same samples.
            None if self.utf8_names => f.write_str("#utf8"),
            None => Ok(()),
        }
    }
}
