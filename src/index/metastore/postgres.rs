//! The PostgreSQL driver. Leases are session-level advisory locks.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{ToSql, Type};
use postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::connection::{Access, Connection, Param, Row};
use super::tls::Tls;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server may stay silent at the TCP level before it counts as gone.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// A parsed `postgresql://` URL.
pub struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    /// The URL without its user, password and parameters.
    pub name: String,
}

impl Server {
    pub fn parse(text: &str) -> Result<Self> {
        // Neither parser's message is shown: a password with a stray `/` or `?` could be in it.
        let invalid = || {
            Error::Argument(
                "the metastore URL is not valid: write postgresql://user:password@host:port/database, \
                 percent-encode special characters, and check the parameters' names"
                    .into(),
            )
        };
        let (base, parameters) = text.split_once('?').unwrap_or((text, ""));
        let url = Url::parse(base).map_err(|_| invalid())?;
        if url.path().contains('@') || url.fragment().is_some() {
            return Err(invalid());
        }
        let mut tls = Tls::from_environment();
        let mut others = Vec::new();
        for pair in parameters.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(invalid)?;
            let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
            if !tls.set(key, &value) {
                others.push(pair);
            }
        }
        let plain = format!("{base}?{}", others.join("&"));
        let mut config: Config = plain.parse().map_err(|_| invalid())?;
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
            config.keepalives_idle(SILENCE_TIMEOUT / 2);
        }
        if config.get_application_name().is_none() {
            config.application_name("sortsplit");
        }
        let (mode, client) = tls.configure()?;
        config.ssl_mode(mode);
        let host = url.host_str().unwrap_or_default();
        let port = url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(client),
            name: format!("postgresql://{host}{port}{}", url.path()),
        })
    }

    pub fn connect(&self) -> Result<Postgres> {
        let client = self.config.connect(self.tls.clone());
        let mut connection = Postgres {
            client: client.map_err(|error| classify(&self.name, &error))?,
            statements: HashMap::new(),
            name: self.name.clone(),
        };
        // Short, since the caller waits again after looking for Ctrl-C.
        connection.script("SET lock_timeout = '500ms'")?;
        Ok(connection)
    }
}

fn classify(name: &str, error: &postgres::Error) -> Error {
    let cause = match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    };
    let message = format!("the metastore {name} failed: {cause}");
    let io_kind = error
        .source()
        .and_then(|source| source.downcast_ref::<std::io::Error>())
        .map(std::io::Error::kind);
    let lost = match error.code() {
        Some(&SqlState::LOCK_NOT_AVAILABLE) => {
            return Error::Conflict(format!("the metastore {name} is locked by another process"));
        }
        Some(&SqlState::TOO_MANY_CONNECTIONS) => true,
        // Connection exceptions, and a server that is starting or stopping.
        Some(state) => state.code().starts_with("08") || state.code().starts_with("57P"),
        // rustls reports a certificate that it refuses as invalid data.
        None => error.is_closed() || io_kind.is_some_and(|k| k != std::io::ErrorKind::InvalidData),
    };
    if lost {
        Error::Transient {
            message,
            retry_after: None,
        }
    } else {
        Error::Metastore(message)
    }
}

pub struct Postgres {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    name: String,
}

impl Postgres {
    fn statement(&mut self, sql: &'static str, params: &[Param]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let types = params.iter().map(|param| match param {
            Param::Int(_) => Type::INT8,
            Param::Text(_) => Type::TEXT,
        });
        let statement = self.client.prepare_typed(sql, &types.collect::<Vec<_>>());
        let statement = statement.map_err(|error| classify(&self.name, &error))?;
        self.statements.insert(sql, statement.clone());
        Ok(statement)
    }

    fn returns_a_row(&mut self, sql: &'static str, params: &[Param]) -> Result<bool> {
        Ok(self.execute(sql, params)? > 0)
    }
}

fn values<'a>(params: &'a [Param]) -> impl ExactSizeIterator<Item = &'a (dyn ToSql + Sync)> {
    params.iter().map(|param| match param {
        Param::Int(value) => value as &(dyn ToSql + Sync),
        Param::Text(text) => text,
    })
}

/// Takes a lock that lasts until it is released, or the connection ends.
pub fn hold_lease(connection: &mut dyn Connection, lease_id: &str) -> Result<()> {
    connection
        .execute("SELECT pg_advisory_lock($1)", &lock_key(lease_id))
        .map(drop)
}

pub fn release_lease(connection: &mut dyn Connection, lease_id: &str) -> Result<()> {
    connection
        .execute("SELECT pg_advisory_unlock($1)", &lock_key(lease_id))
        .map(drop)
}

fn lock_key(name: &str) -> [Param<'static>; 1] {
    [xxh3_64(name.as_bytes()).cast_signed().into()]
}

fn misshapen(error: postgres::Error) -> Error {
    Error::Corrupt(format!("the metastore holds an unexpected value: {error}"))
}

impl Row for postgres::Row {
    fn nullable_int(&self, column: usize) -> Result<Option<i64>> {
        self.try_get(column).map_err(misshapen)
    }

    fn text(&self, column: usize) -> Result<&str> {
        self.try_get(column).map_err(misshapen)
    }
}

impl Connection for Postgres {
    fn begin(&mut self, access: Access) -> Result<()> {
        self.script(match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Access::Write => "BEGIN ISOLATION LEVEL READ COMMITTED",
        })
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        let done = self.client.batch_execute(sql);
        done.map_err(|error| classify(&self.name, &error))
    }

    fn execute(&mut self, sql: &'static str, params: &[Param]) -> Result<u64> {
        let statement = self.statement(sql, params)?;
        let changed = self
            .client
            .execute(&statement, &values(params).collect::<Vec<_>>());
        changed.map_err(|error| classify(&self.name, &error))
    }

    fn query(
        &mut self,
        sql: &'static str,
        params: &[Param],
        each: &mut dyn FnMut(&dyn Row) -> Result<()>,
    ) -> Result<()> {
        let statement = self.statement(sql, params)?;
        let failed = |error| classify(&self.name, &error);
        let mut rows = self
            .client
            .query_raw(&statement, values(params))
            .map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            each(&row)?;
        }
        Ok(())
    }

    fn has_tables(&mut self) -> Result<bool> {
        self.returns_a_row(
            "SELECT 1 FROM pg_tables
             WHERE tablename = 'sortsplit_version' AND schemaname = ANY (current_schemas(false))",
            &[],
        )
    }

    fn lock_tables(&mut self) -> Result<()> {
        self.lock_index("sortsplit_version")
    }

    // Advisory, so that it also works for an index whose row does not exist yet.
    fn lock_index(&mut self, index_uid: &str) -> Result<()> {
        self.execute("SELECT pg_advisory_xact_lock($1)", &lock_key(index_uid))?;
        Ok(())
    }

    fn lease_is_held(&mut self, lease_id: &str) -> Result<bool> {
        let sql = "SELECT 1 WHERE NOT pg_try_advisory_xact_lock_shared($1)";
        self.returns_a_row(sql, &lock_key(lease_id))
    }

    // Dropping it would tell the server to end the parent's session.
    fn disown(self: Box<Self>) {
        std::mem::forget(self);
    }
}
