//! Indexes: splits in a folder or bucket, and a metastore that says which of them are live.
//!
//! ```text
//! data/<split id>.parquet   finished splits, and nothing else
//! log/<commit>.json         every commit, from which the metastore can be rebuilt
//! _delta_log/               the same commits as a Delta table, for other engines
//! log-checkpoints/          the whole state at a recent commit
//! tmp/                      local files that are being written
//! metastore.sqlite          the metastore, unless it is elsewhere
//! ```

mod append;
mod catalog;
mod costs;
mod delta;
mod outbox;
mod rehearsal;
mod repeats;
mod scan;
mod series;
mod unsettled;
mod upkeep;

pub use append::appender::{AppendOptions, Appender};
pub use catalog::columns::{Column, Columns, TimeColumn};
pub use catalog::delivery::{Delivery, DeliveryState};
pub use catalog::handle::Index;
pub use catalog::history::CommitSummary;
pub use catalog::lease::{Collected, Lease};
pub use catalog::metastore::{after_fork, before_fork};
pub use catalog::options::IndexOptions;
pub use catalog::publish::OtherValue;
pub use catalog::publish::{Checkpoint, Committed, Staged};
pub use catalog::repair::{LostSplit, Repair};
pub use catalog::restore::UNDONE;
pub use catalog::schemas::SchemaChange;
pub use catalog::settings::{Settings, State};
pub use catalog::snapshot::Snapshot;
pub use catalog::verify::{Condition, IndexVerification, VerifyTask};
pub use costs::Costs;
pub use rehearsal::{HeldSplit, Rehearsal};
pub use scan::{Explanation, IndexScan};
pub use series::list::SeriesList;
pub use series::select::{SelectOptions, SeriesStream};
pub use upkeep::compact::{CompactOptions, CompactTask, Compaction};
pub use upkeep::delete::Deletion;
pub use upkeep::keep_new::{Again, NewOnly};
pub use upkeep::rewrite::{RewriteOptions, RewriteTask, Rewriting};
pub use upkeep::unload::Unload;

pub use crate::model::SourceId;
