//! Who may ask.
//!
//! A web page can make its visitor's browser send requests to loopback. The browser marks them with
//! `Origin` or `Sec-Fetch-Site`, unless the page's own name has been pointed at this machine, and
//! then `Host` shows that name.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use axum::extract::Request;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;

use super::options::ServeOptions;
use super::refusal::Refusal;
use crate::{Error, Result};

/// Probes carry no credentials, and these routes tell nothing.
pub(super) const PROBES: [&str; 2] = ["/-/ready", "/-/healthy"];

pub(super) struct Guard {
    /// Hashes are compared, so that the time taken does not even tell the token's length.
    token: Option<blake3::Hash>,
    hosts: Vec<String>,
}

fn read_token(path: &Path) -> Result<blake3::Hash> {
    let what = format!("token_file={path:?}");
    let text = std::fs::read_to_string(path).map_err(|error| Error::io(&what, error))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::Argument(format!(
            "{what} must hold one word of ASCII; make one with `openssl rand -hex 32`"
        )));
    }
    Ok(blake3::hash(token.as_bytes()))
}

/// The name in `host:port`, as DNS compares it.
fn host_name(authority: &[u8]) -> Option<String> {
    let authority = Authority::try_from(authority).ok()?;
    let name = authority.host().trim_matches(['[', ']', '.']);
    Some(name.to_ascii_lowercase())
}

impl Guard {
    /// `listen` is the text that `address` came from.
    pub fn new(options: &ServeOptions, listen: &str, address: SocketAddr) -> Result<Self> {
        let token = options.token_file.as_deref().map(read_token).transpose()?;
        if token.is_some() && (options.allow_anonymous || !options.allow_hosts.is_empty()) {
            return Err(Error::Argument(
                "with token_file= every client needs the token and may use any host name; leave \
                 out allow_anonymous= and allow_hosts="
                    .into(),
            ));
        }
        if token.is_none() && !options.allow_anonymous && !address.ip().is_loopback() {
            return Err(Error::Argument(format!(
                "listen={listen:?} lets other machines in; give token_file=, or \
                 allow_anonymous=True to serve them all"
            )));
        }
        let mut hosts = vec!["localhost".to_owned()];
        hosts.extend(host_name(listen.as_bytes()));
        for host in &options.allow_hosts {
            hosts.push(host_name(host.as_bytes()).ok_or_else(|| {
                Error::Argument(format!(
                    "{host:?} in allow_hosts= is no host name; give one such as \"archive.internal\""
                ))
            })?);
        }
        Ok(Self { token, hosts })
    }

    pub fn check(&self, request: &Request) -> Result<(), Refusal> {
        let headers = request.headers();
        // This server has no pages, so "same-origin" comes from a proxy such as Grafana's.
        let site = headers.get("sec-fetch-site");
        if headers.contains_key(header::ORIGIN)
            || site.is_some_and(|site| site != "none" && site != "same-origin")
        {
            let message = "web pages may not use this server; ask through Prometheus or Grafana";
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        }
        match &self.token {
            _ if PROBES.contains(&request.uri().path()) => Ok(()),
            Some(token) => check_token(token, headers),
            None => self.check_host(headers),
        }
    }

    fn check_host(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(header::HOST);
        let name = (host.and_then(|host| host_name(host.as_bytes()))).unwrap_or_default();
        // Nobody can point an address somewhere else.
        if name.parse::<IpAddr>().is_ok() || self.hosts.contains(&name) {
            return Ok(());
        }
        let message = format!(
            "this server does not go by the name {name:?}; use its address, or start it with \
             --allow-host or --token-file"
        );
        Err(Refusal::new(StatusCode::FORBIDDEN, message))
    }
}

fn check_token(token: &blake3::Hash, headers: &HeaderMap) -> Result<(), Refusal> {
    let given = (headers.get(header::AUTHORIZATION))
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, given)| blake3::hash(given.trim().as_bytes()));
    if given.is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into()) {
        return Ok(());
    }
    let message = "the token is missing or wrong; send the header `Authorization: Bearer TOKEN`";
    Err(Refusal::new(StatusCode::UNAUTHORIZED, message))
}
