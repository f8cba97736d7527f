//! Reading an index as series and labels.
//!
//! `pieces` reads the splits, `samples` turns each piece into a run in label order, `runs` merges
//! those, and `select` joins the parts of each series.

mod exemplars;
pub(super) mod labels;
pub(super) mod list;
mod long;
mod packed;
mod pieces;
mod runs;
mod samples;
pub(super) mod select;
