//! Accepting connections: TLS, their number, and clients that stall.

use std::io::{self, IoSlice};
use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::options::ServeOptions;
use super::shared::Shared;
use crate::storage::install_tls;
use crate::{Error, Result};

/// Bounds a request's line and headers.
const MAX_HEAD_BYTES: usize = 256 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a closing connection takes what its client still sends.
const LINGER: Duration = Duration::from_millis(500);
/// The most connections past the limit that are told so at once. Further ones are only closed.
const MAX_TURNED_AWAY: usize = 64;
const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n\
    Content-Length: 44\r\n\r\ntoo many connections; raise max_connections\n";

/// What speaks TLS, if the options ask for it.
pub(super) fn tls(options: &ServeOptions) -> Result<Option<TlsAcceptor>> {
    let (cert, key) = match (&options.tls_cert, &options.tls_key) {
        (Some(cert), Some(key)) => (cert, key),
        (None, None) => return Ok(None),
        _ => return Err(Error::Argument("give both tls_cert= and tls_key=".into())),
    };
    let read = |path: &Path| std::fs::read(path).map_err(|error| Error::io(path.display(), error));
    // The parser's own errors may quote the key.
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(cert)?).collect();
    let chain = (chain.ok().filter(|chain| !chain.is_empty()))
        .ok_or_else(|| Error::Argument(format!("tls_cert={cert:?} holds no PEM certificate")))?;
    let secret = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| {
        Error::Argument(format!(
            "tls_key={key:?} holds no unencrypted PEM private key"
        ))
    })?;
    install_tls();
    #[expect(deprecated, reason = "the process's provider has just been installed")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(chain, secret).map_err(|error| {
        Error::Argument(format!(
            "tls_key={key:?} does not fit tls_cert={cert:?}: {error}"
        ))
    })?;
    Ok(Some(Arc::new(config).into()))
}

/// The labels that all queries on one connection have had matchers for. Each request carries it.
#[derive(Clone, Default)]
pub(super) struct CommonLabels(Arc<Mutex<Option<Vec<String>>>>);

impl CommonLabels {
    /// Those that are left after a query with these.
    pub fn narrow<'a>(&self, labels: impl Iterator<Item = &'a str>) -> Vec<String> {
        let mut common = self.0.lock();
        let is_kept = |label: &String| common.as_ref().is_none_or(|all| all.contains(label));
        let kept = labels.map(String::from).filter(is_kept).collect();
        common.insert(kept).clone()
    }
}

/// What every connection needs.
#[derive(Clone)]
pub(super) struct Connections {
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub shared: Arc<Shared>,
    /// Changes when the server is to stop.
    pub closing: watch::Receiver<()>,
}

impl Connections {
    /// Serves until the server closes, and then until the requests in hand are answered, but for
    /// no longer than a client may take.
    pub async fn accept(mut self, listener: TcpListener) {
        let (mut open, limits) = (JoinSet::new(), &self.shared.limits);
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = self.closing.changed() => break,
            };
            while open.try_join_next().is_some() {}
            let socket = match accepted {
                Ok((socket, _)) => socket,
                Err(error) => {
                    (self.shared).log(format!("Error: cannot accept a connection: {error}"));
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let room = Arc::clone(&self.shared.connection_room).try_acquire_owned();
            let refused = u64::from(room.is_err());
            self.shared.connections_refused.fetch_add(refused, Relaxed);
            if room.is_ok() || open.len() < limits.connections + MAX_TURNED_AWAY {
                let connections = self.clone();
                open.spawn(async move {
                    connections.greet(socket, room.is_ok()).await;
                    drop(room)
                });
            }
        }
        drop(listener);
        let _ = timeout(limits.client_timeout, open.join_all()).await;
    }

    async fn greet(mut self, socket: TcpStream, has_room: bool) {
        let _ = socket.set_nodelay(true);
        let patience = match has_room {
            true => self.shared.limits.client_timeout,
            false => LINGER,
        };
        let socket = Impatient {
            socket,
            patience,
            stalled: None,
        };
        let Some(tls) = self.tls.take() else {
            return self.converse(socket, has_room).await;
        };
        let handshake = tokio::select! {
            handshake = timeout(patience, tls.accept(socket)) => handshake,
            _ = self.closing.changed() => return,
        };
        if let Ok(Ok(socket)) = handshake {
            self.converse(socket, has_room).await;
        }
    }

    async fn converse(mut self, mut socket: impl AsyncRead + AsyncWrite + Unpin, has_room: bool) {
        if has_room {
            let (router, common) = (
                TowerToHyperService::new(self.router),
                CommonLabels::default(),
            );
            let service = service_fn(move |mut request: http::Request<_>| {
                request.extensions_mut().insert(common.clone());
                router.call(request)
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(self.shared.limits.client_timeout)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(&mut socket), service);
            let mut connection = pin!(connection);
            let outcome = tokio::select! {
                outcome = connection.as_mut() => outcome,
                _ = self.closing.changed() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            };
            if outcome.is_err_and(|error| !error.is_parse()) {
                return;
            }
        } else {
            let _ = socket.write_all(FULL).await;
            let _ = socket.shutdown().await;
        }
        // To close a socket with unread bytes resets it, and a client that is still sending a
        // refused request would then never see why.
        let _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
    }
}

/// A socket whose writes fail once the client has read nothing for too long.
struct Impatient {
    socket: TcpStream,
    patience: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Impatient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Impatient {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        let patience = self.patience;
        let stalled = (self.stalled).get_or_insert_with(|| Box::pin(sleep(patience)));
        ready!(stalled.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
