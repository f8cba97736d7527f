//! A receiver of remote writes, and what its answers mean.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::encode;
use super::requests::WriteRequest;
use crate::prometheus::{proto, proto_v2};
use crate::storage::{Endpoint, Retrier};
use crate::{Error, Job, Result};

/// Marks a URL as Prometheus's, on the command line and in the metastore.
const SCHEME_PREFIX: &str = "prometheus+";

/// A version of remote write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// What every receiver takes.
    #[default]
    #[serde(rename = "1.0")]
    V1,
    /// It has metadata, and its receivers say how much they wrote.
    #[serde(rename = "2.0")]
    V2,
}

/// How requests are made.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Sending {
    /// The most samples in a request.
    pub max_samples: usize,
    /// The most requests that wait for their answer at once.
    pub max_in_flight: usize,
    /// Whether names go out as they are, rather than with `_` for what Prometheus 2 does not allow.
    pub utf8_names: bool,
    /// The version to try first.
    pub protocol: Protocol,
}

impl Default for Sending {
    fn default() -> Self {
        Self {
            max_samples: 10_000,
            max_in_flight: 4,
            utf8_names: false,
            protocol: Protocol::V1,
        }
    }
}

/// A receiver of remote writes. The serde form holds its credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteWrite {
    /// Where requests go.
    pub endpoint: Endpoint,
    pub(super) options: Sending,
    /// Whether it has turned out to take 1.0 only.
    #[serde(skip)]
    lacks_v2: Arc<AtomicBool>,
}

/// What became of a request that was answered.
enum Outcome {
    Written,
    Rejected(String),
    /// The receiver did not understand 2.0.
    Unsupported,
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
    /// Checks the options.
    pub fn new(endpoint: Endpoint, options: Sending) -> Result<Self> {
        for (name, value, most) in [
            ("max_samples", options.max_samples, i32::MAX as usize),
            ("max_in_flight", options.max_in_flight, 64),
        ] {
            if !(1..=most).contains(&value) {
                return Err(Error::Argument(format!(
                    "{name}={value} is out of range; give 1 to {most}"
                )));
            }
        }
        Ok(Self {
            endpoint,
            options,
            lacks_v2: Arc::default(),
        })
    }

    /// The version of the next request.
    pub(super) fn protocol(&self) -> Protocol {
        match self.lacks_v2.load(Relaxed) {
            true => Protocol::V1,
            false => self.options.protocol,
        }
    }

    /// Sends one request. A refusal of its samples is a [`Rejection`]; one of the sender, such as
    /// bad credentials, is an error, as the next request would fare no better.
    ///
    /// A request holds `retrying` from its first failure on. Those in flight together thus retry in
    /// turn, and neither crowd a receiver that asks for less nor use up the budget between them.
    pub(super) fn send(
        &self,
        request: &WriteRequest<'_>,
        retrier: &Retrier,
        retrying: &Mutex<()>,
        job: &Job,
    ) -> Result<Option<Rejection>> {
        let (mut protocol, mut turn) = (self.protocol(), None);
        loop {
            let body = proto::compress(&match protocol {
                Protocol::V1 => encode::v1(request),
                Protocol::V2 => encode::v2(request),
            })?;
            let outcome = retrier.run(job, || {
                let outcome = self.post(request, protocol, &body, job);
                if turn.is_none() && matches!(outcome, Err(Error::Transient { .. })) {
                    turn = Some(retrying.lock());
                }
                outcome
            });
            match outcome? {
                Outcome::Unsupported => protocol = Protocol::V1,
                Outcome::Written => {
                    let has_fallen_back =
                        protocol != self.options.protocol && request.samples() > 0;
                    if has_fallen_back && !self.lacks_v2.swap(true, Relaxed) {
                        job.warn(format!(
                            "{} does not take remote write 2.0, so it is sent 1.0",
                            self.endpoint
                        ));
                    }
                    return Ok(None);
                }
                Outcome::Rejected(mut message) => {
                    if turn.is_some() {
                        message += "; this was a retry, so the receiver may hold these samples \
                                    from a try whose answer was lost";
                    }
                    return Ok(Some(Rejection { message }));
                }
            }
        }
    }

    fn post(
        &self,
        request: &WriteRequest<'_>,
        protocol: Protocol,
        body: &Bytes,
        job: &Job,
    ) -> Result<Outcome> {
        const VERSION: &str = "x-prometheus-remote-write-version";
        let mut headers = proto::BODY_HEADERS.to_vec();
        let is_v2 = protocol == Protocol::V2;
        match is_v2 {
            true => headers.extend([(VERSION, "2.0.0"), ("content-type", proto_v2::CONTENT_TYPE)]),
            false => headers.push((VERSION, "0.1.0")),
        }
        let mut answer = self.endpoint.post(&headers, body.clone(), job)?;
        let written =
            proto_v2::WRITTEN_HEADERS.map(|name| answer.header(name)?.parse::<usize>().ok());
        // A receiver of 1.0 that ignores the content type finds nothing in a message of 2.0, and
        // acknowledges that. Only the missing counts give it away.
        let is_counted = written.iter().any(Option::is_some);
        match answer.status().as_u16() {
            200..=299 if answer.content_type().starts_with("text/html") => {
                Err(Error::Remote(format!(
                    "{} answered with a web page, so it is no remote write receiver; the path is \
                     usually /api/v1/write",
                    self.endpoint
                )))
            }
            415 if is_v2 => Ok(Outcome::Unsupported),
            200..=299 | 400 if is_v2 && !is_counted => Ok(Outcome::Unsupported),
            200..=299 if is_v2 => {
                Ok(self.compare(request, written.map(Option::unwrap_or_default), job))
            }
            200..=299 => Ok(Outcome::Written),
            400 | 409 | 413 | 422 => Ok(Outcome::Rejected(answer.refusal())),
            _ => Err(Error::Remote(answer.refusal())),
        }
    }

    /// Checks the counts of an acknowledgement against what was sent.
    fn compare(&self, request: &WriteRequest<'_>, written: [usize; 3], job: &Job) -> Outcome {
        let (endpoint, sent) = (&self.endpoint, request.samples());
        let [floats, histograms, exemplars] = written;
        if exemplars < request.exemplars() {
            job.warn(format!(
                "{endpoint} did not write all exemplars; Prometheus needs \
                 --enable-feature=exemplar-storage for them"
            ));
        }
        match floats.saturating_add(histograms) {
            written if written < sent => Outcome::Rejected(format!(
                "{endpoint} acknowledged a request, but wrote only {written} of its {sent} samples"
            )),
            _ => Outcome::Written,
        }
    }
}

impl fmt::Display for RemoteWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME_PREFIX}{}", self.endpoint)?;
        match self.endpoint.tenant_digest() {
            Some(digest) => write!(f, "#{digest}"),
            // A name without '#' says that the URL alone is enough to deliver the same samples.
            None if self.options.utf8_names => f.write_str("#utf8"),
            None => Ok(()),
        }
    }
}
