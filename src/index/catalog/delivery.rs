//! The record of one split that an index owes to one destination.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How far a split has come on its way to a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    /// Still to be sent.
    Pending,
    /// Acknowledged. Only this state lets gc delete the split's file.
    Delivered,
    /// Refused, and kept so that it can be sent again.
    Rejected,
}

impl DeliveryState {
    pub(in crate::index) fn name(self) -> &'static str {
        ["pending", "delivered", "rejected"][self as usize]
    }
}

/// One split for one destination.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// The destination's name.
    pub destination: String,
    /// The split.
    pub split_id: String,
    /// Its rows.
    pub num_rows: u64,
    /// The commit that published it.
    pub commit: u64,
    /// The start of its window.
    pub window_start_secs: Option<i64>,
    /// How far it has come.
    pub state: DeliveryState,
    /// Whatever the sender wants to remember.
    pub note: Value,
}
