//! Loading history into an index, resumably and exactly once.
//!
//! The driver lists the sources, has each new file's fingerprint taken, and compares it with the
//! index's checkpoints. Workers read groups of files and stage splits under the driver's lease.
//! Only the driver publishes, and always a file's splits together with its checkpoint. So a task
//! may die, or run twice: what is not published is deleted with the lease, or by gc.

mod block_slices;
mod blocks;
mod change;
mod discover;
mod driver;
mod first_look;
mod identify;
mod judge;
mod loaded_blocks;
mod loaded_files;
mod measure;
mod older;
mod open_file;
mod open_source;
mod options;
mod publish;
mod report;
mod rotation;
mod schedule;
mod slices;
mod sources;
mod splits;
mod task;
mod times;
mod top_up;
mod turn;
mod undone;
mod worker;

pub use change::Changed;
pub use driver::backfill;
pub use options::BackfillOptions;
pub use report::{BackfillReport, SourceReport, Status};
pub use sources::{LoadedSource, Unloaded, Wanted};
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
