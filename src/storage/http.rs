//! A blocking HTTP client for one URL and its credentials.

mod grpc;

use std::collections::{BTreeMap, HashMap};
use std::error::Error as StdError;
use std::fmt;
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use ring::pbkdf2;
use serde::{Deserialize, Serialize};
use url::Url;

use super::runtime::{install_tls, wait};
use super::{secrets, transient};
use crate::core::job::PerProcess;
use crate::{Error, Job, Result};

/// Enough of a refusal to name its cause.
const MAX_REFUSAL_BYTES: u64 = 4096;

/// Makes each guess at a token from its mark cost about a tenth of a second.
const MARK_ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).expect("it is not zero");

/// A header whose name has one of the first words, and none of the second, says whose data is meant.
const TENANT_WORDS: [&str; 5] = ["tenant", "org", "account", "project", "user"];
const SECRET_WORDS: [&str; 5] = ["key", "token", "secret", "password", "agent"];

/// Clients by their trusted certificates, which is all that they differ in.
static CLIENTS: PerProcess<Mutex<HashMap<Option<String>, reqwest::Client>>> = PerProcess::new();

/// How a client proves who it is.
#[derive(Clone, Serialize, Deserialize)]
pub enum Auth {
    /// A user name and a password.
    Basic(String, String),
    /// A token.
    Bearer(String),
}

/// A URL to post to. It displays without credentials or query; its serde form holds both.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    url: String,
    name: String,
    identity: String,
    headers: BTreeMap<String, String>,
    secrets: Vec<String>,
    timeout: Duration,
    ca_pem: Option<String>,
}

/// Host, port and path, with the spellings of loopback made one.
pub(super) fn identity(url: &Url) -> String {
    let host = match url.host_str().unwrap_or_default().trim_end_matches('.') {
        "127.0.0.1" | "[::1]" | "0.0.0.0" => "localhost",
        host => host,
    };
    let port = url.port().map(|port| format!(":{port}"));
    let parts = url.path().split('/').filter(|part| !part.is_empty());
    let path: String = parts.flat_map(|part| ["/", part]).collect();
    format!("{host}{}{path}", port.unwrap_or_default())
}

