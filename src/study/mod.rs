//! The compression study: which sort schema an index should use, and what that will save.
//!
//! Rows are conformed, cut into windows, written, merged and queried by the index's own code, in
//! memory. A search ranks many orders on a small sample of the earlier windows. Its leaders are
//! measured on whole windows, and every reported figure comes from those.
//!
//! | File | Job |
//! |---|---|
//! | `request`, `report` | What is asked, and what is answered |
//! | `windows`, `spool` | The rows by window, in memory or on disk |
//! | `estimate` | Which windows are measured, and the figures for all of them |
//! | `measure` | Writing and querying the windows under one schema |
//! | `sample`, `keys`, `search` | Finding the schemas that are worth measuring |
//! | `choose` | Which of the measured schemas is best |
//! | `run` | These steps in turn |

mod choose;
mod estimate;
mod keys;
mod measure;
mod report;
mod request;
mod run;
mod sample;
mod search;
mod spool;
mod windows;

pub use report::Report;
pub use request::{Study, StudyQuery};
pub use run::{BestLayout, Input};
