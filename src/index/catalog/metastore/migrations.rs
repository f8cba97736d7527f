//! The metastore's tables and their version. docs/reference/index-format.md describes them.

use super::connection::Connection;
use crate::{Error, Result};

/// Entry `n` takes the tables from version `n` to `n + 1`. Released entries never change.
const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE sortsplit_version (version BIGINT NOT NULL);
    INSERT INTO sortsplit_version VALUES (0);
    CREATE TABLE sortsplit_indexes (
        index_uid TEXT PRIMARY KEY,
        last_commit BIGINT NOT NULL,
        settings TEXT NOT NULL,
        pinned_columns TEXT NOT NULL
    );
    CREATE TABLE sortsplit_commits (
        index_uid TEXT NOT NULL,
        commit_number BIGINT NOT NULL,
        operation TEXT NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (index_uid, commit_number)
    );
    CREATE TABLE sortsplit_splits (
        index_uid TEXT NOT NULL,
        split_id TEXT NOT NULL,
        state TEXT NOT NULL,
        state_since_ms BIGINT NOT NULL,
        lease_id TEXT,
        commit_number BIGINT,
        position_in_commit BIGINT,
        min_time_secs BIGINT,
        max_time_secs BIGINT,
        sort_schema TEXT,
        metadata TEXT,
        PRIMARY KEY (index_uid, split_id)
    );
    CREATE INDEX sortsplit_splits_by_state ON sortsplit_splits (index_uid, state, commit_number);
    CREATE INDEX sortsplit_splits_by_time
        ON sortsplit_splits (index_uid, state, max_time_secs, min_time_secs);
    CREATE TABLE sortsplit_claims (
        index_uid TEXT NOT NULL,
        lease_id TEXT NOT NULL,
        pinned_columns TEXT NOT NULL,
        PRIMARY KEY (index_uid, lease_id)
    );
    CREATE TABLE sortsplit_marks (
        index_uid TEXT NOT NULL,
        kind TEXT NOT NULL,
        key_hash TEXT NOT NULL,
        mark TEXT NOT NULL,
        PRIMARY KEY (index_uid, kind, key_hash)
    );
    CREATE TABLE sortsplit_deliveries (
        index_uid TEXT NOT NULL,
        split_id TEXT NOT NULL,
        destination TEXT NOT NULL,
        state TEXT NOT NULL,
        delivery TEXT NOT NULL,
        PRIMARY KEY (index_uid, split_id, destination)
    );
    CREATE INDEX sortsplit_deliveries_by_state
        ON sortsplit_deliveries (index_uid, state, destination);
",
    // Release 0.2.0 looks at the version only when it opens an index. A handle that it has open already
    // is stopped by settings that it cannot read.
    // Each log checkpoint looks for the records with settings, which must not mean reading them all.
    r#"
    UPDATE sortsplit_indexes SET settings = '[2,' || settings || ']';
    CREATE INDEX sortsplit_commits_with_settings ON sortsplit_commits (index_uid, commit_number)
        WHERE record LIKE '%"settings":%';
"#,
];

/// The tables' version, 0 if there are none. A version from a later release is refused.
pub fn version(connection: &mut dyn Connection, metastore: &str) -> Result<usize> {
    let mut version = 0;
    if connection.has_tables()? {
        connection.query("SELECT version FROM sortsplit_version", &[], &mut |row| {
            version = row.count(0)? as usize;
            Ok(())
        })?;
    }
    if version > MIGRATIONS.len() {
        return Err(Error::Version(format!(
            "the metastore {metastore} has tables of version {version}, and this release knows up \
             to version {}; upgrade sortsplit",
            MIGRATIONS.len()
        )));
    }
    Ok(version)
}

pub fn is_current(version: usize) -> bool {
    version == MIGRATIONS.len()
}

/// Brings the tables up to date, inside the caller's write transaction.
pub fn migrate(connection: &mut dyn Connection, metastore: &str) -> Result<()> {
    for migration in &MIGRATIONS[version(connection, metastore)?..] {
        connection.script(migration)?;
        connection.script("UPDATE sortsplit_version SET version = version + 1")?;
    }
    Ok(())
}
