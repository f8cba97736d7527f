//! Loading history into an index, resumably and exactly once.
//!
//! The driver lists the sources, has each new file's content hashed, and compares that with the
//! index's checkpoints. Workers read groups of files and stage splits under the driver's lease.
//! Only the driver publishes, and always a file's splits together with its checkpoint. So a task
//! may die, or run twice: what is not published is deleted with the lease, or by gc.

mod digest;
mod discover;
mod driver;
mod first_look;
mod loaded_files;
mod open_source;
mod options;
mod publish;
mod report;
mod schedule;
mod task;
mod worker;

pub use driver::backfill;
pub use loaded_files::Changed;
pub use options::BackfillOptions;
pub use report::{BackfillReport, SourceReport, Status};
pub use task::{Task, TaskOutcome};
pub use worker::run_task;

use crate::Error;

impl crate::core::executor::Task for Task {
    type Outcome = TaskOutcome;
}

/// Whether an error of the index lies with the rows that it was given.
fn blames_rows(error: &Error) -> bool {
    matches!(
        error,
        Error::Data(_)
            | Error::Schema(_)
            | Error::Argument(_)
            | Error::Limit(_)
            | Error::DuplicateSample(_)
            | Error::TooOldSample(_)
    )
}
