//! The PostgreSQL driver. Leases are session-level advisory locks.

use std::collections::HashMap;
use std::error::Error as _;
use std::io;

use postgres::config::SslMode;
use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{ToSql, Type};
use postgres::{Client, NoTls, Statement};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::{Connection, Param, Row, locked, misshapen};
use super::server::Server;
use crate::{Error, Result};

fn io_kind(error: &postgres::Error) -> Option<io::ErrorKind> {
    Some(error.source()?.downcast_ref::<io::Error>()?.kind())
}

/// rustls reports a handshake that either side refuses as invalid data.
fn is_tls_failure(error: &postgres::Error) -> bool {
    io_kind(error) == Some(io::ErrorKind::InvalidData)
}

/// Connects as libpq does. Under `sslmode=prefer` it tries again without TLS if the handshake
/// fails, or if the server's rules admit no such connection.
fn client(server: &Server) -> Result<Client, postgres::Error> {
    let is_not_admitted = |error: &postgres::Error| {
        error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
    };
    match server.config.connect(server.tls.clone()) {
        Err(first)
            if server.config.get_ssl_mode() == SslMode::Prefer
                && (is_tls_failure(&first) || is_not_admitted(&first)) =>
        {
            let plain = server
                .config
                .clone()
                .ssl_mode(SslMode::Disable)
                .connect(NoTls);
            plain.map_err(|second| {
                if is_not_admitted(&second) {
                    first
                } else {
                    second
                }
            })
        }
        connected => connected,
    }
}

fn classify(name: &str, error: &postgres::Error) -> Error {
    let cause = match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    };
    let message = format!("the metastore {name} failed: {cause}");
    let may_pass = match error.code() {
        Some(&SqlState::LOCK_NOT_AVAILABLE) => return locked(name),
        Some(&SqlState::DISK_FULL) => return Error::Storage(message),
        // A standby also ends reads with the first of these, whatever their isolation.
        Some(
            &SqlState::T_R_SERIALIZATION_FAILURE
            | &SqlState::T_R_DEADLOCK_DETECTED
            | &SqlState::TOO_MANY_CONNECTIONS
            | &SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
        ) => true,
        // Connection exceptions, and a server that is starting or stopping.
        Some(state) => state.code().starts_with("08") || state.code().starts_with("57P"),
        None => error.is_closed() || (io_kind(error).is_some() && !is_tls_failure(error)),
    };
    if may_pass {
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
    pub fn connect(server: &Server) -> Result<Self> {
        let mut connection = Self {
            client: client(server).map_err(|error| classify(&server.name, &error))?,
            statements: HashMap::new(),
            name: server.name.clone(),
        };
        // The wait for a lock is short, since the caller looks for Ctrl-C and then waits again. A
        // timeout for idle sessions would end the lease of a writer that is merely busy, so it is
        // turned off where the server has one.
        connection.script(
            "SET lock_timeout = '500ms';
             SELECT set_config('idle_session_timeout', '0', false)
             WHERE current_setting('idle_session_timeout', true) <> '0'",
        )?;
        Ok(connection)
    }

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
    connection.script(&format!("SELECT pg_advisory_lock({})", lock_key(lease_id)))
}

pub fn release_lease(connection: &mut dyn Connection, lease_id: &str) -> Result<()> {
    let key = lock_key(lease_id);
    connection.script(&format!("SELECT pg_advisory_unlock({key})"))
}

fn lock_key(name: &str) -> i64 {
    xxh3_64(name.as_bytes()).cast_signed()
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
    fn begin_read(&mut self) -> Result<()> {
        self.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    // The lock is advisory, so that it also works for an index whose row does not exist yet. Any
    // higher isolation would take its snapshot before the wait.
    fn begin_write(&mut self, name: &str) -> Result<()> {
        self.script(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({})",
            lock_key(name)
        ))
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

    fn lease_is_held(&mut self, lease_id: &str) -> Result<bool> {
        let sql = "SELECT 1 WHERE NOT pg_try_advisory_xact_lock_shared($1)";
        self.returns_a_row(sql, &[lock_key(lease_id).into()])
    }

    // Dropping it would tell the server to end the parent's session.
    fn disown(self: Box<Self>) {
        std::mem::forget(self);
    }
}
