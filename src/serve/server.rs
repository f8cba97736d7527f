//! Starting and stopping a server, and the routes that every server has.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderValue, StatusCode, header};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::connections::{Connections, tls};
use super::guard::{Guard, PROBES};
use super::metrics::Exposition;
use super::options::ServeOptions;
use super::read::Reader;
use super::receive::Receiving;
use super::refusal::Refusal;
use super::service::Service;
use super::shared::Shared;
use crate::fanout::Fanout;
use crate::index::Index;
use crate::{Error, Job, Result};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9201";
/// These threads only move bytes and run TLS.
const NETWORK_THREADS: usize = 2;
const CLOSE_POLL: Duration = Duration::from_millis(5);

type Services = Vec<Arc<dyn Service>>;

/// A running server. To drop it without [`Server::close`] cuts off the requests in hand.
pub struct Server {
    url: String,
    services: Services,
    closing: watch::Sender<()>,
    accepting: JoinHandle<()>,
    runtime: Option<Runtime>,
}

fn services(
    index: &Index,
    fanout: Option<Arc<Fanout>>,
    options: &ServeOptions,
    shared: &Arc<Shared>,
    job: &Job,
) -> Result<Services> {
    let mut services: Vec<Arc<dyn Service>> = vec![Arc::new(Reader::new(index, shared))];
    if let Some(grace) = options.receiving_grace()? {
        services.push(Arc::new(Receiving::start(
            index, fanout, grace, shared, job,
        )?));
    }
    Ok(services)
}

/// A port alone is one on loopback.
fn address_of(listen: &str) -> Result<SocketAddr> {
    let found = match listen.trim_start_matches(':').parse() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => (listen.to_socket_addrs().ok()).and_then(|all| all.min_by_key(|a| a.is_ipv6())),
    };
    found.ok_or_else(|| {
        Error::Argument(format!(
            "listen={listen:?} is no address; give a host and a port, such as \"{DEFAULT_ADDRESS}\""
        ))
    })
}

impl Server {
    /// Listens, and serves on threads of its own. `fanout` is the one whose primary `index` is.
    pub fn start(
        index: &Index,
        fanout: Option<Arc<Fanout>>,
        options: &ServeOptions,
        job: &Job,
    ) -> Result<Self> {
        let listen = options.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
        let address = address_of(listen)?;
        let (guard, tls) = (Guard::new(options, listen, address)?, tls(options)?);
        let shared = Arc::new(Shared::new(options.limits()?));
        if options.token_file.is_some() && tls.is_none() && !address.ip().is_loopback() {
            job.warn("the token crosses the network as plain text; give tls_cert= and tls_key=");
        }
        let runtime = Builder::new_multi_thread()
            .worker_threads(NETWORK_THREADS)
            .thread_name("sortsplit-serve")
            .enable_all()
            .build()
            .map_err(|error| Error::io("cannot start the server's threads", error))?;
        let listener = runtime.block_on(TcpListener::bind(address));
        let listener = listener.map_err(|error| {
            Error::Argument(format!(
                "cannot listen on {address}: {error}; give another listen=, where port 0 picks a \
                 free one"
            ))
        })?;
        let mut reachable = listener.local_addr()?;
        if reachable.ip().is_unspecified() {
            reachable.set_ip(match reachable {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        let services = services(index, fanout, options, &shared, job)?;
        let closing = watch::Sender::new(());
        let connections = Connections {
            router: router(&services, guard, &shared),
            tls,
            shared,
            closing: closing.subscribe(),
        };
        Ok(Self {
            url: format!("{scheme}://{reachable}"),
            services,
            closing,
            accepting: runtime.spawn(connections.accept(listener)),
            runtime: Some(runtime),
        })
    }

    /// Where this machine reaches the server.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Takes no more requests, finishes those in hand, and stops.
    pub fn close(self, job: &Job) -> Result<()> {
        self.closing.send_replace(());
        self.services.iter().for_each(|service| service.drain());
        while !self.accepting.is_finished() && job.sleep(CLOSE_POLL).is_ok() {}
        let outcomes: Vec<_> = self.services.iter().map(|s| s.finish(job)).collect();
        outcomes.into_iter().collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn router(services: &[Arc<dyn Service>], guard: Guard, shared: &Arc<Shared>) -> Router {
    let mut router = Router::new()
        .route("/metrics", get(metrics))
        .with_state((services.to_vec(), Arc::clone(shared)));
    for probe in PROBES {
        router = router.route(probe, get("ready\n"));
    }
    for service in services {
        router = router.merge(Arc::clone(service).routes());
    }
    let state = (Arc::new(guard), Arc::clone(shared));
    (router.fallback(unknown)).layer(from_fn_with_state(state, around))
}

/// Stands before and after every route.
async fn around(
    State((guard, shared)): State<(Arc<Guard>, Arc<Shared>)>,
    request: Request,
    next: Next,
) -> Response {
    let uri = request.uri().clone();
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let status = response.status();
    // A path that a client made up must not become a label.
    let route = match status.as_u16() {
        401 | 403 | 404 => "other",
        _ if uri.path().starts_with("/api/v1/label/") => "/api/v1/label/:name/values",
        _ => uri.path(),
    };
    shared.count_response(route, status.as_u16());
    if let Some(refusal) = response.extensions().get::<Refusal>()
        && status.is_server_error()
    {
        shared.log(format!("Error: {route}: {}", refusal.message));
    }
    let mut set =
        |name, value| (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    // With these, a page cannot load an answer as a script or an image either.
    set("x-content-type-options", "nosniff");
    set("cross-origin-resource-policy", "same-origin");
    if status == StatusCode::UNAUTHORIZED {
        set("www-authenticate", "Bearer");
    }
    response
}

async fn metrics(
    State((services, shared)): State<(Services, Arc<Shared>)>,
) -> Result<Response, Refusal> {
    let mut out = Exposition::default();
    shared.metrics(&mut out);
    let text = shared.blocking(move |_| {
        services
            .iter()
            .for_each(|service| service.metrics(&mut out));
        Ok(out.0)
    });
    let kind = (
        header::CONTENT_TYPE,
        "text/plain; version=0.0.4; charset=utf-8",
    );
    Ok(([kind], text.await?).into_response())
}

async fn unknown(request: Request) -> Refusal {
    let message = match request.uri().path() {
        "/api/v1/write" | "/v1/metrics" | "/v1/logs" | "/v1/traces" => {
            "this server does not receive here; it is read-only unless started with --receive"
        }
        "/api/v1/query" | "/api/v1/query_range" => {
            "this server runs no PromQL; ask a Prometheus whose remote_read is /api/v1/read here"
        }
        _ => "there is no such route; Prometheus's remote_read goes to /api/v1/read",
    };
    Refusal::new(StatusCode::NOT_FOUND, message)
}
