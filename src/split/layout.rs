//! Whose conventions a split follows.

use serde::{Deserialize, Serialize};

/// Whose conventions a split follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// The input's columns, order and types.
    #[default]
    Default,
    /// The form that Quickwit's engine writes and merges.
    Quickwit,
}
