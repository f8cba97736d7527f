//! Blocking gRPC calls to an [`Endpoint`].

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Code, Extensions, Request, Status};
use tonic_prost::ProstCodec;

use super::Endpoint;
use crate::core::job::PerProcess;
use crate::storage::runtime::{handle, install_tls, wait};
use crate::storage::transient;
use crate::{Error, Job, Result};

/// Far more than servers send by default.
const MAX_ANSWER_BYTES: usize = 1 << 30;

/// A server, and the certificates that it is trusted by.
type Peer = (String, Option<String>);

static CHANNELS: PerProcess<Mutex<HashMap<Peer, Channel>>> = PerProcess::new();

impl Endpoint {
    /// A connection that is made when it is first needed.
    fn channel(&self) -> Result<Channel> {
        let refuse = |cause| Error::Argument(format!("cannot set up gRPC to {self}: {cause}"));
        let mut builder = Channel::from_shared(self.origin()).map_err(|e| refuse(e.to_string()))?;
        if self.url.starts_with("https:") {
            install_tls();
            let tls = match &self.ca_pem {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            builder = (builder.tls_config(tls)).map_err(|e| refuse(transient::root_cause(&e)))?;
        }
        let runtime = handle()?;
        let _entered = runtime.enter();
        Ok(builder.connect_lazy())
    }

    /// Calls `/service/method` once; the caller retries. After [`Error::Transient`] the server may
    /// or may not have acted. [`Error::Conflict`] is a request that it refuses as things stand.
    pub fn call_grpc<Q, A>(&self, path: &str, request: Q, job: &Job) -> Result<A>
    where
        Q: prost::Message + 'static,
        A: prost::Message + Default + 'static,
    {
        let headers = MetadataMap::from_headers(self.header_map(&[])?);
        let request = Request::from_parts(headers, Extensions::default(), request);
        let target = http::uri::PathAndQuery::try_from(path);
        let target = target.map_err(|error| Error::Internal(error.to_string()))?;
        let channels = CHANNELS.get(|| Ok(Mutex::default()))?;
        let peer = (self.origin(), self.ca_pem.clone());
        // Only a connection that has just worked is kept, since a silent one may be dead.
        let kept = channels.lock().remove(&peer);
        let channel = kept.map_or_else(|| self.channel(), Ok)?;
        let mut client =
            tonic::client::Grpc::new(channel.clone()).max_decoding_message_size(MAX_ANSWER_BYTES);
        let call = async {
            (client.ready().await).map_err(|error| Status::from_error(error.into()))?;
            client.unary(request, target, ProstCodec::default()).await
        };
        let timeout = self.timeout;
        let timed = async {
            let late = |_| Err(Status::deadline_exceeded(format!("waited {timeout:?}")));
            let answer = tokio::time::timeout(timeout, call).await;
            (answer.unwrap_or_else(late)).map_err(|status| self.failed(path, &status))
        };
        let answer = wait(timed, job)?;
        channels.lock().insert(peer, channel);
        Ok(answer.into_inner())
    }

    fn failed(&self, path: &str, status: &Status) -> Error {
        let method = path.rsplit('/').next().unwrap_or_default();
        if let Some(cause) = std::error::Error::source(status) {
            return self.unreachable(cause, transient::is_tls_failure(cause));
        }
        let (code, reason) = (status.code(), self.quote(status.message()));
        let message = format!("{method} at {self} failed with {code:?}: {reason}");
        match code {
            Code::NotFound => Error::NotFound(message),
            Code::InvalidArgument | Code::FailedPrecondition | Code::AlreadyExists => {
                Error::Conflict(message)
            }
            Code::OutOfRange => Error::Limit(message),
            Code::Unimplemented | Code::Unauthenticated | Code::PermissionDenied => {
                Error::Remote(message)
            }
            _ => Error::Transient {
                message,
                retry_after: (code == Code::ResourceExhausted).then_some(Duration::ZERO),
            },
        }
    }
}
