//! A PostgreSQL server's address, read from a URL as libpq would.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres::Config;
use postgres::config::Host;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::Tls;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may stay silent at the TCP level before it counts as gone.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// A parsed `postgresql://` URL.
pub struct Server {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// The URL without its user, password and parameters.
    pub name: String,
}

/// The parser's own message is not shown: a password with a stray `/` or `?` could be in it.
fn invalid() -> Error {
    Error::Argument(
        "the metastore URL is not valid: write postgresql://user:password@host:port/database, \
         percent-encode special characters, and check the parameters' names"
            .into(),
    )
}

impl Server {
    pub fn parse(text: &str) -> Result<Self> {
        let rest = text.split_once("://").ok_or_else(invalid)?.1;
        let (rest, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // Without a user, the client's parser would look for one up to an `@` in a parameter.
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        if path.contains('@') || rest.contains('#') {
            return Err(invalid());
        }
        let mut tls = Tls::from_environment();
        let mut others = Vec::new();
        for pair in parameters.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(invalid)?;
            if !tls.set(key, &percent_decode_str(value).decode_utf8_lossy()) {
                others.push(pair.replace('@', "%40"));
            }
        }
        // It also takes the first `@` for the end of the password, and the rest for the host.
        let login = match user {
            "" => String::new(),
            user => user.replace('@', "%40") + "@",
        };
        let plain = format!("postgresql://{login}{hosts}{path}?{}", others.join("&"));
        let mut config: Config = plain.parse().map_err(|_| invalid())?;
        set_defaults(&mut config);
        // A Unix socket has no TLS, and libpq ignores sslmode for it.
        let is_socket = |host| !matches!(host, &Host::Tcp(_));
        if config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_socket) {
            tls.set("sslmode", "disable");
        }
        let (mode, client) = tls.configure()?;
        config.ssl_mode(mode);
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(client),
            name: format!("postgresql://{hosts}{path}"),
        })
    }
}

fn set_defaults(config: &mut Config) {
    // The client starts no TLS without a host's name.
    if config.get_hosts().is_empty() {
        for address in config.get_hostaddrs().to_vec() {
            config.host(&address.to_string());
        }
    }
    if config.get_password().is_none()
        && let Ok(password) = std::env::var("PGPASSWORD")
    {
        config.password(password);
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE_TIMEOUT);
    }
    // Only Linux has that timeout. Elsewhere it takes these probes to notice a silent server.
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(SILENCE_TIMEOUT / 2);
    }
    if config.get_keepalives_interval().is_none() {
        config.keepalives_interval(SILENCE_TIMEOUT / 12);
    }
    if config.get_application_name().is_none() {
        config.application_name("sortsplit");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_that_libpq_takes_are_named_without_their_login() {
        for (url, name, password) in [
            ("postgres://a:b@one:1,two:2/db", "one:1,two:2/db", "b"),
            ("postgresql://a:b@/db?host=/run/postgresql", "/db", "b"),
            ("postgresql://a:b@c@[::1]:1/db", "[::1]:1/db", "b@c"),
            ("postgresql://one/db?user=a@b&password=c@d", "one/db", "c@d"),
        ] {
            let server = Server::parse(url).unwrap();
            assert_eq!(server.name, format!("postgresql://{name}"));
            assert_eq!(server.config.get_password(), Some(password.as_bytes()));
        }
    }

    #[test]
    fn a_password_that_breaks_the_url_is_refused() {
        for password in ["1/x", "1?x", "x?y=z", "1#x"] {
            assert!(Server::parse(&format!("postgresql://a:{password}@one/db")).is_err());
        }
    }
}
