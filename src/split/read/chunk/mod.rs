//! Column chunks on their way from the file to a decoder.

mod chosen;
mod fetch;

pub(super) use chosen::{ChosenRows, true_cause};
pub(super) use fetch::ChunkFetcher;
