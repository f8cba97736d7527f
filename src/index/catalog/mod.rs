//! What an index holds: its commits, the log and the metastore that keep them, and its columns.

pub(super) mod audit;
pub(super) mod columns;
pub(super) mod commit;
pub(super) mod delivery;
pub(super) mod field_form;
pub(super) mod handle;
pub(super) mod history;
pub(super) mod lease;
pub(super) mod ledger;
pub(super) mod log;
pub(super) mod log_checkpoint;
pub(super) mod metastore;
pub(super) mod open;
pub(super) mod options;
pub(super) mod outline;
pub(super) mod publish;
pub(super) mod ranges;
pub(super) mod repair;
pub(super) mod replay;
pub(super) mod restore;
pub(super) mod schemas;
pub(super) mod settings;
pub(super) mod snapshot;
pub(super) mod verify;
pub(super) mod widening;
pub(super) mod window;
