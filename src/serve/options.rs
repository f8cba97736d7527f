//! What users ask of a server.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::core::given::{Size, TextOrNumber};
use crate::core::time::Seconds;
use crate::{Error, Result};

/// The options of a server, each of which may be left out.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServeOptions {
    #[serde(deserialize_with = "TextOrNumber::field")]
    pub(super) listen: Option<String>,
    pub(super) token_file: Option<PathBuf>,
    pub(super) allow_anonymous: bool,
    pub(super) allow_hosts: Vec<String>,
    pub(super) tls_cert: Option<PathBuf>,
    pub(super) tls_key: Option<PathBuf>,
    max_body_size: Option<Size>,
    max_decompressed_size: Option<Size>,
    max_samples: Option<u64>,
    max_connections: Option<u64>,
    client_timeout: Option<Seconds>,
    query_timeout: Option<Seconds>,
    receive: bool,
    gc_grace: Option<Seconds>,
}

/// What one client may cost.
pub(super) struct Limits {
    pub body_bytes: usize,
    pub decompressed_bytes: usize,
    pub samples: u64,
    pub connections: usize,
    /// For a handshake, a request's head, its body, and each wait for the client to read.
    pub client_timeout: Duration,
    pub query_timeout: Duration,
}

impl ServeOptions {
    /// The grace of gc, if the server receives.
    pub(super) fn receiving_grace(&self) -> Result<Option<Duration>> {
        match (self.receive, self.gc_grace) {
            (true, grace) => Ok(Some(Duration::from_secs(grace.map_or(3600, |secs| secs.0)))),
            (false, None) => Ok(None),
            (false, Some(_)) => Err(Error::Argument(
                "gc_grace= needs receive=True; a read-only server deletes nothing".into(),
            )),
        }
    }

    pub(super) fn limits(&self) -> Result<Limits> {
        let checked = |name: &str, given: Option<u64>, default: u64, most: u64| match given {
            Some(value) if !(1..=most).contains(&value) => Err(Error::Argument(format!(
                "{name}={value} is out of range; give from 1 to {most}"
            ))),
            _ => Ok(given.unwrap_or(default)),
        };
        let bytes = |name, given: Option<Size>, default| {
            checked(name, given.map(|size| size.0), default, 1 << 30).map(|bytes| bytes as usize)
        };
        let duration = |name, given: Option<Seconds>, default| {
            checked(name, given.map(|secs| secs.0), default, 86_400).map(Duration::from_secs)
        };
        let decompressed = self.max_decompressed_size;
        Ok(Limits {
            body_bytes: bytes("max_body_size", self.max_body_size, 16 << 20)?,
            decompressed_bytes: bytes("max_decompressed_size", decompressed, 64 << 20)?,
            samples: checked("max_samples", self.max_samples, 50_000_000, 1 << 62)?,
            connections: checked("max_connections", self.max_connections, 512, 1 << 20)? as usize,
            client_timeout: duration("client_timeout", self.client_timeout, 30)?,
            query_timeout: duration("query_timeout", self.query_timeout, 300)?,
        })
    }
}
