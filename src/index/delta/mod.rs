//! The Delta view: a `_delta_log/` that lets other engines read the live splits where they are.
//!
//! The index's own log is the truth, and the view is derived from it. Version `n` of the Delta
//! table is the index at commit `n`.

mod actions;
mod checkpoint;
mod files;
mod nanos;
mod schema;
mod statistics;
mod update;
mod upkeep;
