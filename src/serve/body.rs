//! A request's body, within the limits on its size and on the memory of all bodies together.

use std::io::Read;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::Request;
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::{StatusCode, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::refusal::Refusal;
use super::shared::Shared;

/// How much is decompressed between two looks at the limits.
const STEP_BYTES: u64 = 256 << 10;
/// 32 MiB, the largest window that senders' zstd libraries choose.
const ZSTD_WINDOW_LOG: u32 = 25;

/// How a body is compressed.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Identity,
    /// The block format.
    Snappy,
    Gzip,
    Zstd,
}

/// A body as it was sent. It counts against the server's memory, with what was decompressed from
/// it, until it is dropped.
pub(super) struct Body {
    sent: Bytes,
    encoding: Option<Encoding>,
    shared: Arc<Shared>,
    room: Mutex<Option<OwnedSemaphorePermit>>,
}

fn too_large(what: &str, limit: usize, option: &str) -> Refusal {
    let message =
        format!("{what} has more than {limit} bytes; send less at once, or raise {option}");
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn unreadable(error: impl std::fmt::Display) -> Refusal {
    let message = format!("the body is cut short, or does not fit its Content-Encoding: {error}");
    Refusal::new(StatusCode::BAD_REQUEST, message)
}

fn encoding_of(request: &Request) -> Result<Option<Encoding>, Refusal> {
    let Some(name) = request.headers().get(header::CONTENT_ENCODING) else {
        return Ok(None);
    };
    Ok(Some(match &name.as_bytes().to_ascii_lowercase()[..] {
        b"" => return Ok(None),
        b"identity" => Encoding::Identity,
        b"snappy" => Encoding::Snappy,
        b"gzip" => Encoding::Gzip,
        b"zstd" => Encoding::Zstd,
        _ => {
            let message = format!("Content-Encoding {name:?} is unknown; use snappy, gzip or zstd");
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
    }))
}

impl Body {
    /// Waits for the whole body, but no longer than a client may take.
    pub async fn read(request: Request, shared: &Arc<Shared>) -> Result<Self, Refusal> {
        let mut body = Self {
            sent: Bytes::new(),
            encoding: encoding_of(&request)?,
            shared: Arc::clone(shared),
            room: Mutex::default(),
        };
        let timeout = shared.limits.client_timeout;
        let sent = tokio::time::timeout(timeout, body.collect(request.into_body())).await;
        body.sent = sent.map_err(|_| {
            let message = format!("the body took more than {timeout:?}; raise client_timeout");
            Refusal::new(StatusCode::REQUEST_TIMEOUT, message)
        })??;
        Ok(body)
    }

    async fn collect(&self, mut incoming: axum::body::Body) -> Result<Bytes, Refusal> {
        let (limit, mut sent) = (self.shared.limits.body_bytes, Vec::new());
        loop {
            if incoming
                .size_hint()
                .lower()
                .saturating_add(sent.len() as u64)
                > limit as u64
            {
                return Err(too_large("the body", limit, "max_body_size"));
            }
            let Some(frame) = incoming.frame().await else {
                return Ok(sent.into());
            };
            let data = frame.map_err(unreadable)?.into_data().unwrap_or_default();
            self.take_room(data.len())?;
            sent.extend_from_slice(&data);
        }
    }

    fn take_room(&self, bytes: usize) -> Result<(), Refusal> {
        let permit = Arc::clone(&self.shared.body_room).try_acquire_many_owned(bytes as u32);
        let permit = permit.map_err(|_| {
            let message = "the server holds too many requests; try again";
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })?;
        match &mut *self.room.lock() {
            Some(room) => room.merge(permit),
            none => *none = Some(permit),
        }
        Ok(())
    }

    /// The content. `usual` is the encoding of a request that names none. Call it on a thread that
    /// may block.
    pub fn decompressed(&self, usual: Encoding) -> Result<Bytes, Refusal> {
        let sent = &self.sent[..];
        match self.encoding.unwrap_or(usual) {
            Encoding::Identity => self.check_size(sent.len()).map(|()| self.sent.clone()),
            Encoding::Snappy => {
                let bytes = snap::raw::decompress_len(sent).map_err(unreadable)?;
                self.check_size(bytes)?;
                self.take_room(bytes)?;
                let content = snap::raw::Decoder::new().decompress_vec(sent);
                Ok(content.map_err(unreadable)?.into())
            }
            Encoding::Gzip => self.drain(MultiGzDecoder::new(sent)),
            Encoding::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(sent).map_err(unreadable)?;
                (decoder.window_log_max(ZSTD_WINDOW_LOG)).map_err(unreadable)?;
                self.drain(decoder)
            }
        }
    }

    fn check_size(&self, bytes: usize) -> Result<(), Refusal> {
        let limit = self.shared.limits.decompressed_bytes;
        let refusal = || too_large("the decompressed body", limit, "max_decompressed_size");
        (bytes <= limit).then_some(()).ok_or_else(refusal)
    }

    fn drain(&self, mut decoder: impl Read) -> Result<Bytes, Refusal> {
        let mut content = Vec::new();
        loop {
            let step = (&mut decoder).take(STEP_BYTES).read_to_end(&mut content);
            match step.map_err(unreadable)? {
                0 => return Ok(content.into()),
                bytes => self.check_size(content.len()).and(self.take_room(bytes))?,
            }
        }
    }
}