/// Tells values apart without showing them, as they may be secret.
fn short_digest(value: &serde_json::Value) -> String {
    blake3::hash(value.to_string().as_bytes()).to_hex()[..8].to_owned()
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Endpoint {
    /// Checks the settings. A URL without a path gets `default_path`, and its user and password
    /// count as basic authentication. `timeout` bounds each wait for the server. `ca_pem` holds
    /// the certificates to trust in place of the system's.
    pub fn new(
        url: &str,
        default_path: &str,
        auth: Option<Auth>,
        headers: BTreeMap<String, String>,
        timeout: Duration,
        ca_pem: Option<String>,
    ) -> Result<Self> {
        let parsed = Url::parse(url.trim()).ok();
        let Some(mut url) = parsed.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Err(Error::Argument(format!(
                "the URL is not valid; write it as http://host:9090{default_path}, with special \
                 characters in a password percent-encoded"
            )));
        };
        if url.path().contains('@') || url.fragment().is_some() {
            return Err(Error::Argument(
                "the URL has a misplaced @ or #; percent-encode special characters in a password"
                    .into(),
            ));
        }
        if url.path() == "/" {
            url.set_path(default_path);
        }
        let in_url = (!url.username().is_empty() || url.password().is_some()).then(|| {
            Auth::Basic(
                decoded(url.username()),
                decoded(url.password().unwrap_or_default()),
            )
        });
        let mut headers: BTreeMap<String, String> = (headers.into_iter())
            .map(|(name, value)| (name.to_ascii_lowercase(), value))
            .collect();
        let mut secrets: Vec<String> = headers.values().cloned().collect();
        // A server may repeat a token without its scheme, and a query as it was sent.
        let tokens = headers.values().filter_map(|value| value.split_once(' '));
        let sent = (url.query().unwrap_or_default().split('&')).filter_map(|p| p.split_once('='));
        secrets.extend(tokens.chain(sent).map(|(_, value)| value.to_owned()));
        secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        secrets.retain(|secret| secret.len() >= 4);
        for auth in auth.into_iter().chain(in_url) {
            let (scheme, token) = match auth {
                Auth::Bearer(token) => ("Bearer", token.trim().to_owned()),
                Auth::Basic(user, password) => {
                    let pair = format!("{user}:{password}");
                    // Some services take a token as the user, and no password.
                    secrets.push(if password.is_empty() { user } else { password });
                    ("Basic", BASE64_STANDARD.encode(pair))
                }
            };
            if (headers.insert(AUTHORIZATION.to_string(), format!("{scheme} {token}"))).is_some() {
                return Err(Error::Argument(
                    "more than one kind of authentication is given; keep one".into(),
                ));
            }
            secrets.push(token);
        }
        let origin = url.origin().ascii_serialization();
        let name = format!("{origin}{}", url.path());
        let endpoint = Self {
            url: format!("{origin}{}", &url[url::Position::BeforePath..]),
            name,
            identity: identity(&url),
            headers,
            secrets,
            timeout,
            ca_pem,
        };
        endpoint.header_map(&[])?;
        Ok(endpoint)
    }

    fn parsed(&self) -> Url {
        Url::parse(&self.url).expect("it was made from a parsed URL")
    }

    /// The scheme, the host and the port.
    pub fn origin(&self) -> String {
        self.parsed().origin().ascii_serialization()
    }

    /// Whether the server is on this machine.
    pub fn is_loopback(&self) -> bool {
        self.identity.split([':', '/']).next() == Some("localhost")
    }

    /// The same host, with the same credentials, on the port after this one.
    pub fn on_next_port(&self) -> Self {
        let mut url = self.parsed();
        let _ = url.set_port(
            url.port_or_known_default()
                .map(|port| port.saturating_add(1)),
        );
        Self {
            name: url.origin().ascii_serialization(),
            identity: identity(&url),
            url: url.into(),
            ..self.clone()
        }
    }

    /// Text that is equal for two spellings of one URL, and differs between tenants and queries.
    pub fn identity(&self) -> String {
        match self.tenant_digest() {
            Some(digest) => format!("{}#{digest}", self.identity),
            None => self.identity.clone(),
        }
    }

    /// A digest of the URL's query and of Mimir's or Thanos's tenant header, if there is either.
    pub fn tenant_digest(&self) -> Option<String> {
        let tenant = ["x-scope-orgid", "thanos-tenant"]
            .iter()
            .find_map(|name| self.headers.get(*name));
        let query = self.url.split_once('?').map(|(_, query)| query);
        (tenant.is_some() || query.is_some())
            .then(|| short_digest(&serde_json::json!([tenant, query])))
    }

    /// The basic-auth user and the headers that name a tenant. Passwords and tokens are left out,
    /// because they are replaced from time to time while the data stays the same.
    fn account_parts(&self) -> Vec<(&str, Vec<u8>)> {
        let user = self.headers.get(AUTHORIZATION.as_str()).and_then(|value| {
            let pair = BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok()?;
            Some(("user", pair.split(|byte| *byte == b':').next()?.to_vec()))
        });
        let has_any = |name: &str, words: &[&str]| words.iter().any(|word| name.contains(word));
        let tenants = (self.headers.iter())
            .filter(|(name, _)| has_any(name, &TENANT_WORDS) && !has_any(name, &SECRET_WORDS))
            .map(|(name, value)| (name.as_str(), value.clone().into_bytes()));
        user.into_iter().chain(tenants).collect()
    }

    /// Whether the two have one URL and account, though their tokens or other headers differ.
    pub fn is_mistaken_for(&self, other: &Self) -> bool {
        (self.identity(), self.account()) == (other.identity(), other.account())
            && self.headers != other.headers
    }

    /// Tells apart the tokens and other headers that are no part of the account, and is empty if
    /// there are none. It is a slow, salted hash, so that it may be stored.
    pub fn token_mark(&self, salt: &str) -> String {
        let account = self.account_parts();
        let mut headers = self.headers.clone();
        headers.retain(|name, value| {
            !value.starts_with("Basic ") && account.iter().all(|(part, _)| part != name)
        });
        if headers.is_empty() {
            return String::new();
        }
        let (secret, mut mark) = (serde_json::json!(headers).to_string(), [0; 8]);
        let (salt, secret) = (salt.as_bytes(), secret.as_bytes());
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            MARK_ROUNDS,
            salt,
            secret,
            &mut mark,
        );
        hex::encode(mark)
    }

    /// Whether requests say whose data they mean.
    pub fn has_account(&self) -> bool {
        !self.account_parts().is_empty()
    }

    /// A digest that differs between the users and tenants of one server.
    pub fn account(&self) -> String {
        short_digest(&serde_json::json!(self.account_parts()))
    }

    /// `text`, which came from the server, without this endpoint's credentials.
    pub fn quote(&self, text: &str) -> String {
        secrets::quote(text, self.secrets.iter().map(String::as_str))
    }

    fn header_map(&self, protocol: &[(&str, &str)]) -> Result<HeaderMap> {
        let given = (self.headers.iter()).map(|(name, value)| (name.as_str(), value.as_str()));
        let mut map = HeaderMap::new();
        for (name, value) in given.chain(protocol.iter().copied()) {
            let name = HeaderName::try_from(name).map_err(|_| {
                Error::Argument("a header name has a space, colon or other such character".into())
            })?;
            let mut value = HeaderValue::try_from(value).map_err(|_| {
                Error::Argument(format!(
                    "the value of the header {name} has a line break or control character"
                ))
            })?;
            value.set_sensitive(true);
            map.insert(name, value);
        }
        Ok(map)
    }

    fn client(&self) -> Result<reqwest::Client> {
        let clients = CLIENTS.get(|| Ok(Mutex::default()))?;
        let mut clients = clients.lock();
        if let Some(client) = clients.get(&self.ca_pem) {
            return Ok(client.clone());
        }
        install_tls();
        // A redirect would carry the extra headers to another host, or turn a POST into a GET.
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("sortsplit/", env!("CARGO_PKG_VERSION")))
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none());
        if let Some(pem) = &self.ca_pem {
            let certificates = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).ok();
            let certificates = certificates.filter(|all| !all.is_empty()).ok_or_else(|| {
                Error::Argument("ca_file holds no certificate in PEM form".into())
            })?;
            builder = builder.tls_certs_only(certificates);
        }
        let client = builder.build().map_err(|error| self.broken(&error))?;
        clients.insert(self.ca_pem.clone(), client.clone());
        Ok(client)
    }

    /// Posts once; the caller retries. Answers that a retry may cure, and broken connections, are
    /// [`Error::Transient`]. Every other answer is returned, whatever its status.
    pub fn post(&self, protocol: &[(&str, &str)], body: Bytes, job: &Job) -> Result<Answer> {
        let request = self.client()?.post(&self.url);
        self.ask(request.headers(self.header_map(protocol)?).body(body), job)
    }

    /// As [`post`](Self::post), but it gets `path` from the same server.
    pub fn get(&self, path: &str, job: &Job) -> Result<Answer> {
        let request = self.client()?.get(format!("{}{path}", self.origin()));
        self.ask(request.headers(self.header_map(&[])?), job)
    }

    /// Gets the API `name` that lies beside this URL's last part, with `pairs` added to its query.
    pub fn get_beside(&self, name: &str, pairs: &[(&str, String)], job: &Job) -> Result<Answer> {
        let mut url = self.parsed();
        if let Ok(mut parts) = url.path_segments_mut() {
            parts.pop_if_empty().pop().push(name);
        }
        url.query_pairs_mut().extend_pairs(pairs);
        self.get(&url[url::Position::BeforePath..], job)
    }

    fn ask(&self, request: reqwest::RequestBuilder, job: &Job) -> Result<Answer> {
        let response = self.in_time(async { request.send().await }, job)?;
        let mut answer = Answer {
            endpoint: self.clone(),
            response,
            chunk: Bytes::new(),
            job: job.clone(),
        };
        if transient::is_transient(answer.response.status()) {
            return Err(Error::Transient {
                retry_after: transient::pause_asked(answer.status(), answer.response.headers()),
                message: answer.refusal(),
            });
        }
        Ok(answer)
    }

    fn in_time<T>(&self, step: impl Future<Output = reqwest::Result<T>>, job: &Job) -> Result<T> {
        let timed = async {
            match tokio::time::timeout(self.timeout, step).await {
                Ok(result) => result.map_err(|error| self.broken(&error.without_url())),
                Err(_) => Err(Error::Transient {
                    message: format!("{self} did not answer within {:?}", self.timeout),
                    retry_after: None,
                }),
            }
        };
        wait(timed, job)
    }

    fn broken(&self, error: &reqwest::Error) -> Error {
        self.unreachable(
            error,
            transient::is_tls_failure(error) || error.is_builder(),
        )
    }

    fn unreachable(&self, error: &(dyn StdError + 'static), is_tls: bool) -> Error {
        let cause = self.quote(&transient::root_cause(error));
        if is_tls {
            return Error::Remote(format!(
                "no trusted TLS connection to {self}: {cause}; for a private authority, give its \
                 certificate as ca_file"
            ));
        }
        Error::Transient {
            message: format!("cannot reach {self}: {cause}"),
            retry_after: None,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A server's answer. Reading it gives the body as it arrives.
pub struct Answer {
    endpoint: Endpoint,
    response: reqwest::Response,
    chunk: Bytes,
    job: Job,
}

impl Answer {
    /// The HTTP status.
    pub fn status(&self) -> http::StatusCode {
        self.response.status()
    }

    /// The `Content-Type`, or nothing.
    pub fn content_type(&self) -> &str {
        self.header(CONTENT_TYPE.as_str()).unwrap_or_default()
    }

    /// The value of a header, if there is one and it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// A message with the status and the start of the body.
    pub fn refusal(&mut self) -> String {
        let mut body = Vec::new();
        // The status alone is still worth reporting if the body breaks off.
        let _ = self.take(MAX_REFUSAL_BYTES).read_to_end(&mut body);
        let reason = self.endpoint.quote(&String::from_utf8_lossy(&body));
        let advice = match self.status().as_u16() {
            300..=399 => "; redirects are not followed, so give the final URL",
            401 | 403 => "; check the credentials",
            404 | 405 => "; check the URL's path",
            _ => "",
        };
        let colon = if reason.is_empty() { "" } else { ": " };
        let (endpoint, status) = (&self.endpoint, self.status());
        format!("{endpoint} answered {status}{colon}{reason}{advice}")
    }
}

impl Read for Answer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let next = self.endpoint.in_time(self.response.chunk(), &self.job);
            match next.map_err(io::Error::other)? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(0),
            }
        }
        let count = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
