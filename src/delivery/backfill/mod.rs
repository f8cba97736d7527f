//! Loading history into an index, resumably and exactly once.
//!
//! The driver lists the sources, has each new file's content hashed, and compares that with the
//! index's checkpoints. Workers read groups of files and stage splits under the driver's lease.
//! Only the driver publishes, and always a file's splits together with its checkpoint. So a task
//! may die, or run twice: what is not published is deleted with the lease, or by gc.

mod driver;
mod executor;
mod ledger;
mod report;
mod runs;
mod task;
mod worker;

pub use driver::{BackfillOptions, backfill};
pub use executor::{Executor, InProcess};
pub use ledger::Changed;
pub use report::{Report, SourceReport, Status};
pub use task::{Outcome, Task};
pub use worker::run_task;
